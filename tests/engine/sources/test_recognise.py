import pickle

import pytest

from support.jobs import result_of
from support.written_runs import write_checkpoint, write_run
from weighbridge.engine.api.requests import RecognisePath


def jobs_for(path):
    contents = result_of(RecognisePath(str(path)))
    return ["explain"] * contents.is_for_explain + ["inspect"] * contents.is_for_inspect


@pytest.mark.parametrize(
    ("name", "content", "job"),
    [
        ("memory.pt", pickle.dumps({"segments": [], "device_traces": [[]]}), "explain"),
        ("weights.pickle", pickle.dumps({"layer.weight": [1.0]}), "inspect"),
        ("slurm-7.out", b"step 1\n", "explain"),
        ("output", b"step\n" * 50_000 + b"torch.OutOfMemoryError: CUDA out of memory.", "explain"),
        ("README.md", b"If you run out of memory, use a smaller batch.", "inspect"),
        ("merges.txt", b"t h\n", "inspect"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_is_recognised_by_its_content_or_its_name(tmp_path, name, content, job):
    (tmp_path / name).write_bytes(content)
    assert jobs_for(tmp_path / name) == [job]


def test_a_recording_that_shares_its_folder_with_weights_is_opened_as_both(tmp_path):
    assert jobs_for(write_run(tmp_path / "run", 1)) == ["explain"]
    assert jobs_for(write_run(write_checkpoint(tmp_path, 1), 1)) == ["explain", "inspect"]


def test_a_hub_id_is_left_to_inspect():
    assert jobs_for("someone/some-model") == ["inspect"]
