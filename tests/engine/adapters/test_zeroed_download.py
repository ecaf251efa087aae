import shutil

import pytest

from support.jobs import failure_of
from weighbridge.engine.api.requests import Merge, Repair


@pytest.mark.parametrize("request_type", [Merge, Repair])
def test_an_adapter_whose_download_left_a_hole_is_not_written_anywhere(request_type, sample, tmp_path):
    adapter = shutil.copytree(sample / "adapter-sound", tmp_path / "adapter")
    weights = adapter / "adapter_model.safetensors"
    raw = weights.read_bytes()
    weights.write_bytes(raw[: len(raw) // 2 + 2].ljust(len(raw), b"\0"))
    request = request_type(str(adapter), str(tmp_path / "out"), str(sample / "model"))
    assert (failure_of(request).code, (tmp_path / "out").exists()) == ("zero-values", False)
