"""Whether the adapter fits this base."""

import os
from collections.abc import Iterator
from pathlib import PurePosixPath

from weighbridge.engine.adapters.base.base_model import Base
from weighbridge.engine.adapters.checks.case import REPAIR, Case, Fault, in_layer, layer_of
from weighbridge.engine.adapters.settings import TASK_HEADS
from weighbridge.engine.api.codes import Code
from weighbridge.engine.checkpoints.weight_sets import ADAPTER_CONFIG
from weighbridge.engine.util.units import format_shape, plural, some_of

from .vocabulary import resized

_RIGHT_BASE = "Use the base that it was trained on, or retrain on this one."


def is_recorded_base(case: Case, base: Base) -> bool | None:
    """None if the adapter records no name. A folder counts as the repository that it is named after."""
    recorded = case.adapter.settings.get("base_model_name_or_path", "").replace("\\", "/").rstrip("/")
    if not recorded or "\0" in recorded:
        return None
    if os.path.normpath(recorded) == str(base.checkpoint.folder):
        return True
    if "/" in base.source.name:
        return base.source.name.lower() in recorded.lower().replace("--", "/") or (
            recorded.count("/") != 1 and PurePosixPath(recorded).name == base.source.name.partition("/")[2]
        )
    return PurePosixPath(recorded).name.lower() == base.checkpoint.folder.name.lower()


def _hint(case: Case) -> str:
    recorded = case.adapter.settings.get("base_model_name_or_path")
    return f"{_RIGHT_BASE} The config names {recorded}." if recorded else _RIGHT_BASE


def nesting(case: Case) -> Iterator[Fault]:
    if not (case.base and case.adapter.is_peft_lora and case.base.is_exact):
        return
    if case.misnested:
        (name, weight), *_ = case.misnested.items()
        modules = [module for module in case.adapter.modules if module.weight_name in case.misnested]
        message = (
            f"{plural(len(case.misnested), 'path')} are nested otherwise than in {case.base.class_name or 'the base'}: "
            f"{name.removesuffix('.weight')} is {weight.path} there. PEFT only warns, and runs without them."
        )
        yield case.fault("error", Code.NESTING_MISMATCH, message, f"{REPAIR} with --base renames them.", modules)
        return
    for module, weight in case.fitted(case.adapter.modules):
        if module.weight_name != weight.name and "language_model" in weight.name:
            message = f"The paths are an older transformers', and PEFT moves them: {module.path} to {weight.path}."
            yield case.fault("note", Code.NESTING_MISMATCH, message, "Do nothing.", [module])
            return


def absent_modules(case: Case) -> Iterator[Fault]:
    if not (base := case.base):
        return
    if not (lost := [module for module in case.adapter.modules if not case.weight_of(module.weight_name)]):
        return
    depths: dict[str, int] = {}
    for name in (*base.weights, *base.aliases):
        depths[in_layer(name, "*")] = max(depths.get(in_layer(name, "*"), 0), (layer_of(name) or 0) + 1)
    beyond = [m for m in lost if (layer_of(m.path) or 0) >= depths.get(in_layer(m.weight_name, "*"), 2**31)]
    if beyond:
        deepest = max(beyond, key=lambda module: layer_of(module.path) or 0)
        message = (
            f"The adapter reaches layer {layer_of(deepest.path)}, but the base has "
            f"{plural(depths[in_layer(deepest.weight_name, '*')], 'layer')}. {case.count(beyond)} would be dropped."
        )
        yield case.fault("error", Code.BASE_LAYER_COUNT, message, _hint(case), beyond)
    paths = {module.path for module in beyond}
    if rest := [module for module in lost if module.path not in paths]:
        names = some_of([module.path for module in rest])
        if not base.is_exact:
            message = f"{case.count(rest)} could not be matched with this base, which names things otherwise: {names}."
            yield case.fault(
                "note", Code.BASE_UNCHECKED, message, "Give the base in the form that it was trained on.", rest
            )
        else:
            code = Code.TARGET_NOT_IN_BASE if len(rest) == len(case.adapter.modules) else Code.MODULE_NOT_IN_BASE
            yield case.fault("error", code, f"{case.count(rest)} are not in this base: {names}.", _hint(case), rest)


def shapes(case: Case) -> Iterator[Fault]:
    other_vocabulary = resized(case)
    wrong = [
        (module, weight)
        for module, weight in case.fitted(case.adapter.pairs)
        if module.features[1:] != weight.features[1:] and weight.name not in other_vocabulary
    ]
    differences = [
        f"{module.path} maps {module.features.inputs:,} to {module.features.outputs:,}, and the base's maps "
        f"{weight.features.inputs:,} to {weight.features.outputs:,}"
        for module, weight in wrong
    ]
    if differences := [*differences, *_whole_tensors(case, other_vocabulary)]:
        message = f"The adapter does not fit the base in {plural(len(differences), 'place')}: {differences[0]}."
        remedy = _hint(case)
        if wrong and all(
            module.is_parameter and (module.features.inputs, module.features.outputs) == w.features[1:]
            for module, w in wrong
        ):
            remedy = "PEFT 0.18 took experts the other way round: load it with that, or retrain."
        yield case.fault("error", Code.BASE_SHAPE_MISMATCH, message, remedy, [module for module, _ in wrong])


def _whole_tensors(case: Case, other_vocabulary: dict[str, int]) -> Iterator[str]:
    for name, array in case.adapter.saved.items():
        if (weight := case.weight_of(name)) and array.elements and weight.name not in other_vocabulary:
            is_new_head = case.adapter.settings.saves(name) and not TASK_HEADS.isdisjoint(name.split("."))
            if array.shape[is_new_head:] != weight.shape[is_new_head:]:  # It has as many rows as the task has labels.
                yield f"{name} is {format_shape(array.shape)}, and the base's {format_shape(weight.shape)}"
    for name, array in case.adapter.token_rows.items():
        if (weight := case.weight_of(name)) and weight.shape:
            last = max(case.adapter.settings.token_ids(name.removesuffix(".weight")), default=0)
            if array.shape[1:] != weight.shape[1:] or last >= other_vocabulary.get(weight.name, weight.shape[0]):
                yield f"{name} is {format_shape(weight.shape)}, and has no place for the trained tokens"


def identity(case: Case) -> Iterator[Fault]:
    if not (base := case.base):
        return
    own, theirs = (each.get("general.architecture") for each in (case.adapter.metadata, base.checkpoint.metadata))
    if own and theirs and own != theirs:
        message = f"The adapter is for a {own} model, and the base is a {theirs}. llama.cpp refuses it."
        yield case.fault("error", Code.BASE_SHAPE_MISMATCH, message, _RIGHT_BASE, case.adapter.modules)
    if is_recorded_base(case, base) is False:
        recorded = case.adapter.settings.get("base_model_name_or_path")
        message = (
            f"It was trained on {recorded}, and this is {base.source.name}. Shapes cannot prove that they are one."
        )
        remedy = "Do nothing, if this is a copy. On other weights it loads, and answers badly."
        yield case.fault("note", Code.BASE_NAME_DIFFERS, message, remedy, file=ADAPTER_CONFIG)


RULES = (nesting, absent_modules, shapes, identity)
