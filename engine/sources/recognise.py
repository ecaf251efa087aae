"""Tells a recording, a snapshot, a log, a dataset or a training config from a checkpoint, by name and content."""

import os
import re
from contextlib import suppress
from pathlib import Path

from weighbridge.engine.api.errors import Unsupported
from weighbridge.engine.api.paths import WEIGHT_SUFFIXES, is_training_config, local_path
from weighbridge.engine.api.results.watching import PathContents
from weighbridge.engine.checkpoints.file_names import ADAPTER_CONFIG, META_PARAMS, MODEL_CONFIG
from weighbridge.engine.checkpoints.layouts.folder import Folder
from weighbridge.engine.checkpoints.layouts.grouping import stands_for_its_folder
from weighbridge.engine.recording.format import SUFFIX

_GLANCE_BYTES = 1 << 16
_PICKLE_START = b"\x80"
_SNAPSHOT_KEY = re.compile(rb"device_traces|segment_type|allocator_settings")
_LOG_NAME = re.compile(r".*\.(log|out|err|stdout|stderr)(\.[0-9]+)?|(.*[-_.])?(logs?|stdout|stderr)([-_.].*)?\.txt")
_LOG_TEXT = re.compile(rb"out of memory|OutOfMemoryError|allocate memory|Traceback \(most recent", re.IGNORECASE)
# A model's card, its code or a config's comments may well mention memory.
_NEVER_LOGS = (*WEIGHT_SUFFIXES, ".json", ".md", ".py", ".yaml", ".yml")
_RECORDING_PATTERNS = (f"*{SUFFIX}", f"*/*{SUFFIX}", f"*/*/*{SUFFIX}")
_CHECKPOINT_FOLDER = re.compile(r"(checkpoint-|global_step_?|step-)[0-9]+")
_RECORD_SUFFIXES = (".jsonl", ".ndjson", ".csv", ".tsv", ".parquet")
_JSON_RECORDS = re.compile(rb"(\xef\xbb\xbf)?\s*(\[|\{.*\}\s*\n\s*\{)")
_NAMES_A_MODEL = re.compile(rb'"(model_name_or_path|base_model)"\s*:')
_MODELS_OWN_TEXT = re.compile(r"(merges|vocab|licen[cs]e|notice|readme|requirements)\.txt")
_SHARD_SUFFIXES = (*WEIGHT_SUFFIXES, ".distcp")
_MAY_HOLD_WEIGHTS = (*_SHARD_SUFFIXES, ".pkl", ".pickle", ".json", ".zip", ".tar", ".incomplete")


def contents_of(text: str) -> PathContents:
    """Recognise a path as typed. Anything unreadable is left to `Inspect`, which says why, or finds it on the Hub.

    Raises `Unsupported` for a file of another kind altogether, such as a picture or a script.
    """
    path = local_path(text)
    with suppress(OSError):
        if path.is_dir() and any(any(path.glob(pattern)) for pattern in _RECORDING_PATTERNS):
            return PathContents(str(path), is_for_explain=True, is_for_inspect=_holds_checkpoints(path))
        if path.is_file() and (contents := _contents_of_file(path)):
            return contents
    return PathContents(text, is_for_explain=False, is_for_inspect=True)


def _contents_of_file(path: Path) -> PathContents | None:
    """Return None for a file that may be a part of a checkpoint."""
    holds_records = _holds_records(path)
    if not holds_records and _is_about_a_run(path):
        return PathContents(str(path), is_for_explain=True, is_for_inspect=False)
    if _is_a_checkpoints_own(path):
        return None
    if holds_records or _is_plain_text(path):
        return PathContents(str(path), is_for_explain=False, is_for_inspect=False, is_dataset=True)
    if is_training_config(path.name):
        return PathContents(str(path), is_for_explain=False, is_for_inspect=False, is_training_config=True)
    _refuse_other_kinds(path)
    return None


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_GLANCE_BYTES)


def _is_a_checkpoints_own(path: Path) -> bool:
    """Return whether this is JSON or text that lies beside a checkpoint's config and weights, and so opens them."""
    folder = path.parent
    has_config = any((folder / name).exists() for name in (MODEL_CONFIG, ADAPTER_CONFIG, META_PARAMS))
    if not (stands_for_its_folder(path.name) and has_config and _holds_checkpoints(folder)):
        return False
    return not (is_training_config(path.name) and _NAMES_A_MODEL.search(_head(path)))


def _holds_checkpoints(folder: Path) -> bool:
    return any(each.suffix in _SHARD_SUFFIXES or _CHECKPOINT_FOLDER.fullmatch(each.name) for each in folder.iterdir())


def _holds_records(path: Path) -> bool:
    """Return whether this is a dataset's table or JSON. Its examples may well mention memory, and it is no log."""
    if path.suffix.lower() == ".json":
        return bool(_JSON_RECORDS.match(_head(path)))
    return path.suffix.lower() in _RECORD_SUFFIXES and not path.name.endswith(SUFFIX)


def _is_plain_text(path: Path) -> bool:
    return path.suffix.lower() == ".txt" and not _MODELS_OWN_TEXT.fullmatch(path.name.lower())


def _refuse_other_kinds(path: Path) -> None:
    """Raise unless the file's name or content could be that of a part of a checkpoint, even a damaged one."""
    name = path.name.lower()
    is_named_otherwise = path.suffix[1:].isalpha() and not any(suffix in name for suffix in _MAY_HOLD_WEIGHTS)
    if is_named_otherwise and not stands_for_its_folder(name) and not Folder(path.parent).format_of(path.name):
        remedy = "Open a model, an adapter, a run's folder, a training config, a dataset, a memory snapshot or a log."
        raise Unsupported(f"{path.name} is not a kind of file that Weighbridge reads.", file=path, remedy=remedy)


def _is_about_a_run(path: Path) -> bool:
    if path.name.endswith(SUFFIX) or _LOG_NAME.fullmatch(path.name.lower()):
        return True
    with path.open("rb") as file:
        head = file.read(_GLANCE_BYTES)
        file.seek(max(file.seek(0, os.SEEK_END) - _GLANCE_BYTES, 0))
        ends = head + file.read(_GLANCE_BYTES)
    if head.startswith(_PICKLE_START) and _SNAPSHOT_KEY.search(ends):
        return True
    return path.suffix not in _NEVER_LOGS and b"\0" not in head and bool(_LOG_TEXT.search(ends))
