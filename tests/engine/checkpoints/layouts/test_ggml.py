import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from support.files import cut, shared_sample
from support.jobs import check, events_of, faults, opened, result_of, values_of
from support.llamas import meta_weights, write_ggml
from weighbridge.engine.api.events import ShardFinished, ShardsPlanned
from weighbridge.engine.api.requests import Load, Sweep
from weighbridge.engine.jobs.workspace import Workspace


def test_the_two_shard_sample_joins_exactly():
    expected = load_file(shared_sample("legacy-ggml/expected.safetensors"))
    np.testing.assert_equal(values_of(shared_sample("legacy-ggml/two-part-f16.bin.1")), expected)


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize(("quant", "error"), [("q4_0", 0.0885), ("q4_1", 0.0800), ("q5_0", 0.0441), ("q8_0", 0.0055)])
def test_files_quantised_by_llama_cpp_have_their_known_error(version, quant, error):
    expected, path = (
        load_file(shared_sample("legacy-ggml/expected.safetensors")),
        shared_sample(f"legacy-ggml/ggjt-v{version}-{quant}.bin"),
    )
    worst = max(
        np.linalg.norm(x - expected[name]) / np.linalg.norm(expected[name].astype("f4"))
        for name, x in values_of(path).items()
    )
    assert (round(float(worst), 4), check(path).findings) == (error, ())


def test_whisper_is_not_taken_for_a_llama():
    (finding,) = check(shared_sample("not-llama/whisper-ggml.bin")).findings
    assert (finding.code, "not a LLaMA checkpoint" in finding.message) == ("not-llama", True)


@pytest.mark.parametrize(("magic", "version"), [(b"lmgg", 0), (b"fmgg", 1), (b"tjgg", 1), (b"tjgg", 3)])
@pytest.mark.parametrize(("count", "entry"), [(1, "x.bin"), (3, "x.bin.2"), (12, "x.bin.10"), (12, ".")])
def test_any_number_of_shards_join_in_numeric_order(magic, version, count, entry, tmp_path, monkeypatch):
    weights = meta_weights(48)
    write_ggml(tmp_path / "x.bin", weights, count, magic, version)
    for name in ("x.bin.tmp", "x.bin.1.tmp", "x.bin.sha256", "._x.bin"):
        (tmp_path / name).write_text("not a shard")
    np.testing.assert_equal(values_of(tmp_path / entry), weights)
    monkeypatch.chdir(tmp_path)
    assert (check(entry).tensor_count, check(entry).findings) == (21, ())


def test_a_vocabulary_one_token_short_and_a_second_download_are_accepted(tmp_path):
    path = write_ggml(tmp_path / "x.bin", meta_weights(), short_by=1)
    shutil.copy(path, tmp_path / "x.bin.1")
    assert ([part.name for part in opened(path).shards], check(path).findings) == (["x.bin"], ())


@pytest.mark.parametrize("lost", ["x.bin", "x.bin.2", "x.bin.3"])
def test_a_missing_shard_is_named_wherever_it_was(lost, tmp_path):
    write_ggml(tmp_path / "x.bin", meta_weights(), 4)
    (tmp_path / lost).unlink()
    for entry in (tmp_path, tmp_path / "x.bin.1"):
        assert [finding.message for finding in check(entry).findings] == [f"Found 3 of 4 shards. {lost} is missing."]


def test_one_check_reports_two_truncated_shards_and_one_from_another_model(tmp_path):
    path = write_ggml(tmp_path / "x.bin", meta_weights(), 4)
    last, before = opened(path).shards[0].tensors[-1:-3:-1]
    cut(tmp_path / "x.bin.1", 10)
    cut(tmp_path / "x.bin.2", last.offset_bytes + last.size_bytes - before.offset_bytes - before.size_bytes)
    write_ggml(tmp_path / "y.bin", meta_weights(32), 4).rename(tmp_path / "x.bin.3")
    assert faults(path) == [("file-truncated", "x.bin.1"), ("file-truncated", "x.bin.2"), ("parts-disagree", "x.bin.3")]
    assert check(path).findings[0].tensor == last.name


def test_a_shard_of_another_model_of_the_same_shapes_is_detected_by_its_norms(tmp_path):
    path = write_ggml(tmp_path / "x.bin", meta_weights(), 2)
    write_ggml(tmp_path / "y.bin", meta_weights(seed=1), 2).replace(tmp_path / "x.bin.1")
    assert faults(path) == [("parts-disagree", "x.bin.1")]


def test_a_nans_position_is_given_in_the_joined_tensor(tmp_path):
    weights = meta_weights()
    weights["layers.0.attention.wo.weight"][[9, 5], [2, 40]] = weights["output.weight"][200, 1] = np.nan
    found = check(write_ggml(tmp_path / "x.bin", weights, 2)).non_finite
    assert [(bad.nan_count, bad.first_nan, bad.file) for bad in found] == [
        (2, (5, 40), "x.bin"),
        (1, (200, 1), "x.bin.1"),
    ]


def test_load_and_sweep_work_directly_on_a_sharded_ggml_model(tmp_path, device):
    weights, workspace = meta_weights(), Workspace()
    path = write_ggml(tmp_path / "x.bin", weights, 4)
    events = events_of(Load(str(path), device), workspace)
    assert [event.activity for event in events if isinstance(event, ShardsPlanned)][-1] == "Loading"
    assert [event.index for event in events if isinstance(event, ShardFinished)][-4:] == [0, 1, 2, 3]
    expected = {name: torch.from_numpy(values).to(device) for name, values in weights.items()}
    torch.testing.assert_close(workspace.weights, expected, rtol=0, atol=0)
    setup = result_of(Sweep(16, str(path), repeats=1)).setup
    assert (setup.hidden, setup.intermediate, setup.dtype) == (64, 128, "float16")
