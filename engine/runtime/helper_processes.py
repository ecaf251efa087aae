"""Helper processes, which the worker starts. Each exits when its stdin closes, even if the worker was killed.

Work that needs only a quick answer from transformers runs in one, because importing transformers in the worker would
hold the GIL for seconds.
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
_TIMEOUT_SECONDS = 180
_MAX_CACHED_ANSWERS = 8
_NO_ANSWER = "the process that runs transformers ended without an answer"
_cached_answers: dict[bytes, Answer] = {}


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
def ask_helper(module: str, arguments: Sequence[Any], status: str) -> Iterator[Callable[[], Job[Answer]]]:
    """Send `arguments` to a helper process that runs `module`, and yield a function that waits for the answer.

    The module must call `answer_with`. The helper runs alongside the `with` block, and is killed when the block ends.
    The waiting function is a generator, which yields `status` as progress. An answer that has the key "unknown" means
    that the helper failed. Any other answer is cached, and reused for the same module and arguments.
    """
    line = json.dumps(arguments).encode() + b"\n"
    key, deadline = hashlib.sha256(module.encode() + line).digest(), time.monotonic() + _TIMEOUT_SECONDS
    cached = _cached_answers.get(key)
    helper = None if cached else spawn(module, HF_HUB_OFFLINE="1")

    def check_deadline() -> Event:
        if helper and time.monotonic() > deadline:
            helper.kill()
        return Status(status)

    def wait() -> Job[Answer]:
        if cached:
            return cached
        assert helper and helper.stdout
        reply = yield from in_thread(helper.stdout.readline, check_deadline)
        answer: Answer = json.loads(reply) if reply.endswith(b"\n") else {"unknown": _NO_ANSWER}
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


def short_message(error: Exception) -> str:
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
