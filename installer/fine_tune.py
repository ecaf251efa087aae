"""A real, short LoRA fine-tune with Trainer, for `flow.py`. Usage: fine_tune.py MODEL TEXT OUTPUT_FOLDER."""

import sys
from pathlib import Path

from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, set_seed

TOKENS = 64

base, text, output = sys.argv[1:]
set_seed(0)
tokenizer = AutoTokenizer.from_pretrained(base)
rows = tokenizer(Path(text).read_text(encoding="utf-8"), return_tensors="pt").input_ids[0].split(TOKENS)[:-1]
lora = LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM")
model = get_peft_model(AutoModelForCausalLM.from_pretrained(base, dtype="float32"), lora)
arguments = TrainingArguments(
    output, max_steps=12, save_steps=4, per_device_train_batch_size=2, learning_rate=1e-3, report_to=[], use_cpu=True
)
examples = [{"input_ids": row, "labels": row} for row in rows]
Trainer(model, arguments, train_dataset=examples, processing_class=tokenizer).train()
