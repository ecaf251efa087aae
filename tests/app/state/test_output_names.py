from pathlib import Path

import pytest

from weighbridge.app.state.output_names import suggest_output


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("/models/tiny", "/models/tiny-merged"),
        ("/models/tiny.gguf", "/models/tiny-merged"),
        ("/run/my-checkpoint-10", "/run/my-checkpoint-10-merged"),
        ("checkpoint-10", "merged-checkpoint-10"),
        ("/run/checkpoint-10/default/adapter_model.safetensors", "/run/merged-checkpoint-10"),
        (r"C:\run\checkpoint-10", r"C:\run\merged-checkpoint-10"),
    ],
)
def test_an_output_is_named_after_its_source(source, output):
    assert suggest_output(source, "merged") == output


@pytest.mark.parametrize("source", ["checkpoint-10", "checkpoint-10/default"])
def test_a_trainer_that_is_still_running_does_not_delete_the_output(source, tmp_path):
    trainer_utils = pytest.importorskip("transformers.trainer_utils")
    if not hasattr(trainer_utils, "rotate_checkpoints"):
        pytest.skip("In this version of transformers, only a Trainer rotates checkpoints.")
    output = Path(suggest_output(str(tmp_path / source), "merged"))
    for folder in (tmp_path / source, output, tmp_path / "checkpoint-20"):
        folder.mkdir(parents=True)
    trainer_utils.rotate_checkpoints(str(tmp_path), save_total_limit=1)
    assert set(tmp_path.iterdir()) == {output, tmp_path / "checkpoint-20"}
