"""Picks the model's weights out of everything that a trainer saved, and gives them their names in the model."""

import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from weighbridge.engine.checkpoints.formats.pickled_values import KeyPath

_WRAPPERS = frozenset(
    {"_orig_mod", "_fsdp_wrapped_module", "_fpw_module", "_checkpoint_wrapped_module", "_forward_module"}
)
_MODEL_KEY = re.compile(r"(model|module)(_state(_dict)?)?|state_dict")
_TRAINING_STATE = re.compile(
    r"optim(izer)?s?(_\w+)?|(lr_)?schedulers?|(grad_)?scaler|rng(_\w+)?|dataloader|train(er)?_state|param_groups"
)
_ADAM_STATE = re.compile(r"exp_avg(_sq)?|momentum_buffer")


class Selection(NamedTuple):
    """The name in the model of each weight, by its keys in the saved object, and the other dicts of weights in it."""

    names: dict[KeyPath, str]
    others: list[str]


def model_name(key: str) -> str:
    """Return a state dict's key without what torch.compile, DDP, FSDP and activation checkpointing add to it."""
    return ".".join(segment for segment in key.split(".") if segment not in _WRAPPERS).removeprefix("module.")


def select_weights(paths: Collection[KeyPath]) -> Selection:
    """Find the model's state dict among a saved object's tensors, given the keys that lead to each of them.

    It is the dict under a key such as "model", or else the one with the most tensors that is not training state.
    """
    optimizers = {path[:-2] for path in paths if path and _ADAM_STATE.fullmatch(path[-1])}
    candidates = [
        path
        for path in paths
        if path and not _is_training_state(path) and (len(path) < 2 or path[:-2] not in optimizers)
    ]
    counts = Counter(path[:-1] for path in candidates)

    def likelihood(container: KeyPath) -> tuple[bool, int, int]:
        is_named = bool(container and _MODEL_KEY.fullmatch(container[-1]))
        return is_named, -len(container) * is_named, counts[container]

    chosen = max(counts, key=likelihood, default=())
    # A model's dict may nest its modules. At the top level, the nested dicts are other things.
    inside = [path for path in candidates if (path[: len(chosen)] if chosen else path[:-1]) == chosen]
    others = [
        ".".join(each) for each in counts if each and counts[each] > 1 and (not chosen or each[: len(chosen)] != chosen)
    ]
    return Selection({path: model_name(".".join(path[len(chosen) :])) for path in inside}, others)


def _is_training_state(path: KeyPath) -> bool:
    return any(map(_TRAINING_STATE.fullmatch, path[:-1] or [path[0].partition(".")[0]]))
