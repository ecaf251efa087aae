"""The sample's recording: a real fine-tune of the sample model that ran out of memory. See scripts/record_sample.py."""

import json
from importlib.resources import files
from pathlib import Path

from weighbridge.engine.recording.format import SUFFIX, stream_name

STREAM_FILE = stream_name(rank=0, pid=1)


def write_recording(folder: Path, model: Path) -> None:
    """Write the recording into a folder. It names `model` as its model, so that `fit` can plan the run."""
    recorded = (files("weighbridge.resources") / f"run-died{SUFFIX}").read_text(encoding="utf-8")
    records = (json.loads(line) for line in recorded.splitlines())
    renamed = (each | {"model_name": str(model)} if each["type"] == "settings" else each for each in records)
    (folder / STREAM_FILE).write_text("".join(f"{json.dumps(each)}\n" for each in renamed), encoding="utf-8")


def is_sample_recording(stream: Path) -> bool:
    """Return whether a stream is the sample's. A user's run in a container can have the same file name."""
    with stream.open("rb") as file:
        return b'"script": "sample_training.py"' in file.readline(1 << 16)
