"""The entry point of `weighbridge`. It imports either the window or the command line, so that each starts quickly."""

import gc
import os
import runpy
import signal
import sys
from contextlib import suppress

from weighbridge.engine.runtime.processes import RUN_MODULE


def main() -> None:
    if sys.argv[1:2] == [RUN_MODULE]:  # A frozen build runs itself in place of `python -m`.
        module, sys.argv[1:] = sys.argv[2], sys.argv[3:]
        runpy.run_module(f"weighbridge.engine.{module}", run_name="__main__", alter_sys=True)
        return
    try:
        _dispatch(_extract_engine_flag(sys.argv[1:]))
    except ModuleNotFoundError as error:
        sys.exit(f"The command needs {error.name}. Reinstall weighbridge without --no-deps to get its dependencies.")


def _extract_engine_flag(arguments: list[str]) -> list[str]:
    """Move --engine, wherever it stands, into WEIGHBRIDGE_ENGINE, and return the other arguments."""
    words, remaining = iter(arguments), []
    for word in words:
        flag, equals, value = word.partition("=")
        if flag == "--engine" and (value := value if equals else next(words, "")):
            os.environ["WEIGHBRIDGE_ENGINE"] = value
        else:
            remaining += [word, *words] if word == "--" else [word]
    return remaining


def command_names() -> set[str]:
    """Return the name of every command, without importing the command line."""
    from weighbridge.engine.api.requests import request_types

    of_jobs = {kind.job.command.split()[0] for kind in request_types() if kind.job.command}
    return {"open", "doctor", "record", *of_jobs}


def _dispatch(arguments: list[str]) -> None:
    """Open the window if there is at most a path, and otherwise run a command."""
    is_for_window = len(arguments) <= 1 and not any(
        word.startswith("-") or word in command_names() for word in arguments
    )
    if is_for_window and "_WEIGHBRIDGE_COMPLETE" not in os.environ:  # A shell sets that to ask for completions.
        from .window.launch import launch

        sys.exit(launch(arguments))
    if arguments[:1] != ["record"] or signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # Its command inherits that.
        signal.signal(signal.SIGINT, _exit_on_signal)  # While a job runs, the runner's handler cancels it instead.
    if arguments[:1] != ["open"]:
        for number in (getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)):
            if signal.getsignal(number) != signal.SIG_IGN:  # Under nohup, SIGHUP must stay ignored.
                signal.signal(number, _exit_on_signal)
    if arguments[:1] == ["check"] and "WEIGHBRIDGE_ENGINE" not in os.environ:
        from .client.spawning import start_early

        with suppress(OSError):  # The job will try again, and report the error.
            start_early("check")  # Most of a small check's time is start-up, so both processes start at once.
    gc.disable()  # Imports make little garbage, but trigger many collections.
    from .cli.streams import reporting_failures

    with reporting_failures():
        from .cli.application import build_cli

        gc.freeze()
        gc.enable()
        build_cli(*arguments[:1])(arguments, prog_name="weighbridge")


def _exit_on_signal(number: int, _: object) -> None:
    """Exit with the status that a shell gives for the signal, and let `finally` blocks clean up on the way."""
    with suppress(OSError, RuntimeError):  # The terminal may be gone, or the signal may have come in mid-write.
        print("Cancelled.", file=sys.stderr)
    sys.exit(128 + number)
