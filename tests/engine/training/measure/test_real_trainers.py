import logging
import os
import sys
from concurrent.futures import CancelledError
from pathlib import Path

import pytest
import torch
import transformers

from support.jobs import failure_of, result_of
from support.steps import METHODS, assert_as_predicted, save_small
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.requests import Measure
from weighbridge.engine.training.measure import real_step
from weighbridge.engine.training.run import Run

MIXED = {"dtype": "bfloat16", "autocast": True}
LORA, QLORA = METHODS["LoRA"], METHODS["QLoRA"]


def slow(*values, **options):
    return pytest.param(*values, **options, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("trainer", "family", "sizes", "settings"),
    [
        ("transformers", "qwen3", {}, {"optimizer": "adamw-8bit", "padded": True, "batch": 2}),
        ("sft", "qwen3", {}, MIXED | QLORA | {"tiled": True, "checkpointing": True}),
        ("dpo", "qwen3", {}, {"tiled": True}),
        slow("transformers", "gpt2", {}, MIXED | {"keep_outputs": True, "optimizer": "paged-lion-8bit"}),
        slow("sft", "gemma2", {"vocab_size": 40_000}, {"dtype": "bfloat16", "float32_weights": True}),
        slow("sft", "mixtral", {"vocab_size": 100, "num_local_experts": 64, "intermediate_size": 8}, {"tokens": 256}),
        slow("dpo", "qwen3", {"vocab_size": 100}, MIXED | QLORA | {"lora_rank": 64, "checkpointing": True}),
        slow("dpo", "qwen3", {"vocab_size": 100}, LORA | {"lora_dropout": 0.1, "padded": True}),
        slow("dpo", "qwen3", {"vocab_size": 100, "intermediate_size": 2048}, {"tiled": True, "checkpointing": True}),
    ],
)
def test_a_real_trainer_needs_what_was_predicted(trainer, family, sizes, settings, device, tmp_path):
    if trainer != "transformers":
        pytest.importorskip("trl")
    path = save_small(tmp_path, family, num_hidden_layers=3, **sizes)
    usual = {"tokens": 100, "dtype": "float32", "accumulation": 2, "eval_batch": 2}
    assert_as_predicted(result_of(Measure(str(path), trainer=trainer, device=device, **usual | settings)))


@pytest.mark.parametrize("trainer", ["transformers", "dpo"])
def test_a_cancelled_trainer_has_printed_sent_and_left_nothing(trainer, small, tmp_path, monkeypatch, capsys, caplog):
    from accelerate.state import AcceleratorState, GradientState, PartialState
    from bitsandbytes.optim import GlobalOptimManager

    if trainer != "transformers":
        pytest.importorskip("trl")

    def cancel_in_evaluation(step, _stage):
        if step == 2:
            raise CancelledError

    def process_state():
        levels = transformers.logging.get_verbosity(), logging.root.manager.disable
        return levels, {name: value for name, value in os.environ.items() if "ACCELERATE" in name or "RANK" in name}

    folder = Path(small("qwen3"))
    config = transformers.AutoConfig.from_pretrained(folder).to_dict()
    run = Run.of(Measure("", 8, trainer=trainer, optimizer="adamw-8bit", eval_batch=1), config)
    model, reports = real_step.prepare(folder, config, run, torch.device("cpu")), []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.delenv("CI", raising=False)  # TRL would send nothing there anyway.
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.utils._telemetry._start_telemetry_thread", lambda: reports.append("sent"))
    before = process_state()
    capsys.readouterr()
    caplog.clear()
    with pytest.raises(CancelledError):
        real_step.measure_step(model, run, cancel_in_evaluation)
    assert (*capsys.readouterr(), caplog.text, reports) == ("", "", "", [])
    assert (list(tmp_path.iterdir()), process_state()) == ([], before)
    assert not any(each._shared_state for each in (AcceleratorState, GradientState, PartialState))
    assert not GlobalOptimManager.get_instance().module_weight_config_triple


def test_without_trl_the_error_says_how_to_install_it(small, monkeypatch):
    monkeypatch.setitem(sys.modules, "trl", None)
    finding = failure_of(Measure(small("qwen3"), 8, trainer="sft", device="cpu"))
    assert finding.code == Code.MISSING_PACKAGE
    assert finding.remedy.endswith("pip install trl")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"trainer": "transformers", "dtype": "float16", "float32_weights": True}, "no float16 autocast on a CPU"),
        ({"trainer": "dpo", "lora_rank": 4, "lora_targets": ("q_proj", "lm_head")}, "refuse a LoRA adapter"),
    ],
)
def test_a_run_that_the_trainer_cannot_make_is_refused(settings, words, small):
    assert words in failure_of(Measure(small("qwen3"), 8, device="cpu", **settings)).message
