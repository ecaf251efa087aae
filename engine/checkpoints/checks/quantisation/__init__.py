"""Compares a model's quantisation config with what is stored."""

from contextlib import suppress
from dataclasses import replace

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import WeighbridgeError
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.corrections import Correction
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG
from weighbridge.engine.checkpoints.quantisation.declarations import (
    CONFIG_KEY,
    MODELOPT_SIDECAR,
    OLDER_CONFIG_KEY,
    Declaration,
    find_declarations,
)
from weighbridge.engine.checkpoints.quantisation.methods.method import Method
from weighbridge.engine.checkpoints.quantisation.methods.registry import declared_method
from weighbridge.engine.checkpoints.quantisation.patterns import UnusableList

from .layout import check_shapes, missing_scales
from .problem import Problem, layers_where
from .scale_values import check_scale_values
from .skip_lists import check_skip_list
from .stored_model import StoredModel
from .wrong_method import another_method, only_in_sidecar, only_under_older_key, stale_config, undeclared

_ALWAYS_STORED_AS_CODES = ("mxfp4", "fbgemm_fp8", "eetq", "aqlm")
"""Methods whose layers are not checked, but which never leave every weight plain, as BitNet and Quark can."""


def check_quantisation(checkpoint: Checkpoint) -> Job[list[Finding]]:
    """Compare a Hugging Face model's quantisation configs with its codes, scales and plain layers."""
    return [problem.finding for problem in (yield from _problems(checkpoint))]


def quantisation_corrections(checkpoint: Checkpoint) -> Job[list[Correction]]:
    """Return the changes to the quantisation configs that the stored tensors make certain."""
    return [correction for problem in (yield from _problems(checkpoint)) for correction in problem.corrections]


def _problems(checkpoint: Checkpoint) -> Job[list[Problem]]:
    is_model = checkpoint.kind == "model" and checkpoint.naming == "transformers" and "model_type" in checkpoint.config
    if not is_model or not checkpoint.tensors or checkpoint.export_error:
        return []
    if (settings := checkpoint.config.get(CONFIG_KEY)) and not isinstance(settings, dict):
        message, remedy = f"{CONFIG_KEY} is not a JSON object, so transformers refuses it.", "Correct or remove it."
        return [Problem(Finding("error", Code.BAD_CONFIG, MODEL_CONFIG, message, remedy))]

    faults: list[Finding] = []
    model, declarations = StoredModel(checkpoint), find_declarations(checkpoint, faults)
    if faults and model.quantised and not any(each.file == MODEL_CONFIG for each in declarations):
        return [Problem(fault) for fault in faults]
    try:
        return (yield from _compare(declarations, model) if declarations else undeclared(model))
    except UnusableList as error:
        first = declarations[0] if declarations else Declaration(MODEL_CONFIG, CONFIG_KEY, {}, "")
        message = f"The list of layers to skip or to quantise in {first.label} cannot be used: {error}."
        severity = method.plain_severity if (method := declared_method(first)) else "error"
        return [
            Problem(Finding(severity, Code.BAD_CONFIG, first.file, message, "List the layers by their full names."))
        ]
    except WeighbridgeError:  # A shard could not be read, which the scan reports.
        return []


def _compare(declarations: list[Declaration], model: StoredModel) -> Job[list[Problem]]:
    """Compare the model with the config that loaders prefer, and then with any other config of the same method."""
    first, method = declarations[0], declared_method(declarations[0])
    if not method or not method.is_understood:
        return (yield from _compare_unknown(declarations, model))
    if not any(map(method.stores, (*model.quantised, *model.scaled))):
        if model.quantised:
            return (yield from another_method(first, method, model))
        return _compare_plain(declarations, method, model)

    problems = yield from _compare_layers(first, method, model)
    if first.file not in (MODEL_CONFIG, MODELOPT_SIDECAR) and not problems:
        return [only_in_sidecar(first, method)]
    if first.path == OLDER_CONFIG_KEY and model.quantised and not problems:
        return [only_under_older_key(first)]
    for other in declarations[1:]:
        if (its_method := declared_method(other)) and type(its_method) is type(method) and its_method.is_understood:
            with suppress(UnusableList):
                problems = _joined(problems, (yield from _compare_settings(other, its_method, model)))
    return problems


def _compare_unknown(declarations: list[Declaration], model: StoredModel) -> Job[list[Problem]]:
    """Report only what is wrong whatever the method: a config that names none, or one that is plainly stale."""
    first, is_plain = declarations[0], model.is_complete and not model.may_hold_codes
    if is_plain and first.method_name in _ALWAYS_STORED_AS_CODES:
        return stale_config(declarations, first.method_name, "warning", model)
    if first.method_name or not first.path.endswith(CONFIG_KEY) or "auto_map" in model.checkpoint.config:
        return []
    if is_plain:
        return stale_config(declarations, "a method that it does not name", "error", model)
    return (yield from another_method(first, None, model)) if model.quantised else []


def _compare_plain(declarations: list[Declaration], method: Method, model: StoredModel) -> list[Problem]:
    if not model.is_complete or model.may_hold_codes:
        return []
    is_read_by_transformers = declarations[0].path.endswith(CONFIG_KEY) and method.is_applied_by_transformers
    return stale_config(
        declarations, method.title, method.plain_severity if is_read_by_transformers else "warning", model
    )


def _compare_layers(declaration: Declaration, method: Method, model: StoredModel) -> Job[list[Problem]]:
    layers = [layer for layer in (*model.quantised, *model.scaled) if method.stores(layer)]
    incomplete = yield from layers_where(method.missing_leaves, layers)
    problems = [missing_scales(method, incomplete)] if incomplete and model.is_complete else []
    problems += yield from _compare_settings(declaration, method, model)
    if any(problem.finding.code == Code.BAD_SCALES for problem in problems):
        return problems
    return problems + (yield from check_scale_values(method, layers))


def _compare_settings(declaration: Declaration, method: Method, model: StoredModel) -> Job[list[Problem]]:
    complete = yield from layers_where(
        lambda layer: method.stores(layer) and not method.missing_leaves(layer), (*model.quantised, *model.scaled)
    )
    problems = yield from check_shapes(declaration, method, complete)
    return problems + (yield from check_skip_list(declaration, method, model))


def _joined(problems: list[Problem], of_another_config: list[Problem]) -> list[Problem]:
    """Add what can be corrected in a config that few loaders read, to the same finding or else as a warning."""
    by_code = {problem.finding.code: problem for problem in problems}
    for finding, corrections in of_another_config:
        if corrections:
            earlier = by_code.get(finding.code, Problem(replace(finding, severity="warning")))
            by_code[finding.code] = Problem(earlier.finding, earlier.corrections + corrections)
    return list(by_code.values())
