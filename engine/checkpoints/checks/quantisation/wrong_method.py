"""Describes a config that is wrong as a whole: left on plain weights, absent, or of another method."""

import re
from collections.abc import Sequence
from dataclasses import replace

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding, Severity
from weighbridge.engine.checkpoints.corrections import Correction
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG
from weighbridge.engine.checkpoints.quantisation.declarations import CONFIG_KEY, Declaration, Settings
from weighbridge.engine.checkpoints.quantisation.layers import Layer, is_fp8
from weighbridge.engine.checkpoints.quantisation.methods.method import Method
from weighbridge.engine.checkpoints.quantisation.methods.registry import stored_method
from weighbridge.engine.checkpoints.quantisation.sampling import holds_unscaled_codes

from .layout import largest, missing_scales
from .problem import Problem, counted, layers_where
from .skip_lists import corrected_skip_list
from .stored_model import StoredModel

_OWN_SETTING = re.compile(r"quant|bits")
_COPY_THE_CONFIG = f"Copy the {CONFIG_KEY} that the quantiser wrote into {MODEL_CONFIG}."


def stale_config(
    declarations: Sequence[Declaration], title: str, severity: Severity, model: StoredModel
) -> list[Problem]:
    """Describe a quantisation config on a model that has no tensor of codes."""
    first = declarations[0]
    if model.scaled and holds_unscaled_codes(model.scaled[0].tensors["weight"]):
        return []  # The codes were only widened, and a loader still applies their scales.
    if problems := _widened_codes(model):
        return problems

    severity = "error" if model.scaled else severity
    outcome = (
        "The model fails" if severity == "error" else "Servers such as vLLM expect codes, so the model fails there"
    )
    message = (
        f"{first.label} says that the model is quantised with {title}, but no weight is stored quantised, as after "
        f"merging or dequantising. {outcome}, or computes wrong results."
    )
    finding = Finding(severity, Code.QUANTISATION_MISMATCH, first.file, message, f"Remove {first.label}.")
    return [Problem(finding).corrected_by(*map(_removal, declarations))]


def _widened_codes(model: StoredModel) -> list[Problem]:
    """Describe 8-bit codes that were saved in 16 bits without scales, by a program that took them for weights."""
    weights = (layer.tensors["weight"] for layer in model.first_projections)
    if not (weight := next(filter(holds_unscaled_codes, weights), None)):
        return []
    message = (
        f"{weight.name} holds quantised codes, saved as {weight.dtype.name} without their scales, as when a quantised "
        "model is loaded without its config and saved again. The model loads, and computes wrong results."
    )
    remedy = "Start again from the 16-bit model, or dequantise the quantised one with its scales."
    return [Problem(Finding("error", Code.SCALES_MISSING, weight.file, message, remedy, weight.name))]


def _removal(declaration: Declaration) -> Correction:
    is_sidecar = declaration.file != MODEL_CONFIG
    keys = (*declaration.settings, "quantization", "producer") if is_sidecar else (declaration.path,)
    description = f"Remove {declaration.label}, since no weight is quantised."
    return Correction(Code.QUANTISATION_MISMATCH, declaration.file, description, removed=keys)


def undeclared(model: StoredModel) -> Job[list[Problem]]:
    """Describe the quantised layers of a model that has no quantisation config."""
    config = model.checkpoint.config
    if "auto_map" in config and any(map(_OWN_SETTING.search, config)):  # Its own code quantises it, as ChatGLM's does.
        return []
    if not (layers := model.quantised or model.scaled):
        return _widened_codes(model)
    first, method = layers[0], stored_method(layers[0])
    weight = first.codes or first.tensors["weight"]
    is_cast = not first.codes or (is_fp8(weight.dtype) and not any(layer.has_scales for layer in layers))
    if is_cast and not holds_unscaled_codes(weight):  # The values are the weights themselves.
        return []
    if method and model.is_complete and all(layer.tensors.keys() <= {"weight", "bias"} for layer in layers):
        return [missing_scales(method, layers)]

    message = (
        f"The weights of {counted(layers)} are quantised{f' with {method.title}' if method else ''}, but "
        f"{MODEL_CONFIG} has no {CONFIG_KEY}. A loader fails on them, or gives them random or unscaled weights."
    )
    severity: Severity = "warning" if "auto_map" in config else "error"
    finding = Finding(severity, Code.QUANTISATION_UNDECLARED, MODEL_CONFIG, message, _COPY_THE_CONFIG, weight.name)
    return [(yield from _with_restored_config(finding, CONFIG_KEY, model))]


