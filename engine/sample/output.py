"""Writes the sample's folders together, replacing an earlier sample but never a user's own files."""

import json
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.results.checkpoints import SamplePaths
from weighbridge.engine.checkpoints.file_names import ADAPTER_CONFIG, MODEL_CONFIG
from weighbridge.engine.writing.staging import staged
from weighbridge.engine.writing.target import Target, writing

from .adapters import ADAPTER_FIELDS, BASE_FIELD, write_adapters
from .model import MODEL_FIELDS, TEXT_FILE, write_model
from .recording import STREAM_FILE, is_sample_recording, write_recording

_REQUIRED_FREE_BYTES = 40 << 20


class _SampleTarget(Target):
    """One of the sample's folders. It replaces an earlier sample, and never a model or an adapter of the user's."""

    @property
    def description(self) -> str:
        return "sample"

    def holds_same_kind(self, names: Collection[str]) -> bool:
        """Return whether the folder, whose entries are `names`, holds an earlier copy of this sample.

        The config decides, not the weights, so that a sample whose weights were damaged on purpose can be replaced.
        """
        file, fields = (MODEL_CONFIG, MODEL_FIELDS) if self.kind == "model" else (ADAPTER_CONFIG, ADAPTER_FIELDS)
        if file not in names:
            return all((self.resolved / name).is_file() and not (self.resolved / name).stat().st_size for name in names)
        try:
            config = json.loads((self.resolved / file).read_bytes())
        except (ValueError, RecursionError):
            return False
        return isinstance(config, dict) and config.keys() - {BASE_FIELD} == fields.keys() and config | fields == config


class _RecordingTarget(_SampleTarget):
    """The folder of the sample's recording. It never replaces a recording of the user's."""

    def holds_same_kind(self, names: Collection[str]) -> bool:
        return list(names) == [STREAM_FILE] and is_sample_recording(self.resolved / STREAM_FILE)


def write_sample_folders(folder: Path, *, force: bool) -> Job[SamplePaths]:
    """Write `model`, `adapter-sound`, `adapter-broken` and `run-died`. `force` replaces an earlier sample."""
    targets = [
        _SampleTarget(folder / "model", "model", (), force),
        _SampleTarget(folder / "adapter-sound", "adapter", (), force),
        _SampleTarget(folder / "adapter-broken", "adapter", (), force),
        _RecordingTarget(folder / "run-died", "model", (), force),
    ]
    for target in targets:
        target.check()
    model, healthy, diverged, recording = (target.path for target in targets)
    with ExitStack() as stack:
        staging = [stack.enter_context(staged(target, _REQUIRED_FREE_BYTES)) for target in targets]
        random = np.random.default_rng(0)
        with writing(folder):
            yield from write_model(staging[0], random)
            write_adapters(staging[1], staging[2], model, random)
            write_recording(staging[3], model)
        for target, written in zip(targets, staging, strict=True):  # Check them all before any is replaced.
            target.check_replaceable_by(written)
    return SamplePaths(str(model), str(healthy), str(diverged), text=str(model / TEXT_FILE), recording=str(recording))
