"""DeepSpeed's checkpoints."""

import pytest
import torch

from support.distributed import assert_same, awkward_state, consolidated, save_zero, training_note
from support.files import cut
from support.jobs import check, failure_of, faults, listed, opened
from weighbridge.engine.api.requests import Consolidate

OPTIM = "bf16_zero_pp_rank_{}_mp_rank_00_optim_states.pt"
MODEL = "zero_pp_rank_{}_mp_rank_00_model_states.pt"
STAGES = pytest.mark.parametrize("stage", [1, 2, 3])


@STAGES
@pytest.mark.parametrize("world_size", [1, 3, 11])
def test_master_weights_frozen_and_shared_parameters_and_buffers_are_all_recovered(tmp_path, stage, world_size):
    state = awkward_state() | {"ids": torch.arange(5), "frozen.weight": torch.rand(5, 5)}
    state["head.weight"] = state["a.weight"]
    save_zero(state, tmp_path / "step", stage, world_size, ["frozen.weight"], ["ids"], {"head.weight": "a.weight"})
    assert faults(tmp_path / "step") == []
    assert_same(consolidated(tmp_path / "step", tmp_path / "out"), state)
    assert listed(tmp_path / "step")["head.weight"].tied_to == "a.weight"


@STAGES
@pytest.mark.parametrize("position", [(0, 0, 0), (1, 0, 6), (2, 0, 1), (2, 4, 6)])
def test_a_nan_is_placed_in_its_parameter(tmp_path, stage, position):
    state = awkward_state()
    state["experts"][position] = torch.nan
    save_zero(state, tmp_path, stage, 4)
    (bad,) = check(tmp_path).non_finite
    assert (bad.tensor, bad.nan_count, bad.first_nan, bad.file[-15:]) == ("experts", 1, position, "optim_states.pt")


def test_an_overflow_in_the_16_bit_copy_alone_is_found(tmp_path):
    module = awkward_state() | {"b": torch.full((11,), torch.inf).half()}
    save_zero(awkward_state(), tmp_path, 2, 2, module=module)
    assert faults(tmp_path) == [("inf-values", "mp_rank_00_model_states.pt")]


@STAGES
def test_a_short_rank_and_a_missing_last_rank_are_named(tmp_path, stage):
    step = save_zero(awkward_state(), tmp_path / "step", stage, 3)
    cut(step / OPTIM.format(0), 5)
    (step / OPTIM.format(2)).unlink()
    assert faults(step) == [("file-truncated", OPTIM.format(0)), ("part-missing", OPTIM.format(2))]
    assert failure_of(Consolidate(str(step), str(tmp_path / "out"))).file == OPTIM.format(0)


@pytest.mark.parametrize(
    ("stage", "name"), [(2, "mp_rank_00_model_states.pt"), (3, MODEL.format(0)), (3, MODEL.format(2))]
)
def test_missing_model_states_are_named(tmp_path, stage, name):
    (save_zero(awkward_state(), tmp_path, stage, 3) / name).unlink()
    assert faults(tmp_path) == [("part-missing", name)]


def test_without_any_optimizer_files_stage_2_still_has_its_16_bit_weights(tmp_path):
    for file in save_zero(awkward_state(), tmp_path / "step", 2, 2).glob("*optim*"):
        file.unlink()
    assert "without its optim_states files" in training_note(tmp_path / "step").message
    assert_same(
        consolidated(tmp_path / "step", tmp_path / "out"), {k: v.bfloat16() for k, v in awkward_state().items()}
    )


@STAGES
def test_a_rank_of_another_model_is_named(tmp_path, stage):
    step = save_zero(awkward_state(), tmp_path / "one", stage, 3)
    other = save_zero(awkward_state() | {"b": torch.ones(99)}, tmp_path / "other", stage, 3)
    (other / OPTIM.format(1)).replace(step / OPTIM.format(1))
    assert faults(step) == [("parts-disagree", OPTIM.format(1))]


def test_a_rank_of_another_step_or_of_a_larger_run_is_named(tmp_path):
    step = save_zero(awkward_state(), tmp_path / "one", 3, 2)
    other = save_zero(awkward_state(), tmp_path / "other", 3, 3, global_steps=8)
    (other / MODEL.format(1)).replace(step / MODEL.format(1))
    (other / OPTIM.format(2)).replace(step / OPTIM.format(2))
    assert sorted(faults(step)) == [("parts-disagree", OPTIM.format(2)), ("parts-disagree", MODEL.format(1))]


def test_the_step_is_the_one_that_latest_names_or_else_the_last(tmp_path):
    step = save_zero(awkward_state(), tmp_path, 2, 2)
    (tmp_path / "global_step10").mkdir()
    (tmp_path / "latest").write_text("global_step7\r\n")
    assert opened(tmp_path).shards[0].path.parent == step
    (tmp_path / "latest").unlink()
    step.rename(tmp_path / "global_step11")
    assert opened(tmp_path).shards[0].path.parent.name == "global_step11"


@pytest.mark.parametrize("extra", [None, "mp_rank_01_model_states.pt", "layer_01-model_00-model_states.pt"])
def test_a_model_parallel_checkpoint_is_scanned_but_not_consolidated(tmp_path, extra):
    step = save_zero(awkward_state(), tmp_path / "step", 1, 2, mp_world_size=1 if extra else 2)
    if extra:
        torch.save({"w": torch.ones(2)}, step / extra)
    assert check(step).scanned_bytes > 0
    assert "parallelism" in failure_of(Consolidate(str(step), str(tmp_path / "out"))).message


def test_files_that_are_not_understood_are_listed_in_numeric_order_and_a_gap_is_named(tmp_path):
    names = [*map(OPTIM.format, range(11)), "mp_rank_00_model_states.pt"]
    for name in names:
        torch.save({"flat": torch.ones(3), "config": range(3)}, tmp_path / name)
    assert [shard.name for shard in opened(tmp_path).shards] == names
    assert "zero_to_fp32" in training_note(tmp_path).remedy
    (tmp_path / names[4]).unlink()
    assert faults(tmp_path) == [("part-missing", names[4])]


@pytest.mark.parametrize("field", [{"param_shapes": [{"a": "wide"}]}, {"module": 3}, {"shared_params": [1]}])
def test_states_of_the_wrong_type_are_reported_as_damage(tmp_path, field):
    save_zero(awkward_state(), tmp_path, 2, 2, **field)
    assert faults(tmp_path) == [("bad-header", "mp_rank_00_model_states.pt")]


def test_a_hole_of_zeros_in_a_flat_partition_is_found(tmp_path):
    step = save_zero({"layers.0.mlp.up_proj.weight": torch.rand(301, 301), "b": torch.ones(3)}, tmp_path, 3, 2)
    with (step / OPTIM.format(1)).open("r+b") as file:
        file.seek(1 << 15)
        file.write(bytes(1 << 16))
    assert faults(tmp_path) == [("zero-values", OPTIM.format(1))]
