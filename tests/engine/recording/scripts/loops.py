"""Bare training loops: `loops.py DEVICE recorded|plain [NAME...]`. Each is recorded in a folder of its own name."""

import gc
import hashlib
import json
import pickle
import sys
import time
import tracemalloc
import weakref
from contextlib import suppress

import torch
from torch import nn
from torch.nn.utils import clip_grad_norm_
from torch.utils.checkpoint import checkpoint

from weighbridge.engine.recording import record

DEVICE, SCENARIOS = sys.argv[1], {}
MIB = 1 << 20


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


class Net(nn.Module):
    def __init__(self, reentrant=None):
        super().__init__()
        self.embed, self.middle, self.head = nn.Embedding(50, 16), nn.Linear(16, 16), nn.Linear(16, 50)
        self.drop, self.reentrant = nn.Dropout(0.1), reentrant
        self.to(DEVICE)

    def forward(self, input_ids):
        x = self.embed(input_ids)
        x = self.middle(x) if self.reentrant is None else checkpoint(self.middle, x, use_reentrant=self.reentrant)
        return self.head(self.drop(x))


def loss_of(model, length=8):
    ids = torch.randint(50, (2, length), device=DEVICE)
    return nn.functional.cross_entropy(model(input_ids=ids).flatten(0, 1), ids.flatten())


def norm_of(model):
    return torch.cat([each.grad.double().flatten() for each in model.parameters()]).norm().item()


def digest(model):
    values = [each.tolist() for each in (*model.state_dict().values(), torch.get_rng_state())]
    return hashlib.sha256(pickle.dumps(values)).hexdigest()


def train(model, optimizers=None, *, steps=4, batches=1, divide=True, clip=False, before=lambda step: None):
    optimizers, losses, norms = optimizers or [torch.optim.AdamW(model.parameters())], [], []
    for step in range(1, steps + 1):
        before(step)
        losses.append(0)
        for batch in range(batches):
            loss = loss_of(model, 8 + batch)
            losses[-1] += loss.item() / batches
            (loss / batches if divide else loss).backward()
        norms.append(norm_of(model))
        if clip:
            clip_grad_norm_(model.parameters(), 0.01)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return {"losses": losses, "norms": norms, "weights": digest(model)}


def scaled(*, fused=False, unscale=False, bad_loss_from=99, steps=4):
    model, scaler, losses, norms = Net(), torch.amp.GradScaler(DEVICE), [], []
    optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
    for step in range(1, steps + 1):
        loss = loss_of(model) + (float("nan") if step >= bad_loss_from else 0)
        scaler.scale(loss).backward()
        if step == 2:
            model.middle.weight.grad[0, 0] = float("inf")
        losses.append(loss.item())
        norms.append(norm_of(model) / scaler.get_scale())
        if unscale:
            scaler.unscale_(optimizer)
            clip_grad_norm_(model.parameters(), 0.01)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    return {"losses": losses, "norms": norms, "weights": digest(model)}


SCENARIOS |= {
    "plain": lambda: train(Net()),
    "clipped": lambda: train(Net(), clip=True),
    "accumulated": lambda: train(Net(), batches=3),
    "accumulated_undivided": lambda: train(Net(), batches=3, divide=False),
    "checkpointed": lambda: train(Net(reentrant=False)),
    "reentrant": lambda: train(Net(reentrant=True)),
    "eval_mode": lambda: train(Net().eval()),
    "scaled": scaled,
    "scaled_fused": lambda: scaled(fused=True),
    "scaled_clipped": lambda: scaled(fused=True, unscale=True),
    "scaled_bad_loss": lambda: scaled(bad_loss_from=4, steps=10),
}


@scenario
def two_optimizers():
    first, *others = (model := Net()).parameters()
    return train(model, [torch.optim.SGD([first], 0.1), torch.optim.AdamW(others)])


@scenario
def lazy():
    model = Net()
    model.middle = nn.LazyLinear(16, device=DEVICE)
    return train(model)


@scenario
def closure():
    model, losses, norms = Net(), [], []
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def evaluate():
        optimizer.zero_grad()
        (loss := loss_of(model)).backward()
        losses.append(loss.item())
        norms.append(norm_of(model))

    for _ in range(4):
        optimizer.step(evaluate)
    return {"losses": losses, "norms": norms, "weights": digest(model)}


@scenario
def interludes():
    model, teacher = Net(), Net().requires_grad_(False)

    def before(step):
        with torch.no_grad():
            if step == 3:
                loss_of(model.eval(), 5), loss_of(model, 20), loss_of(model, 7)
                time.sleep(0.05)
                torch.save(model.train().state_dict(), "model.pt")
            elif step > 1:
                loss_of(teacher)
        if step == 4:
            loss_of(model.eval(), 6)  # An evaluation that forgets `no_grad`.
            model.train()

    return train(model, before=before)


