"""The `weighbridge` command. It imports one front end only, so that each starts quickly."""

import gc
import signal
import sys

COMMANDS = (
    "open",
    "sample",
    "inspect",
    "check",
    "stats",
    "consolidate",
    "diff",
    "repair",
    "merge",
    "sweep",
    "fit",
    "score",
)


def _interrupted(*_: object) -> None:
    print("Cancelled.", file=sys.stderr)
    sys.exit(130)


def main() -> None:
    arguments = sys.argv[1:]
    if len(arguments) <= 1 and not any(word in COMMANDS or word.startswith("-") for word in arguments):
        from .window.launch import launch

        sys.exit(launch(arguments))
    signal.signal(signal.SIGINT, _interrupted)  # Until a job runs, and has a handler that cancels it.
    if arguments[0] == "check":  # A gate in CI, whose time is mostly that of starting two Pythons.
        from .spawning import start_early

        start_early("check")
    gc.disable()  # Imports make little garbage, but set off many collections.
    from .cli.commands import cli

    gc.freeze()
    gc.enable()
    cli(prog_name="weighbridge")
