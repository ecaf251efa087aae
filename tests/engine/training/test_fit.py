import json
import threading
from dataclasses import replace
from functools import partial

import pytest
import torch
import transformers
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils.checkpoint import checkpoint

from support.jobs import events_of, failure_of, result_of
from support.steps import LLAMA_70B, METHODS, save_small
from weighbridge.engine.api.events import LengthTraced, Planned
from weighbridge.engine.api.requests import Fit, Measure
from weighbridge.engine.memory import devices
from weighbridge.engine.runtime import requirements
from weighbridge.engine.training import real_step
from weighbridge.engine.training.predict import fake_model, predicting
from weighbridge.engine.training.step import recipe

GIB = 1 << 30


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    return lambda family: str(folder / family if (folder / family).exists() else save_small(folder, family))


@pytest.fixture(scope="module")
def llama_70b(tmp_path_factory):
    transformers.LlamaConfig(**LLAMA_70B).save_pretrained(folder := tmp_path_factory.mktemp("70B"))
    return Fit(str(folder), 8192, dtype="bfloat16", device="cuda", checkpointing=True)


@pytest.fixture
def fresh_traces():
    """For a test that changes how steps run, whose traces must not be shared with another test."""
    predicting._predictor.cache_clear()
    yield
    predicting._predictor.cache_clear()


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("qwen3", {"dtype": "bfloat16", "checkpointing": True}),
        ("qwen3", {"dtype": "bfloat16", **METHODS["QLoRA, prepared"]}),
        ("qwen3", {"dtype": "bfloat16", "float32_weights": True, "checkpointing": True, "optimizer": "adamw-fused"}),
        ("gemma2", {"tokens": 256, "lora_rank": 8, "lora_dropout": 0.1, "optimizer": "adamw-8bit"}),
        ("gpt2", {"batch": 2, "checkpointing": True, "optimizer": "sgd"}),
        ("mixtral", {}),
        ("gemma2", {"tokens": 16}),  # Its peak is where the two gradients of the tied embedding meet.
    ],
)
def test_a_real_step_needs_what_was_predicted(family, settings, tiled, small, device):
    step = Measure(small(family), **{"tokens": 128, "dtype": "float32"} | settings, tiled=tiled, device=device)
    assert_as_predicted(result_of(step))


def assert_as_predicted(measured):
    assert measured.predicted.step_bytes == pytest.approx(measured.step_bytes, rel=0.05)
    assert measured.predicted.total_bytes == pytest.approx(measured.total_bytes, rel=0.05)
    places = [[(stage.phase, stage.layer) for stage in each.stages] for each in (measured, measured.predicted)]
    assert places[0] == places[1]


@pytest.mark.usefixtures("any_product", "fresh_traces")
@pytest.mark.parametrize("family", ["mixtral", "qwen3"])
def test_the_prediction_holds_whichever_library_multiplies_on_this_cpu(family, small):
    """Their peak is in the product for the head's gradient, where oneDNN copies the transposed logits."""
    assert_as_predicted(result_of(Measure(small(family), 128, dtype="float32", tiled=True, device="cpu")))


@pytest.mark.usefixtures("fresh_traces")
def test_the_prediction_holds_when_recomputing_a_layer_runs_its_hooks_again(small, monkeypatch):
    def call(layer, *args, **kwargs):  # As transformers 5.17 checkpoints.
        return checkpoint(partial(torch.nn.Module.__call__, layer, **kwargs), *args, use_reentrant=False)

    monkeypatch.setattr("transformers.models.qwen3.modeling_qwen3.Qwen3DecoderLayer.__call__", call)
    measured = result_of(Measure(small("qwen3"), 512, dtype="float32", lora_rank=8, tiled=False, device="cpu"))
    assert_as_predicted(measured)
    assert [stage.layer for stage in measured.stages if stage.phase == "forward"] == [None, 0, 1, 2, 3, 4]


@pytest.mark.usefixtures("fresh_traces")
def test_fake_tensors_are_used_on_one_thread_that_outlives_the_jobs(small, monkeypatch):
    """A CUDA build of torch 2.11, with no GPU, crashes once the first thread to use them has ended."""
    threads, enter = set(), FakeTensorMode.__enter__

    def note_thread(mode):
        threads.add(threading.current_thread())
        return enter(mode)

    monkeypatch.setattr(FakeTensorMode, "__enter__", note_thread)
    for family in ("qwen3", "gpt2"):
        result_of(Fit(small(family), 64, device="cuda"))
    assert [thread.is_alive() for thread in threads] == [True]


