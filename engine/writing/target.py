"""Decides whether an output may be written to a folder without losing anything."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from weighbridge.engine.api.errors import CannotWrite, TargetExists, TargetIsInput, WeighbridgeError
from weighbridge.engine.api.results.checkpoints import Kind
from weighbridge.engine.checkpoints.adapter_detection import with_detected_kind
from weighbridge.engine.checkpoints.file_names import ADAPTER_CONFIG, ADAPTER_NAMES
from weighbridge.engine.checkpoints.layouts.opening import open_checkpoint
from weighbridge.engine.util.units import abbreviated_list

STAGING_PREFIX = ".weighbridge-"
MODEL_WEIGHTS = "model.safetensors"
_MODEL_WEIGHTS_OR_INDEX = re.compile(r"model(-[0-9]{5}-of-[0-9]{5})?\.safetensors|model\.safetensors\.index\.json")
_LEFT_IN_PLACE = ("lost+found", ".DS_Store")
_NEW_FOLDER_REMEDY = "Name a new folder, or move those files away first."


@dataclass(frozen=True)
class Target:
    """The folder that a model or an adapter will be written to. `force` allows replacing an earlier output there.

    `inputs` are the paths that the job reads, which must never be overwritten.
    """

    path: Path
    kind: Kind
    inputs: Sequence[Path]
    force: bool

    @property
    def resolved(self) -> Path:
        """Return the path with its symbolic links resolved."""
        return Path(os.path.realpath(self.path))

    @property
    def description(self) -> str:
        """Return the word for this kind of output in messages."""
        return self.kind

    def check(self) -> None:
        """Raise unless the folder is absent or empty, or holds an output of the same kind that may be replaced."""
        with writing(self.path):
            self._refuse_inputs()
            if not os.path.lexists(self.path):
                return
            names = (
                [entry.name for entry in list_entries(self.resolved)] if self.resolved.is_dir() else [self.path.name]
            )
            if not names:
                return
            if not (self.resolved.is_dir() and self.holds_same_kind(names)):
                message = (
                    f"{self.path} exists, and is not an earlier {self.description} that Weighbridge wrote: "
                    f"replacing it would delete {abbreviated_list(names)}."
                )
                raise TargetExists(message, file=self.path, remedy=_NEW_FOLDER_REMEDY)
        if not self.force:
            raise TargetExists(f"{self.path} already exists.", file=self.path)

    def check_replaceable_by(self, staged: Path, unwritten: Collection[str] = ()) -> None:
        """Raise if the target folder may not be replaced by the new output in the folder `staged`.

        This runs `check`, and also refuses to delete any entry that the output does not replace. `unwritten` names the
        weights files that are still to be written, relative to `staged`, so that a job can be refused before it spends
        hours writing them. In `unwritten`, `MODEL_WEIGHTS` stands for any number of shards.
        """
        self.check()
        with writing(self.path):
            pending = [staged / name for name in unwritten]
            lost = list(_entries_not_replaced(self.resolved, staged, pending)) if self.resolved.is_dir() else []
        if lost:
            names = abbreviated_list([entry.relative_to(self.resolved).as_posix() for entry in lost], 10)
            message = f"Replacing {self.path} would delete {names}, which the new output does not replace."
            raise TargetExists(message, file=self.path, remedy=_NEW_FOLDER_REMEDY)

    def holds_same_kind(self, names: Collection[str]) -> bool:
        """Return whether the folder holds the same kind of output as this target: a model, or an adapter.

        `names` are the folder's entries. The tensor names decide, or the file names if the files are too damaged to
        open.
        """
        if ADAPTER_NAMES[0] in names:
            return self.kind == "adapter"
        if not any(name.endswith(".safetensors") for name in names):
            return False
        has_model_names = ADAPTER_CONFIG not in names and any(map(is_model_weights, names))
        if _opens_as_adapter(self.resolved):
            return self.kind == "adapter"
        return self.kind == "model" and has_model_names

    def _refuse_inputs(self) -> None:
        """Raise `TargetIsInput` if the target is or contains an input of the job, or a file that an input links to."""
        real = self.resolved
        for path in _with_linked_files(self.inputs):
            places = (Path(os.path.realpath(path)), Path(os.path.realpath(path.parent), path.name))
            is_hard_link = real.is_file() and path.exists() and real.samefile(path)
            if is_hard_link or any(place.is_relative_to(real) for place in places):
                raise TargetIsInput(f"Saving to {self.path} would overwrite an input, {path}.", file=self.path)


def list_entries(folder: Path) -> list[Path]:
    """List a folder, without system files and staging folders, which are never moved or deleted."""
    return sorted(
        entry
        for entry in folder.iterdir()
        if not (entry.name in _LEFT_IN_PLACE or entry.name.startswith(STAGING_PREFIX))
    )


def is_model_weights(name: str) -> bool:
    """Return whether this is the standard name of a model's safetensors file, shard or index."""
    return bool(_MODEL_WEIGHTS_OR_INDEX.fullmatch(name))


@contextmanager
def writing(target: Path) -> Iterator[None]:
    """Turn an error of the operating system into `CannotWrite`."""
    try:
        yield
    except OSError as error:
        raise CannotWrite(f"{target} could not be written: {error.strerror or error}.", file=target) from error


def _with_linked_files(inputs: Sequence[Path]) -> Iterator[Path]:
    """Yield each input path and, for a folder, its symbolic links to files, such as a config kept elsewhere."""
    for path in inputs:
        yield path
        with suppress(OSError):
            yield from [entry for entry in path.iterdir() if entry.is_symlink() and entry.is_file()]


def _opens_as_adapter(folder: Path) -> bool:
    job = open_checkpoint(folder)
    try:
        while True:
            next(job)
    except StopIteration as end:
        return with_detected_kind(end.value).kind == "adapter"
    except WeighbridgeError:
        return False


def _entries_not_replaced(old: Path, new: Path, pending: Sequence[Path]) -> Iterator[Path]:
    """Yield the entries of the folder `old` that would be lost if the folder `new` took its place.

    `pending` are files that are still to be written into `new`. A symbolic link always counts as lost.
    """
    files = {path.name for path in pending if path.parent == new} | {e.name for e in new.iterdir() if e.is_file()}
    has_weights = any(map(is_model_weights, files))
    for entry in list_entries(old):
        if entry.is_symlink():
            yield entry
        elif entry.is_dir() and (new / entry.name).is_dir():
            yield from _entries_not_replaced(entry, new / entry.name, pending)
        elif not (entry.is_file() and (entry.name in files or (has_weights and is_model_weights(entry.name)))):
            yield entry
