"""Includes in a merge the trained weights that lie beside the adapter, or refuses if they do not fit the base model."""

from dataclasses import replace

import numpy as np

from weighbridge.engine.adapters.adapter import ExtraFile
from weighbridge.engine.adapters.arrays import LazyArray
from weighbridge.engine.adapters.checks.context import AdapterContext
from weighbridge.engine.adapters.checks.rules.extra_weights import (
    describe_weights,
    obstacle_to_merging,
    replaced_weights,
)
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import Refused
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding


def include_extra_weights(context: AdapterContext) -> Job[tuple[AdapterContext, list[Finding]]]:
    """Return the context with the extra files' weights among the adapter's full weights, and a warning for each file.

    As in the projects that write these files, the weights replace the base model's and the adapter is applied on top.
    """
    adapter, base = context.adapter, context.base
    assert base
    included: dict[str, LazyArray] = {}
    first_by_tie_owner: dict[str, tuple[ExtraFile, LazyArray]] = {}
    warnings = []
    for file in adapter.extra_files:
        replaced = replaced_weights(file, base)
        if not (replaced or file.has_usual_name):
            warnings.append(_left_out_warning(file))
            continue
        if obstacle := obstacle_to_merging(file, base):
            raise _refusal(file, obstacle, "Give the base model that training started from, or merge with its code.")
        for name, weight in replaced.items():
            array = included[weight.name] = file.weights[name]
            first_file, first = first_by_tie_owner.setdefault(weight.tie_owner, (file, array))
            if first is not array and not (yield from _are_equal(first, array)):
                obstacle = f"{array.name} differs from {first.name} in {first_file.path.name}, but they are one weight"
                raise _refusal(
                    file, obstacle, "Keep only the final weights, and give a base that is tied as in training."
                )
        warnings.append(_merged_warning(file))
    own = {weight.name for weight in map(context.base_weight, adapter.full_weights) if weight}
    full_weights = {name: array for name, array in included.items() if name not in own} | dict(adapter.full_weights)
    return replace(context, adapter=replace(adapter, full_weights=full_weights, extra_files=())), warnings


def _are_equal(first: LazyArray, second: LazyArray) -> Job[bool]:
    if first.shape != second.shape:
        return False
    for first_block, second_block in zip(first.blocks(), second.blocks(), strict=True):
        yield None
        if not np.array_equal(first_block, second_block):
            return False
    return True


def _refusal(file: ExtraFile, obstacle: str, remedy: str) -> Refused:
    message = f"{file.path.name} holds trained weights beside the adapter, which cannot be merged: {obstacle}."
    remedy += " To merge without the file, move it out of the adapter's folder."
    return Refused(Finding("error", Code.WEIGHTS_BESIDE_ADAPTER, file.path.name, message, remedy))


def _merged_warning(file: ExtraFile) -> Finding:
    message = (
        f"The merge includes {describe_weights(file)} from {file.path.name}. PEFT does not load this file, so the "
        "merged model differs from PEFT's merge of the adapter alone."
    )
    remedy = "No action is needed if the same run saved the file. If not, move it out of the folder and merge again."
    return Finding("warning", Code.WEIGHTS_BESIDE_ADAPTER, file.path.name, message, remedy)


def _left_out_warning(file: ExtraFile) -> Finding:
    message = f"{file.path.name} was left out of the merge: the base model lacks its {describe_weights(file)}."
    remedy = "If the trained model needs these weights, load them with the code that trained it."
    return Finding("warning", Code.WEIGHTS_BESIDE_ADAPTER, file.path.name, message, remedy)
