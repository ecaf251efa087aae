"""A run that ends in the way that its first argument names. Its update rule is its own, which imports quickly."""

import contextlib
import os
import resource
import signal
import sys
import time
from pathlib import Path

import torch

HOW, MIB = sys.argv[1], 1 << 20


class Descent(torch.optim.Optimizer):
    def __init__(self, parameters):
        self.__setstate__({"defaults": {}, "state": {}, "param_groups": [{"params": list(parameters)}]})

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter -= 0.1 * parameter.grad
            parameter.grad = None


def limit_memory(extra_bytes):
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + extra_bytes, -1))


def end(*_):
    if HOW == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif HOW == "raise":
        raise ValueError(f"cannot parse {sys.argv[2]}")
    elif HOW == "interrupt":
        signal.raise_signal(signal.SIGINT)
    elif HOW == "limit":
        limit_memory(64 * MIB)
        torch.ones(200 * MIB)


if HOW == "full-disk":
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, -1))
if HOW == "limit-loading":
    limit_memory(200 * MIB)
    torch.nn.Sequential(*[torch.nn.Linear(2048, 2048) for _ in range(64)])
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
if HOW == "kill-loading":
    os.kill(os.getpid(), signal.SIGKILL)
optimizer = Descent(model.parameters())
data = torch.utils.data.DataLoader(torch.randn(24, 4), 3, num_workers=int(HOW == "workers"))
for step, batch in enumerate(data, 1):
    if step == 6:
        model[1].register_forward_hook(end)
    loss = model(batch).square().mean()
    if step == 4 and HOW == "exit":
        sys.exit("cannot parse zebra")
    if step == 4 and HOW == "checked-loss":
        loss = loss * float("nan")
        assert loss.isfinite()
    if step == 4 and HOW == "checked-gradient":
        loss = loss + (model[1].bias * 0).sqrt().sum()
    loss.backward()
    if HOW == "checked-gradient":
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, error_if_nonfinite=True)
    optimizer.step()
    print(loss.item(), flush=True)
if HOW == "workers":
    if not os.fork():
        model(batch)
        sys.exit()
    os.wait()
if HOW == "notebook":
    import code

    sys.ps1 = ">>> "
    code.InteractiveInterpreter().runsource("bytearray(1 << 60)")
    time.sleep(0.5)
if HOW == "handled":
    try:
        int("zebra")
    except ValueError:
        sys.exit(1)
with contextlib.suppress(SystemExit if HOW == "caught-exit" else ()):
    sys.exit(3)
