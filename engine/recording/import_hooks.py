"""Runs a function when a module is imported. It works on old Pythons too, so that they can be told to upgrade."""

from __future__ import annotations

import sys
from contextlib import suppress

TYPE_CHECKING = False  # Every Python process of the command imports this module, and `typing` is slow to import.
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


def when_imported(name: str, callback: Callable[[ModuleType], None]) -> None:
    """Call `callback` with the module as soon as it has been imported. An error in it does not fail the import."""
    if name in sys.modules:
        _call(callback, sys.modules[name])
    else:
        sys.meta_path.insert(0, _Finder(name, callback))


def warn(message: str) -> None:
    """Print one line on standard error, if there is one."""
    with suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(f"weighbridge: {message}\n")


def _call(callback: Callable[[ModuleType], None], module: ModuleType) -> None:
    try:
        callback(module)
    except Exception as error:
        warn(f"{module.__name__} cannot be recorded ({type(error).__name__}: {error}). The training goes on.")


class _Finder:
    """Lets the finders after it find one module, and extends that module's loader to call the callback."""

    def __init__(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        self._name, self._callback, self._is_done = name, callback, False

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self._name or self._is_done:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    self._extend(spec.loader)
                return spec
        return None

    def _extend(self, loader: Any) -> None:
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == self._name and not self._is_done:  # An archive's modules share one loader.
                self._is_done = True
                _call(self._callback, module)

        loader.exec_module = exec_module
