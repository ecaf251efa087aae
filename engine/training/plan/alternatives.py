"""Searches for settings with which a run fits, trying first the changes that cost the least speed and quality."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from weighbridge.engine.api.optimizers import OPTIMIZERS
from weighbridge.engine.api.results.training import Adjustment
from weighbridge.engine.training.run import Run

from .planner import Planner

_SMALL_CHUNK_TOKENS = 256
_LORA_RANK = 16
_MIN_TOKENS = 256
_MAX_ALTERNATIVES = 3
_OFFLOADED = {"tiled": True, "checkpointing": True, "offload": True}


class Change(NamedTuple):
    """New values for some of a run's settings, with their description."""

    adjustment: Adjustment
    settings: dict[str, Any]


Lever = list[Change]
"""The degrees of one kind of change, the mildest first."""


def apply(run: Run, changes: list[Change]) -> Run:
    return replace(run, **{name: value for change in changes for name, value in change.settings.items()})


def search(planner: Planner, run: Run) -> Iterator[list[Change]]:
    """Yield a few sets of changes with which the run fits with room to spare, the cheapest first.

    Someone who trains from a config may have no script, so one of their sets needs no code, if any such set fits.
    """
    levers = [lever for lever in _levers(planner, run) if lever]
    found = islice(_in_order_of_cost(planner, run, levers), _MAX_ALTERNATIVES)
    if not run.training_config:
        yield from found
        return
    chosen = list(found)
    in_config = [lever for lever in levers if not _needs_code(lever)]
    if chosen and all(map(_needs_code, chosen)) and (changes := _cheapest(planner, run, in_config)):
        chosen[_MAX_ALTERNATIVES - 1 :] = [list(changes.values())]
    yield from chosen


def _in_order_of_cost(planner: Planner, run: Run, levers: list[Lever]) -> Iterator[list[Change]]:
    """Yield sets of changes that fit. Each does without the most costly change of the one before it."""
    while found := _cheapest(planner, run, levers):
        yield list(found.values())
        levers = [lever for index, lever in enumerate(levers) if index != max(found)]


def _needs_code(changes: list[Change]) -> bool:
    """Return whether any of the changes is one for which no training tool has a key."""
    return any(change.settings.get("tiled") or change.settings.get("attention") == "efficient" for change in changes)


def _cheapest(planner: Planner, run: Run, levers: list[Lever]) -> dict[int, Change]:
    """Return the least costly changes that make the run fit, keyed by the index of their lever, or {} if none do.

    A lever is one way to save memory, as a list of changes from the mildest to the strongest. Apply the strongest
    change of each lever, in order, until the run fits. Then drop or weaken each change, the most costly first, as far
    as the run still fits.
    """

    def fits(changes: dict[int, Change]) -> bool:
        changed = apply(run, [*changes.values()])
        full = planner.full_batch(changed)
        return planner.every_batch_fits(changed, with_room=True) and (not full or planner.fits(full))

    chosen: dict[int, Change] = {}
    for index, lever in enumerate(levers):
        chosen[index] = lever[-1]
        if fits(chosen):
            break
    else:
        return {}
    for index in reversed(range(len(chosen))):
        without = {other: change for other, change in chosen.items() if other != index}
        milder = [without] * bool(without) + [chosen | {index: change} for change in levers[index][:-1]]
        chosen = next(filter(fits, milder), chosen)
    return chosen


