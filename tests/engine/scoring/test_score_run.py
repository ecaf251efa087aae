"""Comparing a training run's checkpoints. The reference is PEFT on a freshly loaded base, with transformers' loss."""

import gc
import math
import shutil

import pytest
import torch
from peft import PeftModel
from transformers import AutoTokenizer, PreTrainedModel

from support.adapters import WEIGHTS, load_model
from support.jobs import events_of, failure_of, result_of
from support.models import with_tokenizer
from weighbridge.engine import jobs
from weighbridge.engine.api.events import RunScored
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import Score, ScoreRun
from weighbridge.engine.api.results.scoring import CheckpointScores, ModelScores, RunScores
from weighbridge.engine.jobs.workspace import Workspace
from weighbridge.engine.scoring import loading
from weighbridge.engine.scoring.run_verdict import judge_run

TEXT = "A weighbridge weighs a loaded lorry.\n"


@pytest.fixture(scope="module")
def base(factory):
    return with_tokenizer(factory.base("qwen2", vocab_size=260, tie_word_embeddings=True))


@pytest.fixture
def run(factory, base, tmp_path):
    """Return a function that saves checkpoint-1, checkpoint-2 and so on with these LoRA settings."""

    def save(*settings):
        adapters = (
            factory.adapter(base=base, **{"target_modules": ["v_proj", "down_proj"]} | each) for each in settings
        )
        return [each.copy(tmp_path / "run" / f"checkpoint-{step}") for step, each in enumerate(adapters, 1)]

    return save


@pytest.fixture
def comparing(base, tmp_path):
    (tmp_path / "a.txt").write_text(TEXT)
    return ScoreRun(str(base), str(tmp_path / "a.txt"), str(tmp_path / "run"), device="cpu", encoding="utf-8")


@pytest.fixture
def loads(monkeypatch):
    """A list that grows each time the engine loads the base model."""
    calls, load = [], loading.load_model
    monkeypatch.setattr(loading, "load_model", lambda *arguments: calls.append(arguments) or load(*arguments))
    return calls


def fresh_loss(base, adapter=None, tokens=None):
    model, ids = load_model(base), AutoTokenizer.from_pretrained(base)(TEXT, return_tensors="pt").input_ids
    model.resize_token_embeddings(tokens)
    model = PeftModel.from_pretrained(model, adapter.path).eval() if adapter else model
    return pytest.approx(model(input_ids=ids, labels=ids).loss.item(), rel=1e-5)


@pytest.mark.filterwarnings("ignore")
def test_no_checkpoint_leaves_a_trace_in_the_next_ones_score(base, run, comparing):
    settings = [
        {"modules_to_save": ["lm_head", "input_layernorm"], "bias": "all"},
        {"tokens": 264, "target_modules": ["embed_tokens"]},
        {"init_lora_weights": "pissa"},
        {"init_lora_weights": "olora"},
        {"target_modules": ["embed_tokens"]},
        {"lora_dropout": 0.5},
    ]
    adapters = run(*settings)
    adapters[4].change("base_layer", lambda embedding: embedding * 2)  # PEFT copies this into the base's own matrix.
    scores = result_of(comparing)
    expected = [fresh_loss(base, adapter, each.get("tokens")) for adapter, each in zip(adapters, settings, strict=True)]
    assert (scores.base.nll, [each.nll for each in scores.checkpoints]) == (fresh_loss(base), expected)


@pytest.mark.filterwarnings("ignore")
def test_the_base_is_loaded_once_and_is_the_only_model_between_checkpoints(run, comparing, loads):
    def live_models():
        return sum(isinstance(each, PreTrainedModel) for each in gc.get_objects())

    run({}, {"modules_to_save": ["lm_head"], "bias": "all"}, {"use_dora": True})
    gc.collect()
    before, seen = live_models(), []
    for event in jobs.run(comparing, Workspace()):
        if isinstance(event, RunScored):
            seen.append((len(event.scores.checkpoints), live_models() - before))
    assert seen == [(0, 2), (1, 2), (2, 2)]  # A causal language model, and the decoder inside it.
    assert (len(loads), live_models()) == (1, before)


def test_damaged_checkpoints_are_marked_and_skipped(base, run, comparing):
    nan, cut, healthy, overflowing, misconfigured = run({}, {}, {}, {}, {})
    nan.change("lora_B", lambda tensor: tensor * math.nan)
    (cut.path / WEIGHTS).write_bytes((cut.path / WEIGHTS).read_bytes()[:-100])
    overflowing.change("lora", lambda tensor: tensor * 1e25)
    misconfigured.configure(peft_type="UNKNOWN")
    (misconfigured.path / "tokenizer.json").write_text("{")
    shutil.copytree(healthy.path, comparing.adapter, dirs_exist_ok=True)
    scores = result_of(comparing)
    assert [(each.step, each.nll, each.skipped and each.skipped.code) for each in scores.checkpoints] == [
        (1, None, "nan-values"),
        (2, None, "file-truncated"),
        (3, fresh_loss(base, healthy), None),
        (4, None, "output-not-finite"),
        (5, None, "bad-request"),
        (None, fresh_loss(base, healthy), None),
    ]
    assert [(each.severity, each.code) for each in scores.findings] == [("warning", "checkpoints-unsound")] * 4


def test_weights_beside_an_adapter_are_not_left_out_in_silence(run, comparing):
    (adapter,) = run({})
    torch.save({"base_model.model.model.norm.weight": torch.ones(32)}, adapter.path / "non_lora_trainables.bin")
    for request in (comparing, Score(**vars(comparing) | {"adapter": str(adapter.path)})):
        (finding,) = events_of(request)[-1].result.findings
        assert (finding.severity, finding.code) == ("warning", "weights-beside-adapter")


def test_a_single_adapter_and_a_run_are_not_taken_for_each_other(run, comparing):
    (adapter,) = run({})
    assert failure_of(Score(**vars(comparing))).code == "training-run"
    assert "no checkpoint-N folder" in failure_of(ScoreRun(**vars(comparing) | {"adapter": str(adapter.path)})).message


@pytest.mark.parametrize(
    ("losses", "best", "words", "is_error"),
    [
        (
            [1.5, 1, 1, None],
            2,
            "The best is checkpoint-2, with a loss of 1.0000 against the base model's 2.0000.",
            False,
        ),
        ([1.5, 1, 1.7, 1.2], 2, "; later ones got worse, up to 1.7000.", False),
        ([1.5, 1], 2, "The best so far (2 of 4) is checkpoint-2", False),
        (
            [3, 2.5, 4, 5],
            None,
            "No checkpoint beats the base model, whose loss is 2.0000; the closest is checkpoint-2",
            False,
        ),
        ([2, 2, 2, 2], None, "No checkpoint has any effect", True),
        ([None] * 4, None, "No checkpoint could be scored.", True),
    ],
)
def test_the_verdict_names_the_best_checkpoint_and_what_followed(losses, best, words, is_error):
    damage = Finding("error", "nan-values", None, "NaN.", "")
    checkpoints = tuple(
        CheckpointScores(f"checkpoint-{step}", step, str(step), loss, loss, 1, None if loss else damage)
        for step, loss in enumerate(losses, 1)
    )
    scores = judge_run(RunScores("base", "run", "a.txt", 9, ModelScores(2, 2, 7.4, ""), 4, checkpoints), {})
    assert words in scores.verdict and (scores.best and scores.best.step) == best
    assert any(each.severity == "error" for each in scores.findings) == is_error
