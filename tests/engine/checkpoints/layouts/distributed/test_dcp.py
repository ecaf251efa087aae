"""torch.distributed.checkpoint folders."""

import os
import pickle

import pytest
import torch

from support.distributed import assert_same, awkward_state, consolidated, save_dcp, training_note
from support.files import cut
from support.jobs import check, failure_of, faults, opened, result_of
from support.models import as_peft, tiny_lm, with_tokenizer
from weighbridge.engine.api.requests import Consolidate, Repair

ADAM = {"state": {"a.weight": {"exp_avg": torch.full((7, 5), torch.nan), "step": torch.tensor(3.0)}}}


def logits(model):
    return model.eval()(torch.tensor([[3, 9, 27]])).logits


@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_trainers_checkpoint_becomes_a_model_that_transformers_loads(tmp_path, family):
    model, step = tiny_lm(family, vocab_size=257), tmp_path / "checkpoint-5"
    save_dcp({"model": model.state_dict()}, step / "pytorch_model_fsdp_0")
    torch.save({"last_epoch": 5}, step / "scheduler.pt")
    model.config.save_pretrained(with_tokenizer(step))
    consolidated(step, tmp_path / "out", against_config=True)
    assert torch.equal(logits(type(model).from_pretrained(tmp_path / "out")), logits(model))
    assert (tmp_path / "out/tokenizer.json").exists()


def test_the_config_is_looked_for_in_the_step_and_then_in_the_run(tmp_path):
    shards = save_dcp({"model": awkward_state()}, tmp_path / "checkpoint-5/pytorch_model_fsdp_0")
    assert f"into {shards.parent}." in training_note(shards).remedy
    for folder in (tmp_path, shards.parent):
        (folder / "config.json").write_text("{}")
        assert {opened(each).companion_folder for each in (shards, shards.parent, shards / ".metadata")} == {folder}


@pytest.mark.parametrize(
    "nest",
    [
        lambda state: state,
        lambda state: state | {"optimizer": ADAM, "train_state": {"step": torch.tensor(3)}},
        lambda state: {"model": state, "opt": ADAM, "epoch": 2},
        lambda state: {"app": {"model": state, "optim": ADAM}},
        lambda state: {"ema": awkward_state(1), "model": state},
        lambda state: {
            "model": {f"module._orig_mod.{k.replace('.', '._fsdp_wrapped_module.')}": v for k, v in state.items()}
        },
    ],
)
def test_only_the_models_weights_are_taken_under_their_own_names(tmp_path, nest):
    folder = save_dcp(nest(awkward_state()), tmp_path / "step")
    assert faults(folder) == []
    assert_same(consolidated(folder, tmp_path / "out"), awkward_state())


def test_a_nan_is_found_at_its_place(tmp_path):
    state = awkward_state()
    state["experts"][2, 1, 4] = torch.nan
    (bad,) = check(save_dcp({"model": state}, tmp_path)).non_finite
    assert (bad.tensor, bad.first_nan) == ("experts", (2, 1, 4))


def test_a_missing_or_short_shard_is_named(tmp_path):
    folder = save_dcp({name: torch.ones(99) for name in "abc"}, tmp_path / "step", thread_count=3)
    (folder / "__0_2.distcp").unlink()
    cut(folder / "__0_1.distcp", 7)
    assert faults(folder / "__0_0.distcp") == [("file-truncated", "__0_1.distcp"), ("part-missing", "__0_2.distcp")]
    assert failure_of(Consolidate(str(folder), str(tmp_path / "out"))).file == "__0_1.distcp"


def test_a_shard_from_another_save_is_named(tmp_path):
    other = save_dcp({"a": torch.ones(999)}, tmp_path / "other")
    (other / "__0_0.distcp").replace(save_dcp({"a": torch.ones(9)}, tmp_path / "step") / "__0_0.distcp")
    assert faults(tmp_path / "step") == [("bad-header", "__0_0.distcp")]


@pytest.mark.parametrize(
    ("content", "code"), [(None, "part-missing"), (b"", "file-truncated"), (pickle.dumps([1]), "bad-header")]
)
def test_unusable_metadata_is_the_one_error(tmp_path, content, code):
    metadata = save_dcp(awkward_state(), tmp_path) / ".metadata"
    metadata.unlink() if content is None else metadata.write_bytes(content)
    assert faults(tmp_path) == [(code, ".metadata")]


def test_code_in_the_metadata_is_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = save_dcp(awkward_state(), tmp_path / "step") / ".metadata"
    metadata = pickle.loads(path.read_bytes())
    metadata.storage_meta = Payload()
    path.write_bytes(pickle.dumps(metadata))
    assert (faults(path), (tmp_path / "ran").exists()) == ([], False)


@pytest.mark.parametrize(
    ("state", "word"),
    [
        ({"optimizer": ADAM}, "training state"),
        ({"decoder.layers.self_attention.linear_qkv.weight": torch.ones(2, 6, 2)}, "Megatron"),
        ({"tok_embeddings.weight": torch.ones(4, 2)}, "torchtitan"),
        ({"model": {"_flat_param": torch.ones(4)}}, "LOCAL_STATE_DICT"),
    ],
)
def test_what_is_not_a_transformers_model_is_healthy_but_not_consolidated(tmp_path, state, word):
    folder = save_dcp(state, tmp_path / "step")
    assert faults(folder) == []
    assert word in failure_of(Consolidate(str(folder), str(tmp_path / "out"))).message


def test_megatrons_rank_folders_are_refused_by_name(tmp_path):
    (tmp_path / "mp_rank_00_001").mkdir()
    failure = failure_of(Consolidate(str(tmp_path), str(tmp_path / "out")))
    assert (failure.code, "Megatron" in failure.message) == ("unsupported", True)


def test_a_lora_saved_alone_is_an_adapter_that_repair_writes_for_peft(tmp_path):
    from peft import PeftModel

    trained, step = as_peft(tiny_lm()), tmp_path / "checkpoint-5"
    state = {name: value for name, value in trained.state_dict().items() if "lora_" in name}
    save_dcp({"model": state}, step / "pytorch_model_fsdp_0")
    trained.peft_config["default"].save_pretrained(step)
    assert (check(step).kind, faults(step)) == ("adapter", [])
    result_of(Repair(str(step), str(tmp_path / "out")))
    assert torch.equal(logits(PeftModel.from_pretrained(tiny_lm(), tmp_path / "out")), logits(trained))


def test_a_lora_saved_inside_its_model_is_not_consolidated_but_merged_by_repair(tmp_path):
    trained, step = as_peft(tiny_lm("mistral")), tmp_path / "checkpoint-5"
    save_dcp({"model": trained.state_dict()}, step / "pytorch_model_fsdp_0")
    for config in (trained.config, trained.peft_config["default"]):
        config.save_pretrained(step)
    assert failure_of(Consolidate(str(step), str(tmp_path / "out"))).code == "lora-unmerged"
    result_of(Repair(str(step), str(tmp_path / "out")))
    merged = type(trained.get_base_model()).from_pretrained(tmp_path / "out")
    torch.testing.assert_close(logits(merged), logits(trained))