def another_method(declaration: Declaration, declared: Method | None, model: StoredModel) -> Job[list[Problem]]:
    """Describe a config that names no method, or one in whose way none of the quantised layers is stored."""
    layers = model.quantised
    if not (stored := stored_method(layers[0])) or stored.missing_leaves(layers[0]):
        return []
    claim = f"says {declared.title}" if declared else "has no quant_method"
    message = (
        f"{declaration.label} {claim}, but the weights of {counted(layers)} are quantised with "
        f"{stored.title}. A loader fails on them, or gives them random or unscaled weights."
    )
    finding = Finding("error", Code.QUANTISATION_MISMATCH, declaration.file, message, _COPY_THE_CONFIG)
    if declaration.file != MODEL_CONFIG:
        return [Problem(finding)]
    return [(yield from _with_restored_config(finding, declaration.path, model))]


def only_in_sidecar(declaration: Declaration, method: Method) -> Problem:
    """Describe GPTQ or AWQ settings that are only in the quantiser's own file, which transformers does not read."""
    message = (
        f"The {method.title} settings are only in {declaration.file}. The library that wrote them reads that file, but "
        "transformers does not, and gives the quantised layers random weights."
    )
    remedy = f"Copy them into {MODEL_CONFIG} as {CONFIG_KEY}, with a quant_method."
    finding = Finding("warning", Code.QUANTISATION_UNDECLARED, MODEL_CONFIG, message, remedy)
    current_keys = {"w_bit": "bits", "q_group_size": "group_size"}
    settings = {current_keys.get(key, key): value for key, value in declaration.settings.items()}
    values = {CONFIG_KEY: settings | {"quant_method": method.names[0]}}
    description = f"Copy the settings of {declaration.file} to {CONFIG_KEY}."
    return Problem(finding).corrected_by(Correction(finding.code, MODEL_CONFIG, description, values))


def only_under_older_key(declaration: Declaration) -> Problem:
    """Describe compressed-tensors settings that are only in `compression_config`, which transformers does not read."""
    message = (
        f"The quantisation settings are only in {declaration.label}. vLLM reads them there, but transformers does not, "
        "and gives the quantised layers random or unscaled weights."
    )
    remedy = f'Copy them to {CONFIG_KEY}, with quantization_status set to "compressed".'
    return Problem(Finding("warning", Code.QUANTISATION_UNDECLARED, MODEL_CONFIG, message, remedy))


def _with_restored_config(finding: Finding, path: str, model: StoredModel) -> Job[Problem]:
    if not (settings := (yield from _restored_settings(model.quantised, model))):
        return Problem(finding)
    description = f"Write the {settings['quant_method']} {CONFIG_KEY} that the stored tensors show."
    remedy = f"Give {MODEL_CONFIG} the {CONFIG_KEY} that the stored tensors show."
    correction = Correction(finding.code, MODEL_CONFIG, description, {path: settings})
    return Problem(replace(finding, remedy=remedy)).corrected_by(correction)


def _restored_settings(layers: list[Layer], model: StoredModel) -> Job[Settings | None]:
    """Return the config that the layers determine, if there is one that fits them all."""
    if not layers or not (stored := stored_method(layer := largest(layers))) or stored.missing_leaves(layer):
        return None
    if not (settings := stored.restore(layer)):
        return None
    method = stored.changed(settings)
    if (yield from layers_where(lambda each: not method.stores(each) or method.missing_leaves(each), layers)):
        return None
    if (yield from layers_where(method.misfit, layers)):
        return None
    skip_list = yield from corrected_skip_list(method, model)
    return None if skip_list is None else settings | {key: names for key, names in skip_list.items() if names}
