"""Trains with DDP or FSDP2 on the CPU, and writes this rank's losses to a file."""

import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
if sys.argv[1] == "fsdp":
    from torch.distributed.fsdp import fully_shard

    fully_shard(model, mesh=dist.init_device_mesh("cpu", (2,)))
else:
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []
torch.manual_seed(dist.get_rank())
for step in range(1, 4):
    loss = model(torch.randn(3, 4)).square().mean()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    if step == 3:
        optimizer.param_groups[0]["lr"] = float("inf")
    optimizer.step()
    optimizer.zero_grad()
    losses.append(loss.item())
Path(f"losses-{dist.get_rank()}.json").write_text(json.dumps(losses))
dist.destroy_process_group()
