"""Trained weights that lie beside an adapter are reported by `check`, kept by `repair` and included by `merge`."""

import pytest
import torch
from peft import PeftModel
from safetensors.torch import save_file

from support.adapters import load_model, logits_of
from support.files import cut
from support.jobs import check, failure_of, result_of
from support.models import VOCABULARY
from weighbridge.engine.api.requests import Merge, Repair

FILE = "non_lora_trainables.bin"
NORM, EMBEDDING = "model.norm.weight", "model.embed_tokens.weight"


def trained(*shape):
    return 0.5 + torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape)))


def merge(adapter, out):
    return Merge(str(adapter.path), str(out), str(adapter.base))


def summary(result):
    return [(each.severity, each.code, each.file) for each in result.findings if each.code != "tokenizer-missing"]


def assert_merged_as_llava_loads_it(adapter, weights, out, tokens=None):
    """The reference loads the weights into the base model, and then has PEFT load the adapter."""
    model = load_model(adapter.base)
    model.resize_token_embeddings(tokens, mean_resizing=False)
    assert not model.load_state_dict(weights, strict=False).unexpected_keys
    expected = logits_of(PeftModel.from_pretrained(model, adapter.path).eval())
    torch.testing.assert_close(logits_of(load_model(out)), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("file", "prefix"),
    [(FILE, "base_model.model."), ("trainable_params.bin", ""), ("norms.safetensors", "module.base_model.model.")],
)
def test_weights_beside_the_adapter_get_a_warning_and_are_merged(file, prefix, plain, tmp_path):
    weights = {NORM: trained(32), EMBEDDING: trained(VOCABULARY, 32)}
    save = save_file if file.endswith("safetensors") else torch.save
    save({prefix + name: tensor for name, tensor in weights.items()}, plain.path / file)
    warning = [("warning", "weights-beside-adapter", file)]
    assert summary(check(plain.path)) == summary(check(plain.path, base=str(plain.base))) == warning
    assert summary(result_of(merge(plain, tmp_path / "out"))) == warning
    assert_merged_as_llava_loads_it(plain, weights, tmp_path / "out")


def test_the_update_is_added_to_a_trained_weight_that_lora_also_adapts(plain, tmp_path):
    layer, weight = "model.layers.0.self_attn.q_proj", trained(32, 32) - 1
    torch.save({f"base_model.model.{layer}.base_layer.weight": weight}, plain.path / FILE)
    result_of(merge(plain, tmp_path / "out"))
    assert_merged_as_llava_loads_it(plain, {f"{layer}.weight": weight}, tmp_path / "out")


def test_a_grown_embedding_replaces_a_tied_head_too(factory, tmp_path):
    adapter, weights = factory.adapter("llama"), {EMBEDDING: trained(VOCABULARY + 1, 32) - 1}
    torch.save(weights, adapter.path / FILE)
    result_of(merge(adapter, tmp_path / "out"))
    assert_merged_as_llava_loads_it(adapter, weights, tmp_path / "out", tokens=VOCABULARY + 1)


def test_a_projector_is_merged_under_its_older_name(factory, tmp_path):
    adapter, weight = factory.adapter("llava", target_modules=["q_proj"]), trained(32, 32)
    torch.save({"multi_modal_projector.linear_1.weight": weight}, adapter.path / "mm_projector.bin")
    result_of(merge(adapter, tmp_path / "out"))
    merged = load_model(tmp_path / "out").get_parameter("model.multi_modal_projector.linear_1.weight")
    assert torch.equal(merged, weight)


def test_a_module_that_the_adapter_saves_wins_over_the_file(factory, tmp_path):
    adapter, weights = factory.adapter(modules_to_save=["norm"]), {NORM: trained(32)}
    torch.save({f"model.{NORM}": weights[NORM]}, adapter.path / FILE)
    result_of(merge(adapter, tmp_path / "out"))
    assert_merged_as_llava_loads_it(adapter, weights, tmp_path / "out")


@pytest.mark.parametrize(
    ("weights", "code"),
    [
        ({NORM: trained(32), "model.mm_projector.0.weight": trained(32, 8)}, "weights-beside-adapter"),
        ({NORM: torch.zeros(0)}, "weights-beside-adapter"),
        ({NORM: torch.ones(32, dtype=torch.int8)}, "weights-beside-adapter"),
        ({NORM: trained(32) * torch.nan}, "nan-values"),
    ],
)
def test_weights_that_do_not_fit_the_base_are_refused(weights, code, plain, tmp_path):
    torch.save(weights, plain.path / FILE)
    refusal = failure_of(merge(plain, tmp_path / "out"))
    assert (refusal.code, refusal.file) == (code, FILE)
    assert list(tmp_path.iterdir()) == [plain.path]


def test_a_file_that_is_cut_short_stops_a_merge_and_a_repair(plain, tmp_path):
    torch.save({NORM: trained(32)}, plain.path / FILE)
    cut(plain.path / FILE, 100)
    assert failure_of(merge(plain, tmp_path / "out")).file == FILE
    assert result_of(Repair(str(plain.path), str(tmp_path / "out"))).path is None


def test_two_files_that_disagree_on_a_weight_are_refused(plain, tmp_path):
    for file in (FILE, "mm_projector.bin"):
        torch.save({NORM: trained(32)}, plain.path / file)
    result_of(merge(plain, tmp_path / "agreeing"))
    torch.save({NORM: 2 * trained(32)}, plain.path / FILE)
    assert "differs" in failure_of(merge(plain, tmp_path / "out")).message


def test_weights_of_some_other_module_are_left_out_with_a_warning(plain, tmp_path):
    torch.save({"probe.weight": trained(2, 32)}, plain.path / "probe.pt")
    finding = result_of(merge(plain, tmp_path / "out")).findings[0]
    assert (finding.severity, finding.file, "left out" in finding.message) == ("warning", "probe.pt", True)


def test_training_state_value_heads_and_copies_of_the_model_are_not_merged(plain, tmp_path):
    for file, contents in {
        "training_args.bin": {"learning_rate": 1e-4},
        "optimizer.pt": {"state": {NORM: {"exp_avg": trained(32)}}},
        "critic.bin": {"v_head.summary.weight": trained(1, 32)},
        "merged.pt": {name: 2 * tensor for name, tensor in load_model(plain.base).state_dict().items()},
        "earlier.pt": {name: 2 * tensor for name, tensor in plain.tensors.items()},
        FILE: {},
    }.items():
        torch.save(contents, plain.path / file)
    assert [code for _, code, _ in summary(result_of(merge(plain, tmp_path / "out")))] == ["other-weights"]
    assert_merged_as_llava_loads_it(plain, {}, tmp_path / "out")


def test_a_repair_keeps_the_file(plain, tmp_path):
    torch.save({NORM: trained(32)}, plain.path / FILE)
    plain.rename("", "_orig_mod.")
    result_of(Repair(str(plain.path), str(tmp_path / "out")))
    assert (tmp_path / "out" / FILE).read_bytes() == (plain.path / FILE).read_bytes()
