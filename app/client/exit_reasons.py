"""Says why a worker is gone."""

import signal

from weighbridge.engine.api.errors import ConnectionLost, EngineUnavailable, WeighbridgeError, WorkerDied
from weighbridge.engine.runtime.bootstrap import TOO_OLD

from .spawning import Launch

_SSH_FAILED, _NO_SUCH_COMMAND, _BY_SIGNAL = 255, (126, 127), 128
_ANOTHER_PYTHON = "Choose an environment with Python 3.11 or later."


def cause(launch: Launch, status: int, last_words: str, *, greeted: bool) -> WeighbridgeError:
    said = f" Its last words: {last_words}" if last_words else ""
    if launch.host and (status == _SSH_FAILED or status < 0):
        said = f" ssh said: {last_words}" if last_words else ""
        if greeted:
            return ConnectionLost(f"The connection to {launch.host} was lost.{said}")
        port = f" -p {launch.port}" if launch.port else ""
        remedy = (
            f"Run `ssh{port} {launch.host}` yourself. It must log in with a key, and know the host, without asking."
        )
        return EngineUnavailable(f"ssh could not log in to {launch.host}.{said}", remedy=remedy)
    if launch.python and not greeted:
        which = f"{launch.python}{f' on {launch.host}' if launch.host else ''}"
        if status == TOO_OLD:
            return EngineUnavailable(f"{which} is Python {last_words}, which is too old.", remedy=_ANOTHER_PYTHON)
        what = "is not there" if status in _NO_SUCH_COMMAND else "did not start the engine"
        remedy = "Give the environment's whole path: a login without a terminal activates none."
        return EngineUnavailable(f"{which} {what}.{said}", remedy=remedy)
    number = -status
    if status > 0 and launch.python:  # A shell may stand in between.
        number = status - _BY_SIGNAL
    if number == 9:  # SIGKILL, which this machine may not have a name for.
        remedy = "Free some memory or try a smaller size. The next job gets a fresh engine."
        return WorkerDied(WorkerDied.KILLED, remedy=remedy)
    how = (
        f"was stopped by a signal ({signal.strsignal(number)})"
        if number in signal.valid_signals()
        else f"exited with status {status}"
    )
    return WorkerDied(f"The engine {how}.{said}")
