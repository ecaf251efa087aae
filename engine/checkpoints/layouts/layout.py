"""The declarations of the two kinds of layout."""

from collections.abc import Callable
from dataclasses import dataclass

from weighbridge.engine.api.events import Job
from weighbridge.engine.checkpoints.checkpoint import Checkpoint

from .folder import Folder
from .grouping import FileGroup, NamingRule


@dataclass(frozen=True)
class FolderLayout:
    """A layout in which one checkpoint takes up a whole folder."""

    matches: Callable[[Folder, str | None], bool]
    """Returns whether the layout applies, given the folder and the name of the file that the user chose, if any."""
    open: Callable[[Folder], Job[Checkpoint]]


@dataclass(frozen=True)
class FileLayout:
    """A layout in which a checkpoint is a group of files, so that one folder may hold several checkpoints."""

    matches: Callable[[Folder, FileGroup], bool]
    open: Callable[[Folder, FileGroup], Job[Checkpoint]]
    naming_rule: NamingRule | None = None
    """Needed only if its shards are not named like `model-00001-of-00004.safetensors`."""
