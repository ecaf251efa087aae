import numpy as np
import pytest
import torch
from peft import PeftModel

from support.adapters import HEALTHY, load_model
from support.jobs import check, result_of
from weighbridge.engine.api.requests import ComputeSpectrum


@pytest.mark.parametrize(
    "name", ["patterns", "rslora", "embedding", "conv1d", "experts", "transposed-experts", "vision"]
)
def test_norms_and_singular_values_are_those_of_pefts_own_update(name, factory):
    adapter = factory.adapter(**HEALTHY[name])
    model = PeftModel.from_pretrained(load_model(adapter.base), adapter.path).base_model.model.double()
    sizes = {size.path: size for size in check(adapter.path, base=str(adapter.base)).adapter.modules}
    layers = {path: layer for path, layer in model.named_modules() if hasattr(layer, "get_delta_weight")}
    assert len(layers) == len(sizes)
    for path, layer in layers.items():
        parameter = getattr(layer, "parameter_name", None)
        path = f"{path.removesuffix('.base_layer')}.{parameter}" if parameter else path
        delta, weight = (
            layer.get_delta_weight("default").detach(),
            getattr(layer.get_base_layer(), parameter or "weight"),
        )
        assert sizes[path].norm == pytest.approx(delta.norm().item(), rel=1e-5)
        assert sizes[path].relative == pytest.approx((delta.norm() / weight.norm()).item(), rel=1e-5)

        spectrum = result_of(ComputeSpectrum(str(adapter.path), sizes[path].tensor))
        matrix = delta[delta.flatten(1).norm(dim=1).argmax()] if parameter else delta.flatten(1)
        np.testing.assert_allclose(
            spectrum.singular_values, torch.linalg.svdvals(matrix)[: sizes[path].rank], rtol=1e-6
        )


def test_factors_that_nearly_cancel_are_still_measured(factory):
    adapter = factory.adapter(init_lora_weights="orthogonal", trained=False, target_modules=["q_proj"])
    report, tensors = check(adapter.path), adapter.tensors
    assert report.findings == ()
    for size in report.adapter.modules:
        b, a = (tensors[size.tensor.replace("lora_B", factor)].double() for factor in ("lora_B", "lora_A"))
        assert size.norm == pytest.approx(2 * (b @ a).norm().item(), abs=1e-7 * (a.norm() * b.norm()).item())


def test_the_effective_rank_of_three_equal_directions_is_three(plain):
    plain.change("lora_", lambda tensor: torch.eye(*tensor.shape))
    plain.change("lora_B", lambda tensor: tensor * torch.tensor([1, 1, 1, 0]))
    spectrum = result_of(ComputeSpectrum(str(plain.path), "model.layers.0.mlp.down_proj"))
    assert (*spectrum.singular_values, spectrum.effective_rank) == pytest.approx((2, 2, 2, 0, 3))


def test_a_run_names_its_last_healthy_checkpoint(plain, tmp_path):
    run = tmp_path / "run"
    for step, growth in {5: 0, 10: 1, 20: 2, 100: 3, 110: 1e4, 120: torch.nan}.items():
        plain.copy(run / f"checkpoint-{step}").change("lora_B", lambda tensor, growth=growth: tensor * growth)
    (run / "checkpoint-130").mkdir()  # A save that was cut short.
    report = check(run)
    steps = report.adapter.steps
    assert [step.fault for step in steps] == ["untrained", None, None, None, "update-leapt", "nan-values"]
    assert [step.norm / steps[1].norm for step in steps[:4]] == pytest.approx([0, 1, 2, 3])
    assert report.adapter.last_sound == str(run / "checkpoint-100")
    assert (report.findings[0].code, "Use checkpoint-100" in report.findings[0].remedy) == ("nan-values", True)


def test_a_runs_checkpoint_may_hold_its_adapter_in_a_subfolder(plain, tmp_path):
    plain.copy(tmp_path / "run/checkpoint-5/mine")
    assert check(tmp_path / "run").adapter.last_sound == str(tmp_path / "run/checkpoint-5/mine")


def test_the_named_base_is_offered_if_the_hub_cache_has_it(plain, tmp_path, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    plain.configure(base_model_name_or_path="org/tiny")
    assert check(plain.path).adapter.offered_base is None
    for folder in ("refs", "snapshots"):
        (tmp_path / "models--org--tiny" / folder).mkdir(parents=True)
    (tmp_path / "models--org--tiny/refs/main").write_text("abc")
    (snapshot := tmp_path / "models--org--tiny/snapshots/abc").symlink_to(plain.base)
    assert check(plain.path).adapter.offered_base == str(snapshot)
    assert check(plain.path, base=str(snapshot)).findings == ()
