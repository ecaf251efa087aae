import json
import os
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from accelerate.state import AcceleratorState
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.integrations import sdpa_attention

from support.jobs import result_of
from support.models import with_tokenizer
from support.steps import METHODS, planned, save_small
from weighbridge.engine.api.requests import Fit
from weighbridge.engine.memory.peaks import track_peak
from weighbridge.engine.training.plan import planning
from weighbridge.engine.training.plan.hardware import card_for
from weighbridge.engine.training.plan.planner import Planner
from weighbridge.engine.training.plan.python_code import python
from weighbridge.engine.training.run import Run
from weighbridge.engine.training.step.recipe import quantisation_tensors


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
    request = Fit(small("qwen3"), 1024, quick=True, **{"device": "cpu", "checkpointing": True} | settings)
    config = json.loads(Path(request.path, "config.json").read_text())
    run = Run.of(replace(request, budget_bytes=result_of(request).tiled.needed_bytes), config, card_for(request))
    advice = planning.advice(Planner(config), run, request.path)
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


TOKENS = 256


@pytest.fixture(scope="module")
def model_folder(tmp_path_factory):
    return with_tokenizer(save_small(tmp_path_factory.mktemp("pasted"), "llama", num_hidden_layers=3), pad_token="</s>")


@pytest.fixture
def paste(model_folder, monkeypatch, tmp_path):
    """Return a function that plans a run and executes its Python. Whatever the code changes globally is undone."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(sdpa_attention, "use_gqa_in_sdpa", sdpa_attention.use_gqa_in_sdpa)

    def run_the_code(tiled=False, **settings):
        planner, run = planned(json.loads((model_folder / "config.json").read_text()), TOKENS, device="cpu", **settings)
        run = replace(run, tiled=tiled, chunk_tokens=64 if tiled else None)
        footprint, code = planner.footprint(run), python(run, str(model_folder), planner.predictor.fake_model(run))
        datasets = {"train_dataset": _dataset(run, 2 * run.batch * run.accumulation)}
        datasets["eval_dataset"] = _dataset(run, run.eval_batch or 1)
        exec(code.replace("# trainer = ", "trainer = "), datasets)
        return footprint, datasets

    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
        yield run_the_code
    AcceleratorState._reset_state(reset_partial_state=True)


def _dataset(run, examples):
    """TRL gets examples that are too long, so that the pasted max_length has to cut them."""
    if not run.is_trl:
        return [{"input_ids": list(range(TOKENS)), "labels": list(range(TOKENS))}] * examples
    from datasets import Dataset

    if run.trainer == "dpo":
        return Dataset.from_list([{"prompt": "?", "chosen": "a" * 2 * TOKENS, "rejected": "b" * 2 * TOKENS}] * examples)
    return Dataset.from_list([{"text": "a" * 2 * TOKENS}] * examples)


def _weights_bytes(*models):
    tensors = [tensor for model in filter(None, models) for tensor in (*model.parameters(), *model.buffers())]
    return sum(each.nbytes for tensor in tensors for each in (tensor, *quantisation_tensors(tensor)))


def slow(**settings):
    return pytest.param(settings, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "settings",
    [
        {"trainer": "transformers", "batch": 2, "accumulation": 2, "checkpointing": True, "tiled": True},
        slow(trainer="transformers", lora_rank=8, attention="eager", eval_batch=6, optimizer="adamw-fused"),
        slow(trainer="transformers", dtype="bfloat16", float32_weights=True, attention="math"),
        slow(trainer="sft", batch=2, lora_rank=8, lora_dropout=0.1, attention="efficient"),
        slow(trainer="sft", dtype="bfloat16", autocast=True, checkpointing=True, lora_rank=8, four_bit=True),
        slow(trainer="dpo", dtype="bfloat16", optimizer="sgd"),
        slow(trainer="dpo", lora_rank=8, checkpointing=True),
    ],
    ids=["tiled", "evaluation", "mixed", "SFT", "SFT, QLoRA", "DPO", "DPO, LoRA"],
)
def test_a_real_trainer_with_the_pasted_settings_has_the_planned_peak(settings, paste):
    if settings["trainer"] != "transformers":
        pytest.importorskip("trl")
    footprint, pasted = paste(**settings)
    trainer = pasted["trainer"]
    trainer.args.num_train_epochs, trainer.args.save_strategy = 1, "no"
    weights_bytes = _weights_bytes(trainer.model, pasted.get("reference"))
    with track_peak(torch.device("cpu")) as reading:
        trainer.train()
    planned_bytes = max(footprint.total_bytes, footprint.evaluation_bytes or 0)
    assert planned_bytes == pytest.approx(weights_bytes + reading.peak_bytes, rel=0.05)


def test_the_allocator_is_set_up_before_torch_is_imported(model_folder):
    config = json.loads((model_folder / "config.json").read_text())
    planner, run = planned(config, TOKENS, card="4090", expandable_segments=True, attention="flash")
    code = python(run, "model", planner.predictor.fake_model(run))
    assert code.index('os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"') < code.index("from ")
    assert 'attn_implementation="flash_attention_2"' in code


def test_the_python_leaves_out_the_layers_that_cannot_be_adapted_or_quantised(small):
    request = Fit(small("mamba"), 16, dtype="bfloat16", device="cpu", budget_bytes=1 << 40, **METHODS["QLoRA"])
    config = json.loads(Path(request.path, "config.json").read_text())
    exec(planning.advice(Planner(config), Run.of(request, config), request.path).python, pasted := {})
    ids = torch.arange(4)[None]
    assert pasted["model"].train()(input_ids=ids, labels=ids).loss.isfinite()
