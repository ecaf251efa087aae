"""Finds each parameter's slices in the flat partitions that ZeRO gives to its ranks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from weighbridge.engine.api.errors import ShardsDisagree
from weighbridge.engine.checkpoints.stored import StoredTensor
from weighbridge.engine.util.integers import ceil_div, rounded_up

from .reading import reporting_malformed
from .slices import COPY_AGAIN, Slice
from .state_dicts import model_name
from .zero_states import MasterWeights, ModelStates


def model_slices(
    models: Sequence[ModelStates | None], ranks: Sequence[MasterWeights | None], *, is_stage_3: bool
) -> Iterator[Slice]:
    """Yield the slices of the whole state dict, given each rank's files. An unreadable file is None.

    Trained parameters come from the float32 master weights, if there are any.
    """
    if not (model := next(filter(None, models), None)):
        return
    aliases: dict[str, list[str]] = {}
    for alias, name in model.shared.items():
        aliases.setdefault(name, []).append(alias)
    with reporting_malformed(model.file):
        for each in _stage_3(model, models, ranks) if is_stage_3 else _stages_0_to_2(model, ranks):
            yield from (
                each.renamed(model_name(name)) for name in (each.stored.name, *aliases.get(each.stored.name, ()))
            )


def _stages_0_to_2(model: ModelStates, ranks: Sequence[MasterWeights | None]) -> Iterator[Slice]:
    """Yield the master weights, and the model_states file's whole state dict. Its copies of those weights are spare."""
    trained = {name for group in model.groups for name in group} if any(ranks) else set()
    if trained:
        yield from _stage_2_slices(model, ranks)
    for name, stored in (model.frozen | model.module).items():
        if name not in model.shared:
            yield Slice.whole(model.file, stored, is_spare=name in trained)


def _stage_3(
    model: ModelStates, models: Sequence[ModelStates | None], ranks: Sequence[MasterWeights | None]
) -> Iterator[Slice]:
    yield from (Slice.whole(model.file, stored) for name, stored in model.module.items() if name in model.buffers)
    for rank, (own, weights) in enumerate(zip(models, ranks, strict=True)):
        if own and own.step != model.step:
            message = f"{own.file} was saved at step {own.step:,}, but {model.file} at step {model.step:,}."
            raise ShardsDisagree(message, file=own.file, remedy=COPY_AGAIN)
        if own:
            yield from _frozen_stage_3_slices(own, rank, len(ranks))
        if weights:
            yield from _stage_3_slices(model, weights, rank, len(ranks))


def _flat_slice(file: str, flat: StoredTensor, part: range, name: str, shape: tuple[int, ...], origin: int) -> Slice:
    """Return the elements `part` of a flat tensor, as the slice of a parameter that starts at its element `origin`."""
    offset_bytes = flat.offset_bytes + flat.dtype.size_bytes(part.start)
    stored = replace(flat, name=name, shape=(len(part),), offset_bytes=offset_bytes)
    return Slice(file, stored, (origin,), shape, is_flat=True)


def _size_error(file: str, model: ModelStates) -> ShardsDisagree:
    message = f"The partitions in {file} do not have the sizes that the parameters in {model.file} imply."
    return ShardsDisagree(message, file=file, remedy=COPY_AGAIN)


def _stage_2_slices(model: ModelStates, ranks: Sequence[MasterWeights | None]) -> Iterator[Slice]:
    """Yield the slices of stages 1 and 2, which lay a group's parameters end to end and cut that among the ranks.

    An unreadable rank is None.
    """
    present = [rank for rank in ranks if rank]
    alignment = 2 * len(ranks)
    for number, shapes in enumerate(model.groups):
        paddings = present[0].paddings[number] if present[0].paddings else [0] * len(shapes)
        total = sum(map(math.prod, shapes.values())) + sum(paddings)
        share = rounded_up(total, alignment) // len(ranks)
        sizes = [rank.partitions[number].elements if rank else share for rank in ranks]
        if len(present) == len(ranks) and rounded_up(sum(sizes), alignment) != share * len(ranks):
            odd = next((rank for rank, size in zip(present, sizes, strict=True) if size != share), present[0])
            raise _size_error(odd.file, model)
        start = 0
        for (name, shape), padding in zip(shapes.items(), paddings, strict=True):
            rank_start = 0
            for rank, size in zip(ranks, sizes, strict=True):
                part = range(max(start - rank_start, 0), min(start + math.prod(shape) - rank_start, size))
                if rank and (part or 0 in shape):
                    origin = max(rank_start - start, 0) if part else 0
                    yield _flat_slice(rank.file, rank.partitions[number], part, name, shape, origin)
                rank_start += size
            start += math.prod(shape) + padding


def _stage_3_slices(model: ModelStates, weights: MasterWeights, rank: int, world_size: int) -> Iterator[Slice]:
    """Yield one rank's slices in stage 3, which gives every rank an equal share of each parameter, with padding."""
    shapes = {name: shape for group in model.groups for name, shape in group.items()}
    expected = sum(ceil_div(math.prod(shape), world_size) for shape in shapes.values())
    if sum(each.elements for each in weights.partitions) != expected:
        raise _size_error(weights.file, model)
    partitions, start = iter(weights.partitions), 0
    flat = next(partitions)
    for name, shape in shapes.items():
        share = ceil_div(math.prod(shape), world_size)
        while share and start >= flat.elements:
            flat, start = next(partitions), 0
        if start + share > flat.elements:
            raise ValueError("a parameter spans two partitions")
        yield _share_of(weights.file, flat, start, name, shape, rank, world_size)
        start += share


def _frozen_stage_3_slices(model: ModelStates, rank: int, world_size: int) -> Iterator[Slice]:
    """Yield one rank's shares of the frozen parameters, which stage 3 keeps in the model_states files."""
    for name, shape in model.frozen_shapes.items():
        flat, share = model.frozen[name], ceil_div(math.prod(shape), world_size)
        if flat.elements != share or flat.strides:
            raise _size_error(model.file, model)
        yield _share_of(model.file, flat, 0, name, shape, rank, world_size)


def _share_of(
    file: str, flat: StoredTensor, start: int, name: str, shape: tuple[int, ...], rank: int, world_size: int
) -> Slice:
    """Return a rank's share of a parameter, which is at `start` in `flat`, without its padding."""
    share = ceil_div(math.prod(shape), world_size)
    used = len(range(math.prod(shape))[rank * share : (rank + 1) * share])
    return _flat_slice(file, flat, range(start, start + used), name, shape, rank * share)
