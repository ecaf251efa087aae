"""Trains on a GPU in the mode in which torch raises an error for any operation that waits for the device."""

import torch

from weighbridge.engine.recording import record

record("run")
model = torch.nn.Linear(64, 64, device="cuda")
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
torch.cuda.set_sync_debug_mode("error")
for _ in range(5):
    model(torch.randn(8, 64, device="cuda")).square().mean().backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
print('"done"')