def _levers(planner: Planner, run: Run) -> Iterator[Lever]:
    """Yield the ways to save memory in order of their cost. One that does not apply to this run is empty."""

    def lever(applies: object, words: str, cost: str, **settings: Any) -> Lever:
        return [Change(Adjustment(words, cost), settings)] if applies else []

    card, free = run.card, "Nothing."
    is_cuda = card and card.platform != "macos"
    yield lever(run.keep_outputs, "Keep only the loss, not the model's outputs", free, keep_outputs=False)
    yield lever(card and run.optimizer == "adamw", "Use fused AdamW", free, optimizer="adamw-fused")
    yield lever(run.attention in ("eager", "math"), "Let torch choose the attention kernel", free, attention="auto")
    yield lever(
        card
        and card.abilities.efficient_attention
        and run.attention in ("auto", "eager", "math")
        # A smaller batch may have no padding, and so another kernel than this one has.
        and "math" in planner.simulate(replace(run, attention="auto", padded=False)).attention,
        "Repeat the keys and values, so that the memory-efficient attention kernel runs",
        "None: the memory-efficient kernel is also faster than the math kernel.",
        attention="efficient",
    )
    yield lever(
        card and card.platform == "linux" and not run.expandable_segments,
        "Turn on expandable segments",
        "Almost none: only the way that torch's allocator reserves GPU memory changes.",
        expandable_segments=True,
    )
    yield [
        Change(Adjustment(f"Evaluate in batches of {size}", "Evaluation is slower."), {"eval_batch": size})
        for size in _halvings(run.eval_batch or 1)
    ]
    yield lever(True, "Tile the model with patch", "Little or no slowdown. The gradients are the same.", tiled=True)
    yield [_smaller_batch(run, size) for size in _divisors(run.batch)]
    can_checkpoint = planner.predictor.fake_model(run).model.supports_gradient_checkpointing
    yield lever(
        not run.checkpointing and can_checkpoint,
        "Turn on gradient checkpointing",
        "Each step runs forward twice, and takes about a third longer.",
        checkpointing=True,
    )
    yield lever(
        is_cuda and can_checkpoint and not run.offload,
        "Offload the checkpointed layers' inputs with patch",
        "They take the host's RAM instead, and copying them slows steps a little.",
        **_OFFLOADED,
    )
    yield lever(run.gpus > 1 and not run.is_sharded, "Shard with FSDP", "The GPUs communicate more.", sharding="fsdp")
    yield lever(
        (is_cuda or not card) and OPTIMIZERS[run.optimizer].library == "torch" and run.optimizer.startswith("adamw"),
        "Use 8-bit AdamW",
        "The optimizer's state is rounded to 8 bits, which rarely changes the result.",
        optimizer="adamw-8bit",
    )
    lora = {} if run.lora_rank else {"lora_rank": _LORA_RANK, "float32_weights": False}
    yield lever(lora, f"Train a LoRA of rank {_LORA_RANK}", "It can learn less than full fine-tuning.", **lora)
    yield lever(
        (is_cuda or not card) and not run.four_bit,
        "Quantise the base model to 4 bits (QLoRA)",
        "Steps are slower, and the base model is slightly less accurate.",
        **lora | {"four_bit": True, "float32_weights": False},
    )
    yield [
        Change(Adjustment(f"Cut sequences at {size:,} tokens", "Longer examples lose their ends."), {"tokens": size})
        for size in _halvings(run.tokens)[:3]
        if size >= _MIN_TOKENS
    ]


def _halvings(size: int) -> list[int]:
    return [size >> times for times in range(1, size.bit_length())]


def _divisors(batch: int) -> list[int]:
    """Return the smaller batch sizes that accumulate to exactly `batch`, the largest first, and a few at most."""
    divisors = [size for size in range(batch // 2, 0, -1) if batch % size == 0]
    return list(dict.fromkeys(divisors[:4] + divisors[-1:]))


def _smaller_batch(run: Run, size: int) -> Change:
    accumulation = run.accumulation * run.batch // size
    words = f"Use batches of {size}, and accumulate {accumulation}"
    cost = "Short batches can leave the GPU partly idle. The gradients are the same."
    settings = {"batch": size, "accumulation": accumulation, "padded": run.padding_at(size)}
    return Change(Adjustment(words, cost), settings)


def least_recomputation(planner: Planner, run: Run) -> Run | None:
    """Return the fastest run that fits and differs only in checkpointing, tiling and how its batch is split.

    Tiling repeats two of a layer's matmuls, and checkpointing nearly all of them. A run that fits with room to spare is
    never traded for a tight one, or for a slower one.
    """
    can_checkpoint = planner.predictor.fake_model(run).model.supports_gradient_checkpointing
    plain = replace(run, checkpointing=False, tiled=False)
    most = replace(plain, checkpointing=can_checkpoint, tiled=True)
    ladder = (plain, replace(plain, tiled=True), most, replace(most, chunk_tokens=_SMALL_CHUNK_TOKENS))
    if planner.every_batch_fits(run, with_room=True):
        faster = ladder[:2] if run.checkpointing else ()
        return next((each for each in faster if planner.every_batch_fits(each, with_room=True)), run)
    one_at_a_time = (apply(each, [_smaller_batch(run, 1)]) for each in ladder)
    return next(filter(planner.every_batch_fits, dict.fromkeys((*ladder, *one_at_a_time))), None)
