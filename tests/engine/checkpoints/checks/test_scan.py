import pytest
import torch
from safetensors.torch import save_file

from support.files import cut, write_sparse
from support.jobs import check
from weighbridge.engine import jobs
from weighbridge.engine.api.events import ShardFinished, ShardsPlanned, ShardStarted
from weighbridge.engine.api.requests import Check
from weighbridge.engine.jobs.workspace import Workspace

NAN, INF = float("nan"), float("inf")


def save_or_skip(tensors, path):
    try:
        save_file(tensors, path)
    except KeyError as error:
        if not isinstance(dtype := error.args[0], torch.dtype):
            raise
        pytest.skip(f"needs a safetensors that can save {dtype}")


def assert_agrees_with_torch(path, tensors):
    def tally(mask):
        return int(mask.sum()), tuple(mask.nonzero()[0].tolist()) if mask.any() else None

    wide = {name: tensor if tensor.is_complex() else tensor.double() for name, tensor in tensors.items()}
    expected = {name: (tally(t.isnan()), tally(t.isinf())) for name, t in wide.items() if not t.isfinite().all()}
    found = {b.tensor: ((b.nan_count, b.first_nan), (b.inf_count, b.first_inf)) for b in check(path).non_finite}
    assert found == expected
    assert found


@pytest.mark.parametrize(
    "name",
    ["float16", "bfloat16", "float8_e5m2", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"],
)
def test_every_bit_pattern_is_judged_as_torch_judges_it(name, tmp_path):
    if not hasattr(torch, name):
        pytest.skip(f"needs a torch that has {name}")
    dtype = getattr(torch, name)
    patterns = torch.arange(1 << 8 * dtype.itemsize).to({1: torch.uint8, 2: torch.int16}[dtype.itemsize]).view(dtype)
    tensors = {str(n): row.clone() for n, row in enumerate(patterns.view(256, -1))}
    save_or_skip(tensors, tmp_path / "all.safetensors")
    assert_agrees_with_torch(tmp_path / "all.safetensors", tensors)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64])
def test_wide_types_flag_each_bad_value_alone_and_pass_their_extremes(dtype, tmp_path):
    largest = torch.finfo(dtype).max
    tensors = {
        str(n): torch.tensor([1, v], dtype=dtype) for n, v in enumerate([NAN, -NAN, INF, -INF, largest, -largest])
    }
    tensors["scalar"] = torch.tensor(NAN, dtype=dtype)
    save_or_skip(tensors, tmp_path / "x.safetensors")
    assert_agrees_with_torch(tmp_path / "x.safetensors", tensors)


def test_counts_and_positions_hold_across_blocks_and_threads(tmp_path):
    tensor = torch.zeros(3001, 2003)
    tensor[1500, 7], tensor[2999, 0], tensor[3000, 2002], tensor[70, 1] = NAN, NAN, -INF, INF
    save_file({"big": tensor}, tmp_path / "x.safetensors")
    assert_agrees_with_torch(tmp_path / "x.safetensors", {"big": tensor})


def test_a_view_is_judged_by_its_own_elements_in_its_own_order(tmp_path):
    base = torch.zeros(600, 500)
    base[1, 401], base[403, 3] = NAN, NAN
    tensors = {"transposed": base.T, "clean_columns": base[:, ::2], "clean_rows": base[2:400], "empty": base.T[:0]}
    torch.save(tensors, tmp_path / "x.bin")
    assert_agrees_with_torch(tmp_path / "x.bin", tensors)


def test_values_that_only_look_bad_raise_no_alarm(tmp_path):
    tensors = {
        "attn.masked_bias": torch.tensor(-1e9).half(),
        "q_proj.input_min": torch.tensor(-INF),
        "q_proj.output_max": torch.tensor(INF),
        "packed.weight": torch.full((4, 1), NAN).bfloat16(),
        "packed.weight.quant_state.bitsandbytes__nf4": torch.zeros(4, dtype=torch.uint8),
        "integers": torch.full((4,), NAN).view(torch.int32),
    }
    save_file(tensors, tmp_path / "x.safetensors")
    assert check(tmp_path / "x.safetensors").findings == ()


def test_a_file_that_shrinks_in_mid_scan_is_a_finding(tmp_path):
    path = write_sparse(tmp_path / "x.safetensors", 1 << 20)
    for event in jobs.run(Check(str(path)), Workspace()):
        if isinstance(event, ShardsPlanned) and event.activity == "Scanning":
            cut(path, 100)
    assert [(finding.code, finding.file) for finding in event.result.findings] == [("file-truncated", path.name)]
    assert not event.result.scan_complete


@pytest.mark.parametrize("moment", [0, 1], ids=["before its turn", "after its turn"])
def test_a_shard_that_shrinks_in_an_unscanned_tensor_is_marked_as_failed(moment, tmp_path):
    names = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
    for name in names:
        save_file({name: torch.ones(4), f"{name}.ids": torch.ones(64, dtype=torch.int8)}, tmp_path / name)
    is_scanning, outcomes = False, {}
    for event in jobs.run(Check(str(tmp_path), against_config=False), Workspace()):
        is_scanning |= isinstance(event, ShardsPlanned) and event.activity == "Scanning"
        if is_scanning and isinstance(event, ShardStarted) and event.index == moment:
            cut(tmp_path / names[0], 8)
        if isinstance(event, ShardFinished):
            outcomes[event.index] = event.ok
    assert outcomes == {0: False, 1: True}
    assert [(each.code, each.file) for each in event.result.findings] == [("file-truncated", names[0])]
