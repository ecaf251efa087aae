"""Writes distributed training checkpoints in one process. test_real_trainers.py runs the real writers."""

import warnings
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors.torch import load_file

from weighbridge.engine.api.requests import Consolidate

from .jobs import check, result_of


def consolidated(path, target, **options):
    result_of(Consolidate(str(path), str(target), **{"against_config": False} | options))
    return {name: value for file in Path(target).glob("*.safetensors") for name, value in load_file(file).items()}


def assert_same(actual, expected):
    torch.testing.assert_close(dict(actual), dict(expected), rtol=0, atol=0, equal_nan=True)


def training_note(path):
    (note,) = (each for each in check(path).findings if each.code == "training-checkpoint")
    return note


def save_dcp(state, folder, **options):
    from torch.distributed import checkpoint

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is")
        checkpoint.save(state, storage_writer=checkpoint.FileSystemWriter(folder, **options))
    return folder


@contextmanager
def as_rank(rank, world_size):
    """Play one rank of a process group that does not communicate."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=rank, world_size=world_size, store=FakeStore())
    try:
        yield
    finally:
        torch.distributed.destroy_process_group()


def save_dtensors(state, folder, mesh_shape, dims, name="model_world_size_{count}_rank_{rank}.pt", **plain):
    """Each mesh dimension splits the tensor's dimension in `dims`, or replicates it if that is None or absent."""
    from torch.distributed.tensor import DTensor, Replicate, Shard, init_device_mesh

    folder.mkdir(parents=True, exist_ok=True)
    count, files = torch.Size(mesh_shape).numel(), []
    for rank in range(count):
        with as_rank(rank, count):
            mesh, own = init_device_mesh("cpu", mesh_shape), {}
            for key, whole in state.items():
                local, placements = whole, []
                for dim, size, coordinate in zip(dims, mesh_shape, mesh.get_coordinate(), strict=True):
                    is_split = dim is not None and dim < whole.dim()
                    placements.append(Shard(dim) if is_split else Replicate())
                    if is_split:
                        local = [*local.chunk(size, dim), *[local.narrow(dim, 0, 0)] * size][coordinate]
                own[key] = DTensor.from_local(local.clone(), mesh, placements, shape=whole.shape, stride=whole.stride())
            files.append(folder / name.format(count=count, rank=rank))
            torch.save(own | {key: values[rank] for key, values in plain.items()}, files[-1])
    return files


def save_zero(state, folder, stage, world_size, frozen=(), buffers=(), shared=None, **model_fields):
    """Matrices and vectors are separate parameter groups. Return the step's folder."""
    shared = shared or {}
    (step := folder / "global_step7").mkdir(parents=True)
    (folder / "latest").write_text("global_step7")
    trained = {name: value for name, value in state.items() if name not in (*frozen, *buffers, *shared)}
    groups = [{name: value for name, value in trained.items() if (value.dim() > 1) == kind} for kind in (True, False)]

    def shares(values, multiple):
        flat = torch.cat([value.flatten() for value in values])
        return torch.nn.functional.pad(flat, (0, -len(flat) % multiple)).view(world_size, -1)

    for rank in range(world_size):
        if stage == 3:
            flats = [torch.cat([shares([value], world_size)[rank] for value in each.values()]) for each in groups]
            optimizer = {"fp32_flat_groups": flats, "partition_count": world_size}
            module = {name: value if name in buffers else torch.empty(0) for name, value in state.items()}
            fragments = {name: shares([state[name]], world_size)[rank].clone() for name in frozen}
        else:
            flats = [shares(each.values(), 2 * world_size)[rank] for each in groups]
            totals = [sum(value.numel() for value in each.values()) for each in groups]
            flats = [
                flat[: max(total - rank * len(flat), 0)].clone() for flat, total in zip(flats, totals, strict=True)
            ]
            optimizer = {"single_partition_of_fp32_groups": flats, "partition_count": [world_size] * 2}
            module = {name: value.bfloat16() if name in trained else value for name, value in state.items()}
            fragments = {name: state[name] for name in frozen} if stage == 2 else None
        optimizer["base_optimizer_state"] = {"state": {0: {"exp_avg": torch.full((3,), torch.inf)}}}
        torch.save({"optimizer_state_dict": optimizer}, step / f"bf16_zero_pp_rank_{rank}_mp_rank_00_optim_states.pt")
        model = {
            "module": module,
            "buffer_names": list(buffers),
            "param_shapes": [{name: value.shape for name, value in each.items()} for each in groups],
            "frozen_param_shapes": {name: state[name].shape for name in frozen} if stage > 1 else None,
            "frozen_param_fragments": fragments,
            "shared_params": shared,
            "global_steps": 7,
            "dp_world_size": world_size,
            "mp_world_size": 1,
        }
        prefix = f"zero_pp_rank_{rank}_" if stage == 3 else ""
        torch.save(model | model_fields, step / f"{prefix}mp_rank_00_model_states.pt")
    return step


def awkward_state(seed=0):
    """Sizes that few ranks divide, with a scalar and a matrix of one row."""
    generator = torch.Generator().manual_seed(seed)
    shapes = {"a.weight": (7, 5), "a.bias": (7,), "row.weight": (1, 3), "experts": (3, 5, 7), "scale": (), "b": (11,)}
    return {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}
