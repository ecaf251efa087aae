"""Records a training run from inside its own process. It needs torch alone, and importing it does not import torch.

`weighbridge record` loads this folder into the user's Python under another name, so every import here is relative.
"""

from __future__ import annotations

import os

from .import_hooks import when_imported

__all__ = ["record"]


def record(folder: str | os.PathLike[str]) -> None:
    """Record this process's training in `folder`, for `weighbridge explain`. Call it before the model is loaded.

    Calling it again with the same folder does nothing, and another folder starts a new recording. If the folder holds
    an earlier run, this one goes beside it, in `folder-2`. Under `weighbridge record`, that command's folder is used.
    """
    from pathlib import Path

    from .launch import FOLDER_VARIABLE, is_recording_from_startup

    if FOLDER_VARIABLE not in os.environ or not is_recording_from_startup():
        _start(str(Path(folder).expanduser().absolute()), is_reserved=False)


def _start(folder: str, *, is_reserved: bool) -> None:
    """Start recording once torch is imported. A reserved folder was found empty when the command began."""

    def start(_torch: object) -> None:
        from .session import session

        session.start(folder, is_reserved=is_reserved)

    when_imported("torch", start)
