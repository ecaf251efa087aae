"""Finds the right names of tensors that are stored under a wrong prefix. It runs in the trial load's helper process."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from .draft_layers import DRAFT_TENSOR

_FIRST_INDEX = re.compile(r"\.[0-9]+\..*")
_NUMBERS = re.compile(r"[0-9]+")


def find_renames(model: Any, shapes: Mapping[str, Sequence[int]]) -> dict[str, str]:
    """Return a new name for each stored tensor that the model would use if only the start of its name were different.

    A stack of layers takes renamed tensors only if nothing loads into it yet, so that one of its layers is never filled
    from another stack. Two tensors that would get one name both keep theirs.
    """
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightConverter, rename_source_key

    weights, transforms = model.state_dict(), get_model_conversion_mapping(model)
    converters = [each for each in transforms if isinstance(each, WeightConverter)]
    renamings = [each for each in transforms if not isinstance(each, WeightConverter)]

    def target_of(name: str, optional_prefix: str | None = None) -> str | None:
        converted = rename_source_key(name, renamings, converters, optional_prefix, weights)[0]
        return next((each for each in (converted, name) if each in weights), None)

    targets = {name: target_of(name, model.base_model_prefix) for name in shapes}
    filled = {_stack(target) for target in targets.values() if target}
    vacant = {name: tuple(weight.shape) for name, weight in weights.items() if _stack(name) not in filled}
    prefixes = sorted({prefix for name in vacant for prefix in _prefixes(_stack(name))}, key=lambda p: (len(p), p))

    rewrites: dict[str, tuple[str, str] | None] = {}  # The same in every layer and for every expert.
    renames = {}
    for name in (name for name, target in targets.items() if not target and not DRAFT_TENSOR.search(name)):
        if (kind := _NUMBERS.sub("#", name)) not in rewrites or not _applies(rewrites[kind], name):
            rewrites[kind] = _find_rewrite(name, tuple(shapes[name]), prefixes, vacant, target_of)
        if rewrite := rewrites[kind]:
            renames[name] = rewrite[1] + name.removeprefix(rewrite[0])
    renames = _keeping_base_prefix(model, renames, shapes)
    counts = Counter(renames.values())
    return {old: new for old, new in renames.items() if counts[new] == 1 and new not in shapes}


def _keeping_base_prefix(model: Any, renames: dict[str, str], names: Collection[str]) -> dict[str, str]:
    """If a model without a head was tried on tensors that have one, keep the prefix that sets the two apart."""
    prefix = f"{model.base_model_prefix}."
    starts = {old.removesuffix(new) for old, new in renames.items()}
    if model.base_model is not model or len(starts) != 1 or not (start := starts.pop()).endswith(f".{prefix}"):
        return renames
    has_head = not all(name.startswith(start) for name in names)
    return {old: prefix + new for old, new in renames.items()} if has_head else renames


def _applies(rewrite: tuple[str, str] | None, name: str) -> bool:
    return rewrite is None or name.startswith(rewrite[0])


def _stack(name: str) -> str:
    """Return the list of layers that a weight is in, such as `model.layers`. Outside the layers, return its name."""
    return _FIRST_INDEX.sub("", name)


def _prefixes(name: str) -> Iterator[str]:
    """Yield "", "a." and "a.b." for `a.b.c`."""
    yield ""
    yield from (name[: dot.end()] for dot in re.finditer(r"\.", name))


def _find_rewrite(
    name: str,
    shape: tuple[int, ...],
    prefixes: Sequence[str],
    vacant: Mapping[str, tuple[int, ...]],
    target_of: Callable[[str], str | None],
) -> tuple[str, str] | None:
    """Return the shortest start of `name` that must change for it to load into a vacant weight, and its replacement."""
    for old in _prefixes(_stack(name)):
        if (rest := name.removeprefix(old)) in ("weight", "bias"):
            break
        found: dict[str, str] = {}
        for new in prefixes:
            if (target := target_of(new + rest)) and target in vacant:
                found.setdefault(target, new)
        if "" in found.values():
            return old, ""
        if len(found) > 1:
            found = {target: new for target, new in found.items() if vacant[target] == shape}
        if len(found) == 1:
            return old, next(iter(found.values()))
    return None
