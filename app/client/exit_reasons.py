"""Works out why a worker process ended, from its exit status and its last output."""

import signal

from weighbridge.engine.api.errors import ConnectionLost, EngineUnavailable, WeighbridgeError, WorkerDied
from weighbridge.engine.runtime.bootstrap import PYTHON_TOO_OLD_STATUS

from .spawning import Launch

_SSH_FAILED_STATUS = 255
_COMMAND_NOT_FOUND_STATUSES = (126, 127)
_SHELL_SIGNAL_OFFSET = 128
_SIGKILL = 9  # Windows has no signal.SIGKILL, but its remote host does.


def explain_exit(launch: Launch, status: int, last_output: str, *, greeted: bool) -> WeighbridgeError:
    """Return the error to report for a worker's exit. `greeted` is whether the worker had started up."""
    quotation = f" Last output: {last_output}" if last_output else ""
    if launch.host and (status == _SSH_FAILED_STATUS or status < 0):
        if greeted:
            return ConnectionLost(f"The connection to {launch.host} was lost.{quotation}")
        command = f"ssh -p {launch.port} {launch.host}" if launch.port else f"ssh {launch.host}"
        remedy = f"Run `{command}` in a terminal. It must log in with a key and a known host key, without any prompt."
        return EngineUnavailable(f"ssh could not log in to {launch.host}.{quotation}", remedy=remedy)
    if launch.python and not greeted:
        python = f"{launch.python} on {launch.host}" if launch.host else launch.python
        if status == PYTHON_TOO_OLD_STATUS:
            remedy = "Choose an environment with Python 3.11 or later."
            return EngineUnavailable(f"{python} is Python {last_output}, which is too old.", remedy=remedy)
        problem = "was not found" if status in _COMMAND_NOT_FOUND_STATUSES else "did not start the engine"
        remedy = "Give the environment's full path, because no environment is activated when the engine starts."
        return EngineUnavailable(f"{python} {problem}.{quotation}", remedy=remedy)
    # Another Python reports its worker's signal as a shell does.
    signal_number = status - _SHELL_SIGNAL_OFFSET if status > 0 and launch.python else -status
    if signal_number == _SIGKILL:
        remedy = "Free some memory or try a smaller size. The engine is restarted for the next job."
        return WorkerDied(WorkerDied.KILLED, remedy=remedy)
    if signal_number in signal.valid_signals():
        return WorkerDied(f"The engine was stopped by a signal ({signal.strsignal(signal_number)}).{quotation}")
    return WorkerDied(f"The engine exited with status {status}.{quotation}")
