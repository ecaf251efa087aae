"""The allocations of loading a model. They decide where the weights lie, and so which gaps training is left with."""

import math

from weighbridge.engine.training.run import Run
from weighbridge.engine.training.traces import Weight

from .timeline import Timeline


def size_bytes(weight: Weight) -> int:
    """Return a weight's size in forward and backward, without its scales."""
    return math.ceil(math.prod(weight.shape) * weight.item_bytes)


def load_model(timeline: Timeline, run: Run, weights: tuple[Weight, ...]) -> None:
    if run.four_bit:
        _load_and_quantise(timeline, [each for each in weights if each.kind == "base"])
    for weight in weights:
        if not (run.four_bit and weight.kind == "base"):
            timeline.allocate(size_bytes(weight), "weights")


def _loaded_bytes(weight: Weight) -> int:
    return math.prod(weight.shape) * weight.loaded_item_bytes


def _load_and_quantise(timeline: Timeline, weights: list[Weight]) -> None:
    """Load a 4-bit model as transformers does, and cast the rest of it up as `prepare_model_for_kbit_training` does.

    transformers first allocates and frees one block of the model's size, from which all the weights are then cut.
    That block can never be given back, so each weight that is later cast to float32 leaves a gap in it.
    """
    total_bytes = sum(size_bytes(each) if each.scales_bytes else _loaded_bytes(each) for each in weights)
    timeline.free(timeline.allocate(total_bytes, "weights"))
    unquantised = {}
    for weight in sorted(weights, key=_loading_order):
        loaded = timeline.allocate(_loaded_bytes(weight), "weights")
        if weight.scales_bytes:
            for each_bytes in (*weight.scales_bytes, size_bytes(weight)):
                timeline.allocate(each_bytes, "weights")
            timeline.free(loaded)
        else:
            unquantised[weight] = loaded
    for weight in weights:
        if weight in unquantised and weight.item_bytes != weight.loaded_item_bytes:
            timeline.allocate(size_bytes(weight), "weights")
            timeline.free(unquantised[weight])


def _loading_order(weight: Weight) -> list[str]:
    """Sort by name, as transformers does, with layer 10 after layer 9."""
    return [word.zfill(8) if word.isdigit() else word for word in weight.name.split(".")]