@scenario
def bad_loss():
    model = Net()
    return train(model, before=lambda step: step == 3 and model.head.register_forward_hook(lambda m, x, y: y / 0))


@scenario
def bad_gradient():
    weight = (model := Net()).middle.weight
    return train(model, clip=True, before=lambda step: step == 3 and weight.register_hook(lambda grad: grad / 0))


@scenario
def bad_update():
    first, *others = (model := Net()).parameters()
    optimizer = torch.optim.SGD([{"params": [first]}, {"params": others}], 0.1)
    group = optimizer.param_groups[1]
    return train(model, [optimizer], before=lambda step: step == 3 and group.update(lr=float("inf")))


@scenario
def bad_frozen_weight():
    model = Net()
    model.middle.bias.requires_grad_(False)[0] = float("nan")
    loss_of(model).backward()
    torch.optim.SGD(model.head.parameters(), 0.1).step()


def large_net():
    """Return a model with so many weights that a CPU checks them in turns. Its loss never uses `spare`."""
    model = Net()
    model.spare = nn.Parameter(torch.zeros(1 << 21, device=DEVICE))
    return model, torch.optim.SGD(model.parameters(), 0.1)


def descend(model, optimizer):
    loss_of(model).backward()
    optimizer.step()


@scenario
def large_bad_update():
    model, optimizer = large_net()
    for rate in (0.1, 0.1, float("inf"), 0.1):
        optimizer.param_groups[0]["lr"] = rate
        descend(model, optimizer)


@scenario
def large_bad_weight_saved():
    model, optimizer = large_net()
    descend(model, optimizer)
    model.spare.data[-1] = float("nan")
    descend(model, optimizer)
    torch.save(model.head.state_dict(), "bad.pt")
    descend(model, optimizer)


@scenario
def peak_in_backward():
    def allocate(_gradient):
        held = torch.ones(128 * MIB, dtype=torch.uint8, device=DEVICE)
        time.sleep(0.1)
        del held

    (model := Net()).middle.weight.register_hook(allocate)
    train(model, steps=2)
    return {"script_peak": torch.cuda.max_memory_allocated() if DEVICE == "cuda" else None}


@scenario
def caught_out_of_memory():
    model = Net()

    def before(step):
        if step == 3:
            with (
                model.head.register_forward_hook(lambda *_: torch.empty(1 << 46, device=DEVICE)),
                suppress(RuntimeError),
            ):
                loss_of(model, 40)

    return train(model, before=before) | {"weight_bytes": sum(each.nbytes for each in model.parameters())}


@scenario
def long_run():
    model, sizes = Net(), []

    def before(step):
        if step in (150, 450):
            gc.collect()
            sys._clear_type_cache()  # It has a fixed size, but fills slowly with the names that torch looks up.
            sizes.append(tracemalloc.get_traced_memory()[0])

    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    tracemalloc.start()
    for step in range(451):
        before(step)
        loss_of(model).backward()
        optimizer.step()
    tracemalloc.stop()
    references = [weakref.ref(each) for each in (model, optimizer, model.head.weight)]
    model = optimizer = None
    gc.collect()
    return {"growth": sizes[1] - sizes[0], "survivors": sum(each() is not None for each in references)}


def compiled(*, whole_step):
    model, graphs, losses = Net(), [], []
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph

    def step(forward):
        (loss := loss_of(forward)).backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    run = torch.compile(step, backend=backend) if whole_step else step
    forward = model if whole_step else torch.compile(model, backend=backend, fullgraph=True)
    losses += [run(forward).item() for _ in range(4)]
    return {"losses": losses, "graphs": len(graphs), "weights": digest(model)}


ON_REQUEST = {"compiled_model": lambda: compiled(whole_step=False), "compiled_step": lambda: compiled(whole_step=True)}

torch.manual_seed(0)
early_model = Net()  # As in a notebook that calls `record` late.
early_optimizer = torch.optim.SGD(early_model.parameters(), 0.1)
early_scheduler = torch.optim.lr_scheduler.StepLR(early_optimizer, 1)


@scenario
def built_before_recording():
    pickle.dumps(torch.save)
    return train(early_model, [early_optimizer])


results = {}
for name in sys.argv[3:] or SCENARIOS:
    if sys.argv[2] == "recorded":
        record(name)
        record(name)
    torch.manual_seed(0)
    results[name] = (SCENARIOS | ON_REQUEST)[name]()
    gc.collect()
    gc.freeze()  # So that the next collection is quick.
print(json.dumps(results))
