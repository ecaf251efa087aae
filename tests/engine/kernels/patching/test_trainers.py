"""Under the common trainers, a patched model ends with the same weights as an unpatched one."""

import pytest
import torch

from support.models import VOCABULARY, as_peft, lm_batch, tiny_lm
from weighbridge.engine.kernels import patch

pytestmark = pytest.mark.usefixtures("fast_garbage_collection")


def rows():
    """Return training rows with different numbers of labels, so that a wrong mean under gradient accumulation shows.

    No row has a first label: nothing predicts it, but the Trainer of transformers 5.0 counts it in its mean.
    """
    ids = torch.cat([lm_batch(seed=seed)["input_ids"] for seed in range(4)]).tolist()
    return [{"input_ids": row, "labels": [-100] * index + row[index:]} for index, row in enumerate(ids, 1)]


def settings(tmp_path, **more):
    quiet = {"report_to": [], "save_strategy": "no", "disable_tqdm": True, "use_cpu": True, "bf16": False}
    return (
        {"output_dir": tmp_path, "optim": "sgd", "learning_rate": 0.5, "max_steps": 2, "per_device_train_batch_size": 2}
        | quiet
        | more
    )


def trained(model, tmp_path, compute_metrics=None, **more):
    from transformers import Trainer, TrainingArguments

    arguments = TrainingArguments(**settings(tmp_path, **more))
    trainer = Trainer(model, arguments, train_dataset=rows(), eval_dataset=rows(), compute_metrics=compute_metrics)
    loss, metrics = trainer.train().training_loss, trainer.evaluate()
    return loss, metrics["eval_loss"], metrics.get("eval_mean_logit", 0.0), model.state_dict()


def assert_same(ours, expected):
    torch.testing.assert_close(ours, expected, rtol=1e-5, atol=1e-5)


def test_gradient_accumulation_and_metrics_give_the_same_results(tmp_path, kernel_log):
    options = {"gradient_accumulation_steps": 2, "compute_metrics": lambda p: {"mean_logit": p.predictions.mean()}}
    assert_same(
        trained(patch(tiny_lm(), mlp_chunk_tokens=5), tmp_path, **options), trained(tiny_lm(), tmp_path, **options)
    )
    assert "The loss is fused" in kernel_log() and "were needed" not in kernel_log()


def test_mixed_precision_keeps_the_loss_fused(tmp_path, kernel_log):
    loss, *_ = trained(patch(tiny_lm()), tmp_path, bf16=True)
    assert loss == pytest.approx(trained(tiny_lm(), tmp_path, bf16=True)[0], rel=torch.finfo(torch.bfloat16).eps)
    assert "The loss is fused" in kernel_log() and "were needed" not in kernel_log()


def test_label_smoothing_factor_trains_as_before_and_says_how_to_fuse_it(tmp_path, kernel_log):
    expected = trained(tiny_lm(), tmp_path, label_smoothing_factor=0.1)
    assert_same(trained(patch(tiny_lm()), tmp_path, label_smoothing_factor=0.1), expected)
    assert "patch(model, label_smoothing=" in kernel_log() and "The loss is fused" not in kernel_log()
    assert_same(trained(patch(tiny_lm(), label_smoothing=0.1), tmp_path), expected)
    assert "The loss is fused" in kernel_log()


def count_logits(monkeypatch):
    """Return a list that gains an entry whenever a linear layer computes logits."""
    calls, linear = [], torch.nn.functional.linear

    def counting(x, weight, bias=None):
        calls.extend([x.shape] * (len(weight) == VOCABULARY))
        return linear(x, weight, bias)

    monkeypatch.setattr(torch.nn.functional, "linear", counting)
    return calls


@pytest.mark.parametrize("bf16", [False, True])
def test_an_evaluation_for_the_loss_alone_makes_no_logits_and_predict_does(bf16, tmp_path, monkeypatch):
    from transformers import Trainer, TrainingArguments

    arguments = TrainingArguments(**settings(tmp_path, bf16=bf16))
    expected = Trainer(as_peft(tiny_lm()), arguments).predict(rows())
    trainer, calls = Trainer(patch(as_peft(tiny_lm())), arguments), count_logits(monkeypatch)
    tolerance = torch.finfo(torch.bfloat16).eps if bf16 else 1e-5
    assert trainer.evaluate(rows())["eval_loss"] == pytest.approx(expected.metrics["test_loss"], rel=tolerance)
    assert not calls
    assert trainer.predict(rows()).predictions == pytest.approx(expected.predictions, rel=tolerance, abs=tolerance)


def test_a_loop_can_skip_the_logits_of_an_evaluation(monkeypatch):
    with torch.no_grad():
        expected, calls = tiny_lm().eval()(**lm_batch()).loss, count_logits(monkeypatch)
        torch.testing.assert_close(patch(tiny_lm()).eval()(**lm_batch(), skip_logits=True).loss, expected)
    assert not calls


def tokenizer():
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({str(index): index for index in range(VOCABULARY)}, "0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=words, pad_token="0", bos_token="1", eos_token="2")


@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
def test_sft_trainer_trains_as_before_and_says_why_the_loss_is_its_own(family, tmp_path, kernel_log):
    trl = pytest.importorskip("trl")
    from datasets import Dataset

    def sft(model):
        config = trl.SFTConfig(**settings(tmp_path, gradient_accumulation_steps=2))
        trainer = trl.SFTTrainer(model, config, train_dataset=Dataset.from_list(rows()), processing_class=tokenizer())
        return trainer.train().training_loss, model.state_dict()

    assert_same(sft(patch(tiny_lm(family), mlp_chunk_tokens=5, offload=True)), sft(tiny_lm(family)))
    assert "Weighbridge tiled 2" in kernel_log() and "wait in the host's memory" in kernel_log()
    assert "as TRL's SFTTrainer" in kernel_log() or "logits were needed" in kernel_log()


def test_dpo_trainer_trains_as_before_and_makes_no_logits(tmp_path, monkeypatch, kernel_log):
    trl = pytest.importorskip("trl", "1.20")
    from datasets import Dataset

    texts = [
        [" ".join(map(str, ids)) + " " for ids in (each[:4], each[4:], each[9:])]
        for each in lm_batch()["input_ids"].tolist()
    ]
    pairs = Dataset.from_list([dict(zip(("prompt", "chosen", "rejected"), each, strict=True)) for each in texts])

    def dpo(model):
        config = trl.DPOConfig(**settings(tmp_path))
        trainer = trl.DPOTrainer(model, args=config, train_dataset=pairs, processing_class=tokenizer())
        return trainer.train().training_loss, model.state_dict()

    expected, calls = dpo(as_peft(tiny_lm())), count_logits(monkeypatch)
    assert_same(dpo(patch(as_peft(tiny_lm()), mlp_chunk_tokens=5, offload=True)), expected)
    assert "8 LoRA projections, 2 MLPs, 2 attention layers, 5 norms" in kernel_log() and not calls
