"""Under the common trainers, a patched model ends with the same weights as an unpatched one."""

import pytest
import torch

from support.models import VOCABULARY, lm_batch, tiny_lm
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


def test_sft_trainer_trains_as_before_and_says_why_the_loss_is_its_own(tmp_path, kernel_log):
    pytest.importorskip("trl")
    from datasets import Dataset
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast
    from trl import SFTConfig, SFTTrainer

    words = Tokenizer(models.WordLevel({str(index): index for index in range(VOCABULARY)}, "0"))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="0", bos_token="1", eos_token="2")

    def sft(model):
        config = SFTConfig(**settings(tmp_path, gradient_accumulation_steps=2))
        trainer = SFTTrainer(model, config, train_dataset=Dataset.from_list(rows()), processing_class=tokenizer)
        return trainer.train().training_loss, model.state_dict()

    assert_same(sft(patch(tiny_lm(), mlp_chunk_tokens=5)), sft(tiny_lm()))
    assert "MLP tiling is on" in kernel_log()
    assert "as TRL's SFTTrainer does" in kernel_log() or "logits were needed" in kernel_log()
