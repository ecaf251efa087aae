"""FSDP checkpoints that have a `torch.save` file for each rank."""

import shutil

import pytest
import torch
from torch.distributed.tensor import DTensor, Partial, Shard, init_device_mesh

from support.distributed import as_rank, assert_same, awkward_state, consolidated, save_dtensors, training_note
from support.files import cut
from support.jobs import check, failure_of, faults, opened, returned
from support.models import tiny_lm, with_tokenizer
from weighbridge.engine.api.requests import Consolidate
from weighbridge.engine.checkpoints import values
from weighbridge.engine.loading.weights import load_weights

MESHES = [
    ((1,), [0]),
    ((3,), [0]),
    ((3,), [1]),
    ((2,), [None]),
    ((2, 2), [None, 0]),
    ((2, 2), [0, 1]),
    ((2, 2), [0, 0]),
]


@pytest.mark.parametrize(("mesh", "dims"), MESHES)
def test_uneven_and_empty_slices_join_to_the_tensors_that_were_split(tmp_path, monkeypatch, mesh, dims):
    monkeypatch.setattr(values, "BLOCK_ELEMENTS", 6)  # Blocks then begin and end inside slices and rows.
    save_dtensors(awkward_state(), tmp_path / "actor", mesh, dims)
    assert faults(tmp_path / "actor") == []
    assert_same(consolidated(tmp_path / "actor", tmp_path / "out"), awkward_state())
    returned(load_weights(opened(tmp_path / "actor"), tmp_path, torch.device("cpu"), loaded := {}))
    assert_same(loaded, awkward_state())


def test_verls_step_becomes_a_model_that_transformers_loads(tmp_path):
    model, actor = tiny_lm("qwen2"), tmp_path / "global_step_9/actor"
    files = save_dtensors(model.state_dict(), actor, (2,), [0])
    model.config.save_pretrained(actor / "huggingface")
    torch.save({"state": torch.full((3,), torch.nan)}, actor / "optim_world_size_2_rank_0.pt")
    assert {opened(path).companion_folder for path in (actor.parent, actor, files[1])} == {actor / "huggingface"}
    consolidated(actor, tmp_path / "out", against_config=True)
    assert_same(type(model).from_pretrained(tmp_path / "out").state_dict(), model.state_dict())


@pytest.mark.parametrize(("mesh", "dims"), [((2, 2), [0, 1]), ((2, 2), [None, 0])])
def test_bad_values_are_counted_once_and_placed_in_the_whole_tensor(tmp_path, mesh, dims):
    state = awkward_state()
    state["experts"][2, 3:, 6] = torch.nan
    state["experts"][1, 4, 0] = torch.inf
    save_dtensors(state, tmp_path, mesh, dims)
    (bad,) = check(tmp_path).non_finite
    assert (bad.tensor, bad.nan_count, bad.first_nan, bad.first_inf) == ("experts", 2, (2, 3, 6), (1, 4, 0))


@pytest.mark.parametrize(
    "name", ["model_world_size_3_rank_{rank}.pt", "pytorch_model_fsdp_0_rank{rank}.bin", "rank-{rank:03}.pth"]
)
def test_a_short_rank_and_a_missing_last_rank_are_named(tmp_path, name):
    files = save_dtensors(awkward_state(), tmp_path / "step", (3,), [0], name)
    cut(files[1], 9)
    files[2].unlink()
    assert faults(tmp_path / "step") == [("file-truncated", files[1].name), ("part-missing", files[2].name)]
    assert failure_of(Consolidate(str(tmp_path / "step"), str(tmp_path / "out"))).file == files[1].name


def test_a_rank_copied_over_another_is_named(tmp_path):
    files = save_dtensors(awkward_state(), tmp_path, (3,), [0])
    shutil.copy(files[0], files[1])
    assert faults(tmp_path) == [("parts-disagree", files[1].name)]


def test_a_rank_of_another_model_is_named(tmp_path):
    files = save_dtensors({"a": torch.ones(8, 4)}, tmp_path / "one", (2,), [0])
    save_dtensors({"a": torch.ones(4, 4)}, tmp_path / "other", (2,), [0])[1].replace(files[1])
    assert faults(tmp_path / "one") == [("parts-disagree", files[1].name)]


