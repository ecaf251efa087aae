"""Keeps Python's garbage collector from stalling the window. A collection holds the GIL, whichever thread runs it."""

import gc

from PySide6.QtCore import QObject

_MAX_OBJECTS_WALKED = 30_000
"""A full collection takes about 10 ms for this many objects."""


def resume(window: QObject) -> None:
    """Collect again after start-up, but never among the objects that exist now, such as the libraries' classes."""
    gc.freeze()
    gc.enable()
    gc.callbacks.append(_freeze_many_survivors)
    window.destroyed.connect(lambda: gc.callbacks.remove(_freeze_many_survivors))


def _freeze_many_survivors(phase: str, details: dict[str, int]) -> None:
    """Spare later collections a large model's list of tensors. Reference counting still frees frozen objects."""
    if phase == "stop" and details["generation"] == 2 and len(gc.get_objects(2)) > _MAX_OBJECTS_WALKED:
        gc.freeze()