@pytest.mark.usefixtures("fresh_traces")
def test_experts_that_run_in_a_loop_are_predicted_too(small, monkeypatch):
    """transformers runs them so where torch has no grouped product, and their shapes then depend on the routing."""
    monkeypatch.setattr(transformers.PreTrainedModel, "get_correct_experts_implementation", lambda *_: "eager")
    assert_as_predicted(result_of(Measure(small("mixtral"), 512, dtype="float32", tiled=False, device="cpu")))


@pytest.mark.usefixtures("fresh_traces")
def test_a_trace_that_fails_beside_an_old_package_names_that_package(small, monkeypatch):
    def refuse(*_):
        raise RuntimeError("All input tensors need to be on the same GPU")

    monkeypatch.setattr(recipe, "make_optimizer", refuse)
    monkeypatch.setattr(requirements, "version_of", {"bitsandbytes": "0.48.0"}.get)
    assert "bitsandbytes is 0.48.0" in failure_of(Fit(small("qwen3"), 64, optimizer="adamw-8bit")).message


@pytest.mark.parametrize("family", ["gemma2", "gpt2"])
@pytest.mark.parametrize("settings", [{}, {"float32_weights": True, "checkpointing": True}, METHODS["QLoRA"]])
def test_a_few_layers_give_what_tracing_them_all_gives(family, settings, tmp_path, monkeypatch):
    config = json.loads((save_small(tmp_path, family, num_hidden_layers=7) / "config.json").read_text())
    plans = []
    for name in ("few", "all"):
        (tmp_path / family / "config.json").write_text(json.dumps(config | {"note": name}))  # So that it is built anew.
        plans.append(result_of(Fit(str(tmp_path / family), 300, dtype="bfloat16", device="cuda", **settings)))
        monkeypatch.setattr(fake_model, "_leaders", lambda layers, *_: list(range(len(layers))))
    for few, every in ((plans[0].stock, plans[1].stock), (plans[0].tiled, plans[1].tiled)):
        assert [s.peak_bytes for s in few.stages] == pytest.approx([s.peak_bytes for s in every.stages], rel=0.01)


def test_a_70b_model_is_planned_from_its_config_for_a_gpu_that_is_not_here(llama_70b):
    plan = result_of(llama_70b)
    count, stock = 70_553_706_496, plan.stock  # As published for Llama 3 70B.
    assert (plan.parameters, plan.trained_parameters, plan.device) == (count, count, "cuda")
    # Weights, gradients, two moments, and the square roots that torch takes of one of them all at once.
    expected = (2 * count, 2 * count, 6 * count)
    assert (stock.weights_bytes, stock.gradients_bytes, stock.optimizer_bytes) == pytest.approx(expected, rel=1e-4)
    sharded = result_of(replace(llama_70b, gpus=8, sharding="fsdp")).stock
    assert sharded.weights_bytes == pytest.approx(2 * count / 8, rel=1e-4)
    assert (
        result_of(replace(llama_70b, gpus=8)).stock.allowances["sharding"] > 2 * count > sharded.allowances["sharding"]
    )


def test_the_logits_are_the_stock_peak_and_the_longest_length_is_the_last_that_fits(llama_70b):
    request = replace(llama_70b, **METHODS["QLoRA"], budget_bytes=80 * GIB)
    plan = result_of(request)
    assert plan.stock.logits_bytes == pytest.approx(3 * 4 * 8192 * 128256, rel=0.01)  # Three copies in float32.
    assert plan.tiled.longest_tokens > plan.stock.longest_tokens > 8192
    for tokens, fits in ((plan.tiled.longest_tokens, True), (round(1.02 * plan.tiled.longest_tokens), False)):
        needed_bytes = result_of(replace(request, tokens=tokens, budget_bytes=None)).tiled.needed_bytes
        assert (needed_bytes <= 80 * GIB) is fits


def test_a_gpu_is_traced_with_its_own_attention(small):
    """With dropout the CPU keeps tokens² weights for each head, and a GPU never does."""
    request = Fit(small("gpt2"), 1024, dtype="bfloat16")
    on_cpu, on_gpu = (result_of(replace(request, device=each)).stock.activations_bytes for each in ("cpu", "cuda"))
    assert on_gpu < 5 * 4 * 1024**2 * 2 < on_cpu


@pytest.mark.slow
def test_each_smaller_budget_takes_the_next_least_recomputation_and_its_python_runs(small):
    request = Fit(small("qwen3"), 2048, batch=2, dtype="float32", lora_rank=8, device="cpu", budget_bytes=GIB)
    seen = []
    while advice := result_of(request).advice:
        seen.append((advice.tiled, advice.checkpointing, advice.batch))
        request, last = replace(request, budget_bytes=advice.needed_bytes - 1), advice
    assert list(dict.fromkeys(seen)) == [(False, False, 2), (True, False, 2), (True, True, 2), (True, True, 1)]
    assert [each.code for each in result_of(request).findings] == ["does-not-fit"]
    exec(last.python, pasted := {})
    assert pasted["model"].is_gradient_checkpointing and pasted["arguments"].gradient_accumulation_steps == 2


