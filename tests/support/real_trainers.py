"""Saves checkpoints with torch's FSDP or with DeepSpeed, on four local ranks: `python -m ... fsdp|deepspeed FOLDER`.

Beside each checkpoint NAME, NAME.expected has the state dict that it should give.
"""

import os
import sys
from pathlib import Path

import torch
from torch import distributed

from .models import tiny_lm

WORLD_SIZE = 4


def save_with_fsdp(folder, rank):
    from torch.distributed import checkpoint
    from torch.distributed.fsdp import FullyShardedDataParallel, StateDictType, fully_shard
    from torch.distributed.tensor import init_device_mesh, parallel

    line = init_device_mesh("cpu", (WORLD_SIZE,))
    grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("outer", "inner"))
    plan = {"q_proj": parallel.ColwiseParallel(), "o_proj": parallel.RowwiseParallel()}

    def with_tensor_parallelism(model):
        for layer in model.model.layers:
            parallel.parallelize_module(layer.self_attn, grid["inner"], plan)
        return fully_shard(model, mesh=grid["outer"]).state_dict()

    def sharded_tensors(model):
        wrapped = FullyShardedDataParallel(model, device_id=torch.device("cpu"))
        with FullyShardedDataParallel.state_dict_type(wrapped, StateDictType.SHARDED_STATE_DICT):
            return wrapped.state_dict()

    for name, shard in {
        "fsdp1": sharded_tensors,
        "fsdp2": lambda model: fully_shard(model, mesh=line).state_dict(),
        "hybrid": lambda model: fully_shard(model, mesh=grid).state_dict(),
        "tensor-parallel": with_tensor_parallelism,
    }.items():
        state = shard(tiny_lm("mistral"))
        checkpoint.save({"model": state}, checkpoint_id=folder / f"{name}-dcp")
        (folder / name).mkdir(exist_ok=True)
        torch.save(state, folder / name / f"model_world_size_{WORLD_SIZE}_rank_{rank}.pt")
        for each in (name, f"{name}-dcp") if rank == 0 else ():
            torch.save(tiny_lm("mistral").state_dict(), folder / f"{each}.expected")


def save_with_deepspeed(folder, rank):
    import deepspeed
    from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

    deepspeed.comm.torch.build_shm_op = lambda: None  # It would need a compiler.
    for stage in (1, 2, 3):
        model = tiny_lm(intermediate_size=37)
        model.model.layers[0].mlp.up_proj.requires_grad_(stage == 1)  # In stage 1, zero_to_fp32 omits frozen weights.
        trained = [each for each in model.parameters() if each.requires_grad]
        optimizer = torch.optim.AdamW([{"params": [p for p in trained if p.dim() == dims]} for dims in (1, 2)])
        config = {
            "train_micro_batch_size_per_gpu": 1,
            "bf16": {"enabled": True},
            "zero_optimization": {"stage": stage, "reduce_bucket_size": 10_000, "sub_group_size": 1000},
        }
        engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
        tokens = torch.arange(3, 11)[None]
        engine.backward(engine(tokens, labels=tokens).loss)
        engine.step()
        engine.save_checkpoint(folder / f"stage{stage}")
        if rank == 0:
            expected = get_fp32_state_dict_from_zero_checkpoint(folder / f"stage{stage}")
            torch.save(expected, folder / f"stage{stage}.expected")


def run_rank(rank, trainer, folder):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(WORLD_SIZE), DS_ACCELERATOR="cpu")
    distributed.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=WORLD_SIZE)
    {"fsdp": save_with_fsdp, "deepspeed": save_with_deepspeed}[trainer](folder, rank)
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(run_rank, (sys.argv[1], Path(sys.argv[2])), WORLD_SIZE)
