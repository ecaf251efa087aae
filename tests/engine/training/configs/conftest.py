import json
from textwrap import dedent

import pytest

from support.jobs import result_of
from weighbridge.engine.api.requests import ReadTrainingConfig


@pytest.fixture
def write(tmp_path):
    """Return a function that writes a config beside a folder named `llama`, which has a bfloat16 model's config."""
    (tmp_path / "llama").mkdir()
    (tmp_path / "llama/config.json").write_text(json.dumps({"model_type": "llama", "dtype": "bfloat16"}))

    def write_file(content, name="run.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
        return tmp_path / name

    return write_file


@pytest.fixture
def read(write):
    return lambda *file, **options: result_of(ReadTrainingConfig(str(write(*file)), **options))
