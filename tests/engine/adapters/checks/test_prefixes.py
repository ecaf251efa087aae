"""Whatever stands before PEFT's prefix, `repair` writes names that PEFT loads, or writes nothing."""

import pytest
import torch

from support.adapters import peft_logits
from support.jobs import check, result_of
from weighbridge.engine.api.requests import Repair

ROOT = "base_model.model."


def repair(adapter, out, *, base):
    return result_of(Repair(str(adapter.path), str(out), str(adapter.base) if base else None))


def codes(adapter, *, base):
    return [each.code for each in check(adapter.path, base=str(adapter.base) if base else None).findings]


def assert_repaired(adapter, out, *, base):
    assert repair(adapter, out, base=base).path
    torch.testing.assert_close(peft_logits(adapter.base, out), adapter.logits, atol=1e-5, rtol=0)


@pytest.mark.parametrize("base", [False, True])
@pytest.mark.parametrize("root", [f"policy.llm.{ROOT}", f"{ROOT}actor.{ROOT}", f"base_model.{ROOT}"])
def test_the_name_of_what_held_the_model_is_removed(root, base, plain, tmp_path):
    plain.rename(ROOT, root)
    assert codes(plain, base=base) == ["bad-root-prefix"]
    assert_repaired(plain, tmp_path / "out", base=base)


def test_half_of_pefts_prefix_is_completed(factory, tmp_path):
    adapter = factory.adapter("gpt2")
    adapter.rename(ROOT, "base_model.")
    assert_repaired(adapter, tmp_path / "out", base=False)


@pytest.fixture
def inner(plain):
    """An adapter that PEFT put on the decoder inside the model, saved in the whole model's state dict."""
    plain.rename(f"{ROOT}model.", f"model.{ROOT}")
    return plain


def test_a_prefix_that_is_a_module_of_the_base_moves_into_the_path(inner, tmp_path):
    (finding,) = check(inner.path, base=str(inner.base)).findings
    assert f"should be {ROOT}model.layers.0" in finding.message
    assert_repaired(inner, tmp_path / "out", base=True)


def test_the_configs_targets_can_show_that_a_prefix_belongs_in_the_path(inner, tmp_path):
    inner.configure(target_modules=r"model\.layers\..*\.(q|v|down)_proj")
    assert codes(inner, base=False) == ["bad-root-prefix"]
    assert_repaired(inner, tmp_path / "out", base=False)


def test_new_names_that_the_recorded_base_lacks_are_not_written(inner, tmp_path):
    result = repair(inner, tmp_path / "out", base=False)
    assert (result.path, "--base" in result.findings[0].remedy) == (None, True)


def test_without_any_base_the_repair_says_what_it_assumed(plain, tmp_path):
    plain.rename("", "policy.")
    plain.configure(base_model_name_or_path=None)
    result = repair(plain, tmp_path / "out", base=False)
    assert "no module policy" in result.changes[0].description
    assert [each.code for each in result.findings] == ["base-unchecked"]


@pytest.mark.parametrize("base", [False, True])
def test_the_adapters_of_two_models_are_not_mixed_into_one(base, plain, tmp_path):
    plain.save({f"{'actor' if 'mlp' in name else 'critic'}.{name}": each for name, each in plain.tensors.items()})
    result = repair(plain, tmp_path / "out", base=base)
    assert (result.path, "actor, critic" in result.findings[0].remedy) == (None, True)
