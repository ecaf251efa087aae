"""Helper processes, which the worker starts. Each exits when its stdin closes, even if the worker was killed.

Work that needs only a quick answer from transformers runs in one, because importing transformers in the worker would
hold the GIL for seconds. So does a chat template, because only a process can be stopped whatever it is doing.
"""

import gc
import hashlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from weighbridge.engine.api.events import Event, Job, Status

from .processes import NO_WINDOW, module_command
from .progress import in_thread

Answer = dict[str, Any]
_TIMEOUT_SECONDS = 180
_MAX_CACHED_ANSWERS = 16
_NO_ANSWER = "the helper process ended without an answer"
_cached_answers: dict[bytes, Answer] = {}


class Limits(NamedTuple):
    """What a helper that runs untrusted input may use before it is killed."""

    cpu_seconds: float
    wall_seconds: float
    memory_bytes: int

    def apply_to_this_process(self) -> None:
        """Have the system enforce the limits where it can, so that they hold while the worker is busy or gone."""
        if sys.platform != "win32":
            import resource

            signal.setitimer(signal.ITIMER_PROF, self.cpu_seconds)  # The signal's default action ends the process.
            with suppress(ValueError, OSError):  # macOS refuses.
                resource.setrlimit(resource.RLIMIT_DATA, (self.memory_bytes, self.memory_bytes))


def spawn(module: str, **environment: str) -> subprocess.Popen[bytes]:
    """Start a module of the engine as a helper process, with pipes for its stdin and stdout."""
    return subprocess.Popen(
        module_command(module),
        creationflags=NO_WINDOW,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | environment,
        start_new_session=True,  # So that Ctrl+C reaches only the front end.
    )


@contextmanager
def ask_helper(
    module: str, arguments: Sequence[Any], status: str, limits: Limits | None = None
) -> Iterator[Callable[[], Job[Answer]]]:
    """Send `arguments` to a helper process that runs `module`, and yield a function that waits for the answer.

    The module must call `answer_with`. The helper runs alongside the `with` block, and is killed when the block ends.
    The waiting function is a generator, which yields `status` as progress. An answer that has the key "unknown" means
    that the helper failed, and it also has "past_limit" if the helper was killed for passing a limit. Any other answer
    is cached, and reused for the same module and arguments.
    """
    line = json.dumps(arguments).encode() + b"\n"
    key = hashlib.sha256(module.encode() + line).digest()
    deadline = time.monotonic() + (limits.wall_seconds if limits else _TIMEOUT_SECONDS)
    cached = _cached_answers.get(key)
    helper = None if cached else spawn(module, HF_HUB_OFFLINE="1")
    was_killed = False

    def enforce_limits() -> Event:
        nonlocal was_killed
        if helper and (time.monotonic() > deadline or (limits and _resident_bytes(helper) > limits.memory_bytes)):
            was_killed = True
            helper.kill()
        return Status(status)

    def wait() -> Job[Answer]:
        if cached:
            return cached
        assert helper and helper.stdout
        reply = yield from in_thread(helper.stdout.readline, enforce_limits)
        if not reply.endswith(b"\n"):
            is_past_limit = was_killed or (limits and sys.platform != "win32" and helper.wait() == -signal.SIGPROF)
            return {"unknown": _NO_ANSWER} | ({"past_limit": True} if is_past_limit else {})
        answer: Answer = json.loads(reply)
        if "unknown" not in answer:  # A failure is not cached: it may be temporary, such as a lack of memory.
            if len(_cached_answers) >= _MAX_CACHED_ANSWERS:
                del _cached_answers[next(iter(_cached_answers))]
            _cached_answers[key] = answer
        return answer

    try:
        if helper and helper.stdin:
            with suppress(OSError):
                helper.stdin.write(line)
                helper.stdin.flush()
        yield wait
    finally:
        if helper:
            helper.kill()
            helper.wait()


def _resident_bytes(helper: subprocess.Popen[bytes]) -> int:
    """Return a helper's memory, or 0 if it is unknown. On Windows, a virtual environment's Python is its child."""
    with suppress(ImportError):
        import psutil

        with suppress(psutil.Error):
            process = psutil.Process(helper.pid)
            children = process.children() if sys.platform == "win32" else []
            return sum(each.memory_info().rss for each in (process, *children))
    return 0


def short_message(error: BaseException) -> str:
    """Return an exception's message on one line, cut to 300 characters, to quote inside a sentence."""
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__


def answer_with(function: Callable[..., Answer]) -> None:
    """In a helper process: call `function` with the arguments that `ask_helper` sent, send back its answer, and exit.

    If the function raises, the answer is the exception's message under the key "unknown".
    """
    arguments, reply = json.loads(sys.stdin.buffer.readline()), os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    gc.disable()  # The process is short-lived, and collections take a quarter of transformers' import time.
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
    try:
        answer = function(*arguments)
    except Exception as error:
        answer = {"unknown": short_message(error)}
    print(json.dumps(answer), file=reply, flush=True)
    os._exit(0)
