"""Runs of Trainer and TRL: `trainers.py NAME...`. Each is recorded in a folder of its own name."""

import json
import sys
from pathlib import Path

from weighbridge.engine.recording import record

record(sys.argv[1])  # Before the libraries are imported, as under `weighbridge record`.

import torch  # noqa: E402
import transformers  # noqa: E402

from support.models import as_peft, lm_batch, padded, tiny_lm, with_tokenizer  # noqa: E402
from weighbridge.engine.kernels import patch  # noqa: E402

SECRET = "the quick zebra confided"
COMMON = {"max_steps": 4, "logging_steps": 1, "use_cpu": True, "report_to": [], "disable_tqdm": True, "bf16": False}
COMMON |= {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "save_steps": 2}
COMMON["optim"] = "adamw_torch_fused"  # The default depends on the version of torch.


def logged(trainer, **options):
    trainer.train(**options)
    rows = [row for row in trainer.state.log_history if "loss" in row]
    return {key: [row[key] for row in rows] for key in ("step", "loss", "grad_norm")}


def trainer(model, folder, **settings):
    batches = [padded(lm_batch(seed=seed)) for seed in range(8)]
    rows = [{key: value[row] for key, value in batch.items()} for batch in batches for row in (0, 1)]
    arguments = transformers.TrainingArguments(folder, **COMMON | settings)
    return transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:3])


def with_trl(kind, rows):
    import datasets
    import trl

    tiny_lm(vocab_size=260).save_pretrained("base")
    with_tokenizer("base", pad_token="</s>")
    arguments = getattr(trl, f"{kind}Config")(f"out-{kind}", **COMMON)
    return logged(
        getattr(trl, f"{kind}Trainer")("base", args=arguments, train_dataset=datasets.Dataset.from_list(rows))
    )


def bare_autocast():
    model = tiny_lm()
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(**lm_batch()).loss
    loss.backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    model.save_pretrained(Path("saved"))


SCENARIOS = {
    "full": lambda: logged(
        trainer(tiny_lm(), "out", eval_strategy="steps", eval_steps=2, per_device_eval_batch_size=3)
    ),
    "resumed": lambda: logged(trainer(tiny_lm(), "out"), resume_from_checkpoint="out/checkpoint-2"),
    "lora": lambda: logged(
        trainer(patch(as_peft(tiny_lm(), target_modules=["q_proj"])), "out-lora", gradient_checkpointing=True)
    ),
    "autocast": bare_autocast,
    "sft": lambda: with_trl("SFT", [{"text": SECRET + "!" * count} for count in range(16)]),
    "dpo": lambda: with_trl("DPO", [{"prompt": SECRET, "chosen": " yes" * n, "rejected": " no"} for n in range(1, 17)]),
}

results = {}
for name in sys.argv[1:]:
    record(name)
    results[name] = SCENARIOS[name]()
print(json.dumps(results))
