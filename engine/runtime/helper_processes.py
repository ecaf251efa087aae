"""Small processes that work for the worker. Each ends when its input closes, even if the worker is killed.

transformers is asked its questions in one, because importing it would hold the interpreter's lock for seconds.
"""

import gc
import hashlib
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from weighbridge.engine.api.events import Event, Job, Status

from .processes import NO_WINDOW, module_command
from .progress import in_thread

Answer = dict[str, Any]
_PATIENCE_SECONDS = 180
_MOST_REMEMBERED = 8
_answers: dict[bytes, Answer] = {}


def spawn(module: str, **environment: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        module_command(module),
        creationflags=NO_WINDOW,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | environment,
        start_new_session=True,  # Ctrl+C is for the front end.
    )


@contextmanager
def asking(module: str, arguments: Sequence[Any], status: str) -> Iterator[Callable[[], Job[Answer]]]:
    """Puts a question to a module that calls `answer_with`, and gives the step that waits for the answer."""
    line = json.dumps(arguments).encode() + b"\n"
    key, due = hashlib.sha256(module.encode() + line).digest(), time.monotonic() + _PATIENCE_SECONDS
    known = _answers.get(key)
    helper = None if known else spawn(module, HF_HUB_OFFLINE="1")

    def tick() -> Event:
        if helper and time.monotonic() > due:
            helper.kill()
        return Status(status)

    def wait() -> Job[Answer]:
        if known:
            return known
        assert helper and helper.stdout
        reply = yield from in_thread(helper.stdout.readline, tick)
        answer: Answer = json.loads(reply) if reply.endswith(b"\n") else {"unknown": "transformers gave no answer"}
        if "unknown" not in answer:  # A failure may pass, as when memory was short or a package has been updated.
            if len(_answers) >= _MOST_REMEMBERED:
                del _answers[next(iter(_answers))]
            _answers[key] = answer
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


def gist(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__


def answer_with(function: Callable[..., Answer]) -> None:
    """The helper's side. A failure is answered with its gist, under "unknown"."""
    arguments, reply = json.loads(sys.stdin.buffer.readline()), os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    gc.disable()  # It lives for one answer, and collecting is a quarter of what importing transformers costs.
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
    try:
        answer = function(*arguments)
    except Exception as error:
        answer = {"unknown": gist(error)}
    print(json.dumps(answer), file=reply, flush=True)
    os._exit(0)
