"""Learns whether the script ended by calling `sys.exit` with a failing status, which `atexit` is not told."""

import _sitebuiltins
import dis
import functools
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any


class ExitWatcher:
    """Remembers the main thread's last call of `sys.exit`, `exit` or `quit`."""

    def __init__(self) -> None:
        self._last: tuple[SystemExit, FrameType] | None = None

    def install(self) -> None:
        sys.exit = self._watched(sys.exit)
        _sitebuiltins.Quitter.__call__ = self._watched(_sitebuiltins.Quitter.__call__)  # type: ignore[method-assign]

    def take(self) -> SystemExit | None:
        """Return the failing exit that is ending the process. If the script caught it and ran to its end, None."""
        last, self._last = self._last, None
        if last is None:
            return None
        request, outermost = last
        has_returned = dis.opname[outermost.f_code.co_code[outermost.f_lasti]].startswith("RETURN")
        return None if has_returned else request

    def _watched(self, original: Callable[..., Any]) -> Any:
        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            try:
                return original(*args, **kwargs)
            except SystemExit as request:
                if threading.current_thread() is threading.main_thread():
                    *_, (outermost, _line) = traceback.walk_stack(sys._getframe())
                    self._last = (request, outermost) if exit_status(request) else None
                raise

        return wrapper


def exit_status(request: SystemExit) -> int:
    """Return the status that the process gets. Python prints any code that is not a number, and exits with 1."""
    return 0 if request.code is None else int(request.code) if isinstance(request.code, int) else 1
