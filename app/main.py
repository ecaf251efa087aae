"""The `weighbridge` command. It imports one front end only, so that each starts quickly."""

import sys

COMMANDS = ("open", "sample", "inspect", "check", "stats", "consolidate", "diff", "sweep")


def main() -> None:
    arguments = sys.argv[1:]
    if len(arguments) <= 1 and not any(word in COMMANDS or word.startswith("-") for word in arguments):
        from .window.launch import launch

        sys.exit(launch(arguments))
    from .cli.commands import cli

    cli(prog_name="weighbridge")
