"""One of test_distributed.py's two ranks. The reference is the unpatched model, on both batches in one process."""

import gc
import itertools
import os
import sys
from datetime import timedelta
from functools import cache
from pathlib import Path

import torch
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

sys.path.insert(0, str(Path(__file__).parents[3]))

from support.models import as_peft, checkpointed, lm_batch, lm_step, padded, tiny_lm
from weighbridge.engine.kernels import patch

BATCHES = [lm_batch(6, seed=0), padded(lm_batch(23, seed=1))]


def ddp(model):
    return DistributedDataParallel(model)


def sharding(*endings):
    def fsdp(model):
        mesh = init_device_mesh("cpu", (2,))
        for name, module in reversed(list(model.named_modules())):
            if not name or name.endswith((*endings, "layers.0", "layers.1")):
                fully_shard(module, mesh=mesh)
        return model

    return fsdp


def make_model(family, lora):
    return as_peft(tiny_lm(family)) if lora else tiny_lm(family)


@cache
def reference_steps(family, lora):
    return [lm_step(make_model(family, lora), batch) for batch in BATCHES]


def check(rank, family, lora, wrap):
    steps = reference_steps(family, lora)
    model = patch(make_model(family, lora), mlp_chunk_tokens=5, loss_chunk_tokens=7, offload=family == "qwen3_moe")
    if family == "qwen3_moe":
        checkpointed(model)
    wrapped = wrap(model)
    for _ in range(2):
        model.zero_grad()
        output = wrapped(**BATCHES[rank])
        output.loss.backward()
    assert repr(output.logits).startswith("DeferredLogits")
    torch.testing.assert_close(output.loss.detach(), steps[rank]["loss"])
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            grad = parameter.grad if wrap is ddp else parameter.grad.full_tensor()
            torch.testing.assert_close(grad, (steps[0][name] + steps[1][name]) / 2)
    print("matches", flush=True)


def main(rank, store, kind):
    gc.set_threshold(50_000)  # The default makes importing transformers much slower.
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    distributed.init_process_group("gloo", Path(store).as_uri(), timedelta(seconds=60), 2, rank)
    wraps = [ddp] if kind == "ddp" else [ddp, sharding(), sharding("lm_head", "mlp"), sharding("down_proj", "norm")]
    for case in itertools.product(("mistral", "phi3", "qwen3_moe"), (False, True), wraps):
        check(rank, *case)
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), *sys.argv[2:])
