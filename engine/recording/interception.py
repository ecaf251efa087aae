"""Wraps functions of torch and other libraries, so that the recorder sees their calls and cannot disturb them.

Global module hooks would send every submodule down torch's slow path, and make `torch.compile` warn. A hook on the
model would be pickled and copied with it. Neither kind sees an exception.
"""

import functools
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

import torch
from torch.compiler import is_dynamo_compiling

_T = TypeVar("_T")
_FRAME_EVALUATION: Any = torch._C._dynamo.eval_frame
_OUR_FOLDER = str(Path(__file__).parent)


@dataclass(slots=True)
class Call:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def argument(self, index: int, name: str) -> Any:
        return self.args[index] if index < len(self.args) else self.kwargs.get(name)


Observer = Callable[[Call], Iterator[None]]
"""A generator that yields once, while the wrapped function runs. If that raises, the generator is closed."""


def _never_compiled(function: _T) -> _T:
    """Keep `torch.compile` from compiling the function's own frame, without the slow import of its `disable`."""
    code, frames = function.__code__, _FRAME_EVALUATION  # type: ignore[attr-defined]
    if hasattr(frames, "set_code_exec_strategy"):
        actions = frames._FrameAction
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(actions.SKIP, actions.DEFAULT))
    else:  # torch 2.6
        frames.skip_code(code)
    return function


class Interceptor:
    """Runs observers around wrapped functions.

    `on_error` gets what a wrapped function raises, and `on_fault` what the recorder's own code raises.
    """

    def __init__(self, on_error: Callable[[Exception], None], on_fault: Callable[[Exception], None]) -> None:
        self._on_error, self._on_fault = on_error, on_fault
        self.is_enabled = False
        self.reset()

    def reset(self) -> None:
        """Forget the calls under way. A forked child must, since the threads that made them are gone."""
        self._lock = threading.RLock()
        self._is_inside = False
        self._training_thread: int | None = None

    def wrap(
        self,
        owner: Any,
        name: str,
        observer: Observer,
        *,
        hides_inner: bool = True,
        trains: bool = False,
        breaks_graph: bool = False,
    ) -> None:
        """Replace a function of a class or a module, if it has it, with one that `observer` watches.

        With `hides_inner`, wrapped functions that it calls are not observed, and cost next to nothing. The thread
        that last called a function that `trains` is the only one observed. Compiled code is not observed, unless
        the function `breaks_graph` anyway, so that breaking it a moment earlier changes nothing.
        """
        original = getattr(owner, name, None)
        if not isinstance(original, FunctionType) or getattr(original, "_is_recorded", False):
            return

        @functools.wraps(original)
        @_never_compiled
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling():
                if breaks_graph:
                    torch._dynamo.graph_break()
                return original(*args, **kwargs)
            if self._is_inside:
                return original(*args, **kwargs)
            call, observation = self.safely(self._begin, observer, args, kwargs, trains) or (None, None)
            try:
                if call is None:
                    return original(*args, **kwargs)
                try:
                    self._is_inside = hides_inner
                    result = original(*call.args, **call.kwargs)
                finally:
                    self._is_inside = False
                self.safely(next, observation, None)
                return result
            except BaseException as error:
                self.safely(self._fail, observation, error)
                _hide_our_frames(error)
                raise

        vars(wrapper)["_is_recorded"] = True
        setattr(owner, name, wrapper)
        home, own_name = sys.modules.get(original.__module__), original.__name__
        if home is not None and getattr(home, own_name, None) is original:
            setattr(home, own_name, wrapper)  # pickle looks a function up where it was defined.

    @_never_compiled
    def safely(self, function: Callable[..., _T], *args: Any) -> _T | None:
        """Run code of the recorder: one thread at a time, out of `torch.compile`'s sight, and never raising."""
        if not self.is_enabled:
            return None
        compiler = _FRAME_EVALUATION.set_eval_frame(None)
        try:
            with self._lock:
                try:
                    return function(*args) if self.is_enabled else None
                except Exception as error:
                    if _is_from_signal_handler(error):
                        raise
                    self._on_fault(error)
                    return None
        finally:
            _FRAME_EVALUATION.set_eval_frame(compiler)

    def _begin(
        self, observer: Observer, args: tuple[Any, ...], kwargs: dict[str, Any], trains: bool
    ) -> tuple[Call, Iterator[None]] | None:
        if _is_tracing():
            return None
        if trains:
            self._training_thread = threading.get_ident()
        elif self._training_thread not in (None, threading.get_ident()):
            return None
        call = Call(args, kwargs)
        observation = observer(call)
        next(observation, None)
        return call, observation

    def _fail(self, observation: Any, error: BaseException) -> None:
        if observation is not None:
            observation.close()
        if isinstance(error, Exception):
            self._on_error(error)


def _is_tracing() -> bool:
    """Return whether calls are being recorded into a graph, which must not get operations of ours."""
    is_capturing = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
    return bool(is_capturing or torch.compiler.is_compiling() or torch._C._get_tracing_state())


def _is_from_signal_handler(error: Exception) -> bool:
    """Return whether the script's own signal handler raised the error, and merely interrupted the recorder."""
    handlers = [getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()]
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))


@_never_compiled
def _hide_our_frames(error: BaseException) -> None:
    """Unlink the wrappers from the traceback, so that it prints as it would without the recorder."""
    entry, kept = error.__traceback__, []
    while entry is not None:
        if not entry.tb_frame.f_code.co_filename.startswith(_OUR_FOLDER):
            kept.append(entry)
        entry = entry.tb_next
    error.__traceback__ = None
    for entry in reversed(kept):
        entry.tb_next, error.__traceback__ = error.__traceback__, entry
