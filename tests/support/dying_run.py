"""A small training script that records itself and really dies. Usage: dying_run.py FOLDER FAULT."""

import os
import random
import resource
import signal
import sys
from pathlib import Path

import torch
from torch import nn

from weighbridge.engine.recording import record

WIDTH, ROOM_BYTES = 32, 400 << 20
folder, fault = Path(sys.argv[1]), sys.argv[2]
record(folder)
torch.manual_seed(0)
torch.set_num_threads(1)
model = nn.Sequential(nn.Embedding(2048, WIDTH), nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, 2048))
optimizer = torch.optim.AdamW(model.parameters())
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**24, enabled=fault == "scaler")
lengths, kept = random.Random(0), []


def loss_on(rows, tokens):
    ids = torch.randint(2048, (rows, tokens))
    with torch.autocast("cpu", torch.float16, enabled=fault == "scaler"):
        logits = model(ids)
        if fault == "leak":
            kept.append(logits)
        return nn.functional.cross_entropy(logits.flatten(0, 1), ids.flatten())


limit_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + ROOM_BYTES
resource.setrlimit(resource.RLIMIT_AS, (limit_bytes, limit_bytes))
for step in range(1, 1000 if fault == "leak" else 61):
    is_long = fault == "never-fitted" or (fault == "long-batch" and step == 30)
    loss = loss_on(2, 20_000 if is_long else lengths.randrange(4, 12 if fault == "scaler" else 400))
    if step == 30 and fault == "nan-loss":
        loss = loss * torch.zeros(()).log()
    if step == 30 and fault == "nan-gradient":
        loss = loss + (model[1].bias - model[1].bias.detach()).abs().sqrt().sum()
    if step == 30 and fault == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
    if step % 20 == 0:
        with torch.no_grad():
            model.eval()
            loss_on(200 if fault == "evaluation" else 2, 256)
            model.train()
        torch.save(model.state_dict(), folder / f"step-{step}.pt")
