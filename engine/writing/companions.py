"""Copies the small files that go with a model's weights, such as its tokenizer and its licence."""

import shutil
from fnmatch import fnmatch
from pathlib import Path

from weighbridge.engine.api.errors import reading
from weighbridge.engine.checkpoints.json_files import decode
from weighbridge.engine.checkpoints.weight_sets import COMPANIONS


def copy_companions(source: Path, target: Path, patterns: tuple[str, ...] = COMPANIONS) -> None:
    """Copy the files that match `patterns` from one folder to another. JSON is re-encoded as plain UTF-8."""
    with reading(source):
        paths = sorted(path for path in source.iterdir() if any(fnmatch(path.name, each) for each in patterns))
    paths = [path for path in paths if path.is_file() and not path.name.startswith(".")]
    for path in paths:
        with reading(path):
            text, odd_encoding = decode(path.read_bytes()) if path.suffix == ".json" else ("", None)
        if odd_encoding:
            (target / path.name).write_bytes(text.encode())
        else:
            shutil.copyfile(path, target / path.name)
