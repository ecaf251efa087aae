"""The `weighbridge` command. It imports one front end only, so that each starts quickly."""

import gc
import os
import runpy
import signal
import sys
from contextlib import suppress

from weighbridge.engine.runtime.processes import RUN_MODULE


def main() -> None:
    if sys.argv[1:2] == [RUN_MODULE]:  # A frozen build has no Python to start, and so starts itself.
        module, sys.argv[1:] = sys.argv[2], sys.argv[3:]
        runpy.run_module(f"weighbridge.engine.{module}", run_name="__main__", alter_sys=True)
        return
    try:
        _dispatch(_without_engine(sys.argv[1:]))
    except ModuleNotFoundError as error:
        sys.exit(f"The command needs {error.name}. Installed with --no-deps, only weighbridge.engine.kernels works.")


def _without_engine(arguments: list[str]) -> list[str]:
    """`--engine` may stand anywhere, with any command or with none."""
    words, rest = iter(arguments), []
    for word in words:
        flag, equals, value = word.partition("=")
        if flag == "--engine" and (value := value if equals else next(words, "")):
            os.environ["WEIGHBRIDGE_ENGINE"] = value
        else:
            rest += [word, *words] if word == "--" else [word]
    return rest


def command_names() -> set[str]:
    """Return the name of every command, without importing the command line."""
    from weighbridge.engine.api.requests import request_types

    return {"open", "doctor", *(kind.job.command.split()[0] for kind in request_types() if kind.job.command)}


def _dispatch(arguments: list[str]) -> None:
    is_for_window = len(arguments) <= 1 and not any(
        word.startswith("-") or word in command_names() for word in arguments
    )
    if is_for_window and "_WEIGHBRIDGE_COMPLETE" not in os.environ:  # A shell asks for completions by that variable.
        from .window.launch import launch

        sys.exit(launch(arguments))
    signal.signal(signal.SIGINT, _interrupted)  # Until a job runs, and has a handler that cancels it.
    if arguments[:1] != ["open"]:
        for number in (getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)):
            if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                signal.signal(number, _interrupted)
    if arguments[:1] == ["check"] and "WEIGHBRIDGE_ENGINE" not in os.environ:
        from .client.spawning import start_early

        with suppress(OSError):  # The job tries again, and reports it.
            start_early("check")  # A gate in CI, whose time is mostly that of starting two Pythons.
    gc.disable()  # Imports make little garbage, but set off many collections.
    from .cli.streams import reporting_failures

    with reporting_failures():
        from .cli.application import cli

        gc.freeze()
        gc.enable()
        cli(arguments, prog_name="weighbridge")


def _interrupted(number: int, _: object) -> None:
    """Exit with the status that a shell gives for the signal, and let `finally` blocks clean up on the way."""
    with suppress(OSError, RuntimeError):  # The terminal may be gone, or the signal may have come in mid-write.
        print("Cancelled.", file=sys.stderr)
    sys.exit(128 + number)
