"""Dialogs that choose a file or a folder to read, on this machine or on a remote engine's host."""

from collections.abc import Callable

from PySide6.QtWidgets import QFileDialog, QWidget

from weighbridge.app.window.engine_client import EngineClient
from weighbridge.engine.api.paths import WEIGHT_SUFFIXES

_SPLIT_FILE_PATTERNS = ("*.bin.*", "*.ggml.*", "*.gguf.part*", "*.gguf-split-*", "*.distcp")
_PATTERNS = " ".join(
    (*(f"*{suffix}" for suffix in WEIGHT_SUFFIXES), *_SPLIT_FILE_PATTERNS, "*.json", "*.yaml", "*.yml")
)
CHECKPOINT_FILTER = f"Weights, indexes and configs ({_PATTERNS});;All files (*)"
_RUN_PATTERNS = "*.jsonl *.csv *.parquet *.pickle *.pkl *.log *.out *.err *.txt"
OPEN_FILTER = f"Weights, configs, datasets, snapshots and logs ({_PATTERNS} {_RUN_PATTERNS});;All files (*)"
OnChosen = Callable[[str], object]


def choose_folder(parent: QWidget, engine: EngineClient, title: str, on_chosen: OnChosen) -> None:
    """Ask for a folder on the engine's machine. Return at once, and call `on_chosen` unless the user cancels."""
    if engine.choice.host:
        _open_remote(parent, engine, title, on_chosen, files=False)
    else:
        _open(QFileDialog(parent, title, fileMode=QFileDialog.FileMode.Directory), on_chosen)


def choose_file(
    parent: QWidget, engine: EngineClient, title: str, on_chosen: OnChosen, name_filter: str = CHECKPOINT_FILTER
) -> None:
    """Ask for a file on the engine's machine. Return at once, and call `on_chosen` unless the user cancels."""
    if engine.choice.host:
        _open_remote(parent, engine, title, on_chosen, files=True)
    else:
        _open(QFileDialog(parent, title, "", name_filter, fileMode=QFileDialog.FileMode.ExistingFile), on_chosen)


def choose_local_files(parent: QWidget, title: str, on_chosen: OnChosen, name_filter: str) -> None:
    """Ask for files on this machine, whichever engine is in use, and call `on_chosen` for each."""
    _open(QFileDialog(parent, title, "", name_filter, fileMode=QFileDialog.FileMode.ExistingFiles), on_chosen)


def _open_remote(parent: QWidget, engine: EngineClient, title: str, on_chosen: OnChosen, *, files: bool) -> None:
    from .remote_picker import RemotePicker  # Imported late, because its QStyle would slow the start-up.

    RemotePicker(parent, engine, title, on_chosen, files=files).open()


def _open(dialog: QFileDialog, on_chosen: OnChosen) -> None:
    # Files in the Hub cache are links. A shard's name and its sibling shards are at the link, not at its target.
    dialog.setOption(QFileDialog.Option.DontResolveSymlinks)
    dialog.setOption(QFileDialog.Option.HideNameFilterDetails)  # The long list of patterns would widen the dialog.
    dialog.filesSelected.connect(lambda paths: list(map(on_chosen, paths)))
    dialog.finished.connect(dialog.deleteLater)
    dialog.open()
