import json
import threading
from dataclasses import replace

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from support.jobs import failure_of, result_of
from support.steps import METHODS, save_small
from support.versions import require_model_type
from weighbridge.engine.api.requests import Fit
from weighbridge.engine.runtime import requirements
from weighbridge.engine.training.predict import skipping
from weighbridge.engine.training.predict.fake_tensors import Fakes
from weighbridge.engine.training.step import optimizers


@pytest.mark.usefixtures("fresh_traces")
def test_fake_tensors_are_used_on_one_thread_that_outlives_the_jobs(small, monkeypatch):
    """A CUDA build of torch 2.11, with no GPU, crashes once the first thread to use them has ended."""
    threads, enter = set(), FakeTensorMode.__enter__

    def note_thread(mode):
        threads.add(threading.current_thread())
        return enter(mode)

    monkeypatch.setattr(FakeTensorMode, "__enter__", note_thread)
    for family in ("qwen3", "gpt2"):
        result_of(Fit(small(family), 64, device="cuda", quick=True))
    assert [thread.is_alive() for thread in threads] == [True]


@pytest.mark.usefixtures("fresh_traces")
def test_a_trace_that_fails_beside_an_old_package_names_that_package(small, monkeypatch):
    def refuse(*_):
        raise RuntimeError("All input tensors need to be on the same GPU")

    monkeypatch.setattr(optimizers, "build", refuse)
    monkeypatch.setattr(requirements, "version_of", {"bitsandbytes": "0.48.0"}.get)
    assert "bitsandbytes is 0.48.0" in failure_of(Fit(small("qwen3"), 64, optimizer="adamw-8bit")).message


@pytest.mark.parametrize("family", ["gemma2", "gpt2"])
@pytest.mark.parametrize("settings", [{}, {"float32_weights": True, "checkpointing": True}, METHODS["QLoRA"]])
def test_a_few_layers_give_what_tracing_them_all_gives(family, settings, tmp_path, monkeypatch):
    config = json.loads((save_small(tmp_path, family, num_hidden_layers=7) / "config.json").read_text())
    plans = []
    for name in ("few", "all"):
        (tmp_path / family / "config.json").write_text(json.dumps(config | {"note": name}))  # So that it is built anew.
        plans.append(
            result_of(Fit(str(tmp_path / family), 300, dtype="bfloat16", device="cuda", quick=True, **settings))
        )
        monkeypatch.setattr(skipping, "representatives", lambda layers, *_: list(range(len(layers))))
    for few, every in ((plans[0].stock, plans[1].stock), (plans[0].tiled, plans[1].tiled)):
        assert [s.peak_bytes for s in few.stages] == pytest.approx([s.peak_bytes for s in every.stages], rel=0.01)


def test_a_gpu_is_traced_with_its_own_attention(small):
    """With dropout the CPU keeps tokens² weights for each head, and a GPU never does."""
    request = Fit(small("gpt2"), 1024, dtype="bfloat16", quick=True)
    on_cpu, on_gpu = (result_of(replace(request, device=each)).stock.activations_bytes for each in ("cpu", "cuda"))
    assert on_gpu < 5 * 4 * 1024**2 * 2 < on_cpu


def test_a_target_in_one_layer_counts_once(small):
    plan = result_of(Fit(small("qwen3"), 64, lora_rank=2, lora_targets=("layers.3.mlp.up_proj",)))
    assert plan.trained_parameters == 2 * (128 + 384)


def test_layers_that_share_keys_and_values(tmp_path):
    require_model_type("gemma4_text")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gemma4_text", "num_kv_shared_layers": 10}))
    plan = result_of(Fit(str(tmp_path), 512, dtype="bfloat16", device="cuda", quick=True))
    assert plan.stock.weights_bytes == pytest.approx(2 * plan.parameters, rel=1e-3)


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


@pytest.mark.parametrize("weights", [None, torch.ones(3)])
def test_a_routers_counts_have_the_real_shape_and_dtype(weights):
    """The router's loss counts the chosen experts with `bincount` in transformers 5.17."""
    fakes, chosen = Fakes(), torch.tensor([0, 2, 2])
    inputs = [each if each is None else fakes.mode.from_tensor(each) for each in (chosen, weights)]
    fake, real = fakes.run(torch.ops.aten.bincount.default, (*inputs, 8), {}, inputs), chosen.bincount(weights, 8)
    assert (fake.shape, fake.dtype) == (real.shape, real.dtype)
