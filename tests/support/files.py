"""Makes and damages checkpoint files."""

import json
import os
from pathlib import Path

import pytest

DATA = Path(__file__).parents[1] / "data"
SAVED_SWEEP, SAVED_STEP = DATA / "sweep-1.wbrun.json", DATA / "step-1.wbrun.json"
"""Version 1 of the format, with made-up figures. Every later release must open them as they are."""
INDEX = "model.safetensors.index.json"


def shard(number):
    return f"model-{number:05}-of-00004.safetensors"


def shared_sample(name):
    path = Path(__file__).parents[3] / "shared" / "samples" / name
    if not path.exists():
        pytest.skip("other projects' sample files are kept outside the repository, in ../shared/samples")
    return path


def cut(path, missing_bytes):
    os.truncate(path, path.stat().st_size - missing_bytes)


def write_raw(path, header, data=b""):
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def edit_header(path, edit):
    raw = path.read_bytes()
    end = 8 + int.from_bytes(raw[:8], "little")
    header = json.loads(raw[8:end])
    edit(header)
    write_raw(path, header, raw[end:])


def write_sparse(path, size_bytes):
    """A huge checkpoint of zeros that takes no room on disk."""
    write_raw(path, {"w": {"dtype": "F32", "shape": [size_bytes // 4], "data_offsets": [0, size_bytes]}})
    os.truncate(path, path.stat().st_size + size_bytes)
    return path
