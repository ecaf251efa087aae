import json
from dataclasses import replace

import pytest
import torch
import transformers

from support.architectures import FINE_TUNED_FAMILIES, config_of
from support.jobs import failure_of, result_of
from support.steps import METHODS, planned
from support.structures import STRUCTURES, save_tiny
from weighbridge.engine.api.errors import Unsupported
from weighbridge.engine.api.requests import Fit, Measure
from weighbridge.engine.training.predict import predictor, skipping

_QUICK = ("a loop over tokens", "a vision tower")


def _cases(names, quick):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in names]


@pytest.mark.parametrize("structure", _cases(STRUCTURES, _QUICK))
@pytest.mark.usefixtures("fresh_traces")
def test_a_few_layers_predict_a_real_step_and_agree_with_all_the_layers(structure, tmp_path, monkeypatch):
    tokens = {"a loop over chunks": 640, "a loop over tokens": 24, "shared weights": 16}.get(structure, 48)
    settings = {"dtype": "float32", "device": "cpu"}
    measured = result_of(Measure(str(save_tiny(tmp_path, structure)), tokens, **settings))
    few = measured.predicted
    assert (few.step_bytes, few.total_bytes) == pytest.approx((measured.step_bytes, measured.total_bytes), rel=0.05)
    predictor.clear_caches()
    monkeypatch.setattr(skipping, "representatives", lambda layers, *_: list(range(len(layers))))
    planner, run = planned(json.loads((tmp_path / "config.json").read_text()), tokens, **settings)
    every = planner.footprint(run)
    assert [s.peak_bytes for s in few.stages] == pytest.approx([s.peak_bytes for s in every.stages], rel=0.05)


@pytest.mark.parametrize("kind", _cases(FINE_TUNED_FAMILIES, ("llama4", "mamba2")))
def test_a_family_that_people_fine_tune_is_planned_with_qlora_on_all_its_linear_layers(kind):
    planner, run = planned(
        config_of(kind), 1024, dtype="bfloat16", card="A100-80GB", checkpointing=True, **METHODS["QLoRA"]
    )
    weights = planner.predictor.fake_model(run).inventory.weights
    assert {weight.kind for weight in weights if weight.is_trained} == {"adapter"}
    assert planner.simulate(run).requested.peak_bytes > planner.predictor.fake_model(run).parameters / 2


@pytest.mark.slow
@pytest.mark.parametrize("structure", ["a loop over tokens", "three kinds of layer", "a router that is a linear layer"])
def test_qlora_really_runs_as_planned_where_a_model_uses_linear_layers_in_its_own_way(structure, tmp_path):
    step = Measure(str(save_tiny(tmp_path, structure)), 32, dtype="float32", device="cpu", **METHODS["QLoRA"])
    measured = result_of(step)
    assert measured.predicted.total_bytes == pytest.approx(measured.total_bytes, rel=0.05)


def test_a_loop_over_tokens_is_traced_in_as_many_operations_at_any_length():
    planner, run = planned(config_of("mamba"), 1024, dtype="bfloat16", card="A100-80GB")
    traces = [planner.predictor.trace_training(replace(run, tokens=tokens)) for tokens in (1024, 65536)]
    short, long = (sum(len(section.changes) for section in trace.sections) for trace in traces)
    assert short == long


def test_the_weights_that_transformers_keeps_in_float32_are_planned_so(tmp_path):
    folder = save_tiny(tmp_path, "attention sinks")
    loaded = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float16)
    planner, run = planned(json.loads((folder / "config.json").read_text()), 64, dtype="float16", device="cpu")
    weights = planner.predictor.fake_model(run).inventory.weights
    expected = {name: parameter.element_size() for name, parameter in loaded.named_parameters()}
    assert {weight.name: weight.item_bytes for weight in weights if weight.kind == "base"} == expected
    assert set(expected.values()) == {2, 4}


def test_the_modules_that_a_4_bit_checkpoint_skips_stay_in_16_bits():
    quantisation = {"load_in_4bit": True, "llm_int8_skip_modules": ["lm_head", "model.layers.2.mlp"]}
    config = {"model_type": "llama", "num_hidden_layers": 4, "quantization_config": quantisation}
    planner, run = planned(config, 64, dtype="bfloat16", card="A100-80GB", lora_rank=4)
    weights = planner.predictor.fake_model(run).inventory.weights
    assert [each.item_bytes for each in weights if "up_proj.base_layer" in each.name] == [0.5, 0.5, 2, 0.5]


@pytest.mark.parametrize(
    ("kind", "packages", "media"),
    [("mamba2", ("mamba-ssm", "causal-conv1d"), ()), ("qwen2_vl", (), ("images",)), ("gpt2", (), ())],
)
def test_a_model_says_which_kernels_and_inputs_its_plan_leaves_out(kind, packages, media):
    planner, run = planned(config_of(kind), 64, dtype="bfloat16", card="A100-80GB")
    assert planner.predictor.fake_model(run).omissions == (packages, media, False)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"model_type": "bart"}, "is an encoder-decoder"),
        ({"model_type": "bert", "num_hidden_layers": 2}, "has 512 positions"),
        ({"model_type": "blip"}, "does not run on text alone"),
        ({"model_type": "llama", "hidden_act": "unheard-of"}, "cannot build a llama model from this config"),
        ({"model_type": "mixtral", "num_hidden_layers": 2, "num_experts_per_tok": 9}, "fails in Mixtral"),
    ],
)
def test_a_refusal_names_the_cause(config, words, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert words in failure_of(Fit(str(tmp_path), 1024, quick=True)).message


@pytest.mark.usefixtures("fresh_traces")
def test_a_failure_in_a_checkpointed_layer_does_not_spoil_the_next_plan():
    broken = {"model_type": "mixtral", "num_hidden_layers": 1, "num_experts_per_tok": 9}
    planner, run = planned(broken, 8, checkpointing=True)
    with pytest.raises(Unsupported) as refusal:
        planner.footprint(run)
    planner, run = planned({"model_type": "llama", "num_hidden_layers": 1}, 8)
    assert planner.footprint(run).step_bytes > 0
    assert "fails in Mixtral" in str(refusal.value)  # The error is still alive during the second plan.