@pytest.mark.parametrize(
    "settings",
    [
        {"dtype": "bfloat16", "float32_weights": True, "optimizer": "adamw-fused"},
        {"dtype": "float16", "autocast": True, "lora_rank": 4, "lora_targets": ("q_proj",), "lora_dropout": 0.1},
        {"dtype": "bfloat16", "optimizer": "adamw-8bit", **METHODS["QLoRA, prepared"]},
        {"dtype": "bfloat16", "autocast": True, "optimizer": "sgd", "device": "cuda", "gpus": 2, "sharding": "fsdp"},
    ],
    ids=["full", "LoRA", "QLoRA", "FSDP"],
)
def test_the_python_to_paste_sets_up_the_planned_run(settings, small, monkeypatch):
    request = Fit(small("qwen3"), 1024, **{"device": "cpu", "checkpointing": True} | settings)
    advice = result_of(replace(request, budget_bytes=result_of(request).tiled.needed_bytes)).advice
    if request.device == "cuda":
        monkeypatch.setattr("transformers.training_args.is_torch_bf16_gpu_available", lambda: True)
    exec(advice.python, pasted := {})
    model, arguments = pasted["model"].train(), pasted["arguments"]
    assert "model.gradient_checkpointing_enable()" in advice.python  # The only name that transformers 5.0 has.
    assert model.is_gradient_checkpointing and "patch(model)" in advice.python
    assert (arguments.bf16, arguments.fp16) == (request.dtype == "bfloat16", request.dtype == "float16")
    assert bool(arguments.fsdp) == (request.gpus > 1)
    ids = torch.arange(16, device=model.device)[None]
    with torch.autocast(model.device.type, getattr(torch, request.dtype)):
        model(input_ids=ids, labels=ids, use_cache=False).loss.backward()
    trained = [parameter for parameter in model.parameters() if parameter.grad is not None]
    assert sum(parameter.numel() for parameter in trained) == result_of(request).trained_parameters


def test_the_plan_comes_before_its_curve(small):
    events = [
        e
        for e in events_of(Fit(small("qwen3"), 300, device="cuda", curve=True))
        if isinstance(e, Planned | LengthTraced)
    ]
    assert isinstance(events[0], Planned)
    assert sorted({event.tokens for event in events[1:]}) == [32, 64, 128, 256, 384, 512]


def test_a_step_that_will_not_fit_waits_to_be_insisted_on_and_running_out_is_a_result(small, monkeypatch):
    def run_out(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(devices, "free_bytes", lambda _: 1 << 20)
    monkeypatch.setattr(real_step, "weigh", run_out)
    step = Measure(small("qwen3"), 128, device="cpu")
    assert [result_of(replace(step, insist=each)).outcome for each in (False, True)] == ["skipped", "out-of-memory"]


@pytest.mark.parametrize(
    ("config", "options", "words"),
    [
        ({"model_type": "no-such", "auto_map": {"AutoConfig": "evil.Config"}}, {}, "does not know the model type"),
        ({"model_type": "t5"}, {}, "not a causal language model"),
        ({"model_type": "llama", "num_hidden_layers": 10**6}, {}, "past the limit"),
        ({"model_type": "llama", "hidden_size": "wide"}, {}, "refuses the config"),
        ({"model_type": "llama"}, {"four_bit": True}, "no LoRA rank"),
        ({"model_type": "llama"}, {"lora_rank": 4, "lora_targets": ("qproj",)}, "PEFT refuses the targets qproj"),
    ],
)
def test_what_cannot_be_planned_is_refused_by_name(config, options, words, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert words in failure_of(Fit(str(tmp_path), 128, **options)).message


def test_a_target_in_one_layer_counts_once(small):
    plan = result_of(Fit(small("qwen3"), 64, lora_rank=2, lora_targets=("layers.3.mlp.up_proj",)))
    assert plan.trained_parameters == 2 * (128 + 384)


@pytest.mark.skipif("gemma4_text" not in transformers.CONFIG_MAPPING, reason="needs a transformers that has Gemma 4")
def test_layers_that_share_keys_and_values(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gemma4_text", "num_kv_shared_layers": 10}))
    plan = result_of(Fit(str(tmp_path), 512, dtype="bfloat16", device="cuda"))
    assert plan.stock.weights_bytes == pytest.approx(2 * plan.parameters, rel=1e-3)


def test_what_a_plan_would_otherwise_hide_is_said(small):
    assert [each.code for each in result_of(Fit(small("mixtral"), 64, **METHODS["QLoRA"])).findings] == [
        "hardly-packed"
    ]
    assert "1,024 positions" in failure_of(Measure(small("gpt2"), 2048)).message
