"""Fine-tune the sample model until one long example exhausts its memory. Usage: sample_training.py MODEL."""

import random
import resource
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

LIMIT_BYTES = 5 << 29
LONG_TOKENS = 4096

folder = Path(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-4)
text = torch.tensor(AutoTokenizer.from_pretrained(folder)((folder / "sample.txt").read_text() * 40).input_ids)
chance = random.Random(0)
lengths = [chance.randrange(48, 160) for _ in range(100)]
lengths[72] = LONG_TOKENS


def batch_of(rows: int, tokens: int) -> torch.Tensor:
    starts = [chance.randrange(len(text) - tokens) for _ in range(rows)]
    return torch.stack([text[start : start + tokens] for start in starts])


resource.setrlimit(resource.RLIMIT_AS, (LIMIT_BYTES, LIMIT_BYTES))
for step, length in enumerate(lengths, start=1):
    batch = batch_of(2, length)
    model(input_ids=batch, labels=batch).loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    if step % 20 == 0:
        with torch.no_grad():
            batch = batch_of(4, 128)
            print(f"step {step}: {model.eval()(input_ids=batch, labels=batch).loss:.3f}")
        model.train()
