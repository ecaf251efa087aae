"""Finds what there is to score in a training run's folder: its checkpoints, their tokenizer and their vocabulary."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from weighbridge.engine.adapters.adapter import Adapter
from weighbridge.engine.adapters.checks.opening import open_adapter
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import BadRequest, Refused, WeighbridgeError
from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.paths import local_path
from weighbridge.engine.api.results.scoring import CheckpointScores
from weighbridge.engine.checkpoints.file_names import ADAPTER_NAMES
from weighbridge.engine.checkpoints.runs import adapter_checkpoints
from weighbridge.engine.checkpoints.tokenizer_files import TokenizerFiles
from weighbridge.engine.runtime.progress import in_thread, with_single_status
from weighbridge.engine.sources.locate import locate

from .tokenising import load_tokenizer

_RUN_REMEDY = "Give the folder that holds the run's checkpoint-N folders, with --adapter."


def list_checkpoints(address: str | None) -> Job[tuple[Path, list[CheckpointScores]]]:
    """Return a run's folder and its checkpoints, not yet scored, in training order. A final adapter comes last."""
    if not address:
        raise BadRequest("There is no training run to compare the checkpoints of.", remedy=_RUN_REMEDY)
    source = yield from locate(address, "everything")
    if not (steps := adapter_checkpoints(run := source.path)):
        raise BadRequest(f"{source.name} has no checkpoint-N folder with an adapter.", file=run, remedy=_RUN_REMEDY)
    checkpoints = [CheckpointScores(f"checkpoint-{step}", step, str(path)) for step, path in steps]
    final = [CheckpointScores("final adapter", None, str(run))] if _has_final_adapter(run) else []
    return run, checkpoints + final


def refuse_unfinished_run(address: str) -> None:
    """Raise a `training-run` error if this is a run's folder that has checkpoints but no adapter of its own."""
    if adapter_checkpoints(run := local_path(address)) and not _has_final_adapter(run):
        message = f"{run.name} is a training run without a final adapter."
        remedy = "Give one checkpoint's folder, or compare them all."
        raise Refused(Finding("error", Code.TRAINING_RUN, run.name, message, remedy))


def _has_final_adapter(run: Path) -> bool:
    return any((run / name).exists() for name in ADAPTER_NAMES)


def find_tokenizer(run: Path, checkpoints: Sequence[CheckpointScores], base_folder: Path) -> Job[Path | None]:
    """Return the run's latest folder with a tokenizer or a chat template that loads, if there is one."""

    def search() -> Path | None:
        for folder in dict.fromkeys([run, *(Path(each.path) for each in reversed(checkpoints))]):
            with suppress(WeighbridgeError):
                if (files := TokenizerFiles(folder)).has_vocabulary or files.chat_template:
                    load_tokenizer(base_folder, folder)
                    return folder
        return None

    return (yield from in_thread(search, lambda: Status("Loading the tokenizer")))


def latest_readable(checkpoints: Sequence[CheckpointScores]) -> Job[Adapter | None]:
    """Open the latest checkpoint that can be read, which shows whether the run resized the embeddings."""
    for checkpoint in reversed(checkpoints):
        with suppress(WeighbridgeError):
            opened = yield from with_single_status(open_adapter(checkpoint.path), Status(f"Reading {checkpoint.name}"))
            return opened.adapter
    return None