def test_plain_tensors_must_be_equal_on_all_ranks_except_for_batch_statistics(tmp_path):
    equal, unequal = [torch.ones(3)] * 2, [torch.ones(3), torch.full((3,), 2.0)]
    save_dtensors({}, tmp_path / "ok", (2,), [0], **{"mask": equal, "bn.running_mean": unequal})
    assert_same(consolidated(tmp_path / "ok", tmp_path / "out"), {"mask": equal[0], "bn.running_mean": unequal[0]})
    files = save_dtensors({}, tmp_path / "split", (2,), [0], weight=unequal)
    assert faults(tmp_path / "split") == [("parts-disagree", files[1].name)]


def save_from_local(folder, slices, placement):
    for rank, local in enumerate(slices):
        with as_rank(rank, len(slices)):
            tensor = DTensor.from_local(local.clone(), init_device_mesh("cpu", (len(slices),)), [placement])
            torch.save({"w": tensor}, folder / f"model_world_size_{len(slices)}_rank_{rank}.pt")


def test_uneven_slices_that_were_not_told_the_whole_shape_are_joined_as_verl_does(tmp_path):
    whole = torch.arange(14.0).view(7, 2)
    save_from_local(tmp_path, whole.chunk(3), Shard(0))
    assert torch.equal(torch.tensor(values.read_values(opened(tmp_path).by_name["w"])), whole)


def test_partial_sums_are_refused(tmp_path):
    save_from_local(tmp_path, [torch.ones(2)], Partial())
    assert faults(tmp_path) == [("unsupported", "model_world_size_1_rank_0.pt")]


def test_of_two_saves_in_one_folder_the_complete_one_is_opened_unless_a_file_is_given(tmp_path):
    older = save_dtensors(awkward_state(), tmp_path, (2,), [0])
    newer = save_dtensors(awkward_state(), tmp_path, (3,), [0])
    older[1].unlink()
    assert [shard.path for shard in opened(tmp_path).shards] == newer
    assert older[0].name in training_note(tmp_path).message
    assert faults(older[0]) == [("part-missing", older[1].name)]


def test_accelerates_full_state_dict_loses_its_wrappers_and_gives_way_to_ordinary_weights(tmp_path):
    (step := tmp_path / "step").mkdir()
    torch.save({f"_orig_mod.{name}": value for name, value in awkward_state().items()}, step / "pytorch_model_fsdp.bin")
    assert_same(consolidated(step, tmp_path / "out"), awkward_state())
    shutil.copy(tmp_path / "out/model.safetensors", step)
    assert opened(step).format == "safetensors"


def test_only_code_that_is_not_torchs_own_gets_a_warning(tmp_path):
    save_dtensors(awkward_state(), tmp_path / "plain", (2,), [0])
    save_dtensors(awkward_state(), tmp_path / "code", (2,), [0], hook=[shutil.rmtree] * 2)
    codes = [[each.code for each in opened(tmp_path / name).findings] for name in ("plain", "code")]
    assert codes == [["training-checkpoint"], ["pickle-runs-code", "training-checkpoint"]]


def test_a_missing_rank_is_the_one_error_of_a_folder_with_a_config_and_a_tokenizer(tmp_path):
    model = tiny_lm("mistral", vocab_size=257)
    files = save_dtensors(model.state_dict(), tmp_path, (3,), [0])
    model.config.save_pretrained(with_tokenizer(tmp_path / "huggingface"))
    files[2].unlink()
    errors = [each for each in check(tmp_path, against_config=True).findings if each.severity == "error"]
    assert [(each.code, each.file) for each in errors] == [("part-missing", files[2].name)]


def test_verls_run_opens_its_latest_actor_and_not_the_data_loaders_state(tmp_path):
    for step in (9, 10):
        files = save_dtensors(awkward_state(), tmp_path / f"global_step_{step}/actor", (2,), [0])
        torch.save({"_num_yielded": step}, tmp_path / f"global_step_{step}/data.pt")
    for path in (tmp_path, tmp_path / "global_step_10"):
        assert ([shard.path for shard in opened(path).shards], faults(path)) == (files, [])
