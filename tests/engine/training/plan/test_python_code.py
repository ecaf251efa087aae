import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from support.jobs import result_of
from support.steps import METHODS
from weighbridge.engine.api.requests import Fit
from weighbridge.engine.training.plan import planning
from weighbridge.engine.training.plan.hardware import card_for
from weighbridge.engine.training.plan.planner import Planner
from weighbridge.engine.training.run import Run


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
