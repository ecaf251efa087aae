"""Stand-ins for modules that take long to import, so that the window can be shown before they are loaded."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["LazyModule", "np"]


class LazyModule:
    """Imports a module when one of its names is first used. Unlike importlib's LazyLoader, it is thread-safe."""

    def __init__(self, module_name: str) -> None:
        self._module_name = module_name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # Tools that inspect objects ask for such names, and must not cause the import.
            raise AttributeError(name)
        setattr(self, name, value := getattr(import_module(self._module_name), name))
        return value


if TYPE_CHECKING:
    import numpy as np
else:
    np = LazyModule("numpy")
