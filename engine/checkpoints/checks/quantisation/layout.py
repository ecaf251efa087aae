"""Checks that each quantised layer has its scales and zero points, in the shapes that the settings imply."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.corrections import Correction
from weighbridge.engine.checkpoints.quantisation.declarations import Declaration, Settings
from weighbridge.engine.checkpoints.quantisation.layers import Layer
from weighbridge.engine.checkpoints.quantisation.methods.method import Method
from weighbridge.engine.util.units import plural

from .problem import QUANTISE_AGAIN, Problem, counted, layers_where


def missing_scales(method: Method, incomplete: Sequence[Layer]) -> Problem:
    """Describe the layers that lack a tensor without which their codes mean nothing."""
    first = incomplete[0]
    leaves = method.missing_leaves(first)
    message = (
        f"The scales or other quantisation state of {counted(incomplete)} are missing: {first.name} has no "
        f"{' or '.join(leaves)}. A loader fails, or uses the unscaled codes as weights."
    )
    file, tensor = next(iter(first.tensors.values())).file, f"{first.name}.{leaves[0]}"
    remedy = f"The weights cannot be recovered from these files. {QUANTISE_AGAIN}"
    return Problem(Finding("error", Code.SCALES_MISSING, file, message, remedy, tensor))


def check_shapes(declaration: Declaration, method: Method, layers: Sequence[Layer]) -> Job[list[Problem]]:
    """Compare complete layers with the settings. If other settings fit them all, the config is at fault."""
    if not (wrong := (yield from layers_where(method.misfit, layers))):
        return []
    misfit, tensor = method.misfit(wrong[0]), next(iter(wrong[0].tensors.values()))
    measured = method.measure(largest(wrong))
    changes = {key: value for key, value in measured.items() if method.settings.get(key, ...) != value}
    if changes and not (yield from layers_where(method.changed(changes).misfit, layers)):
        settings = ", ".join(_differences(method.settings, changes))
        message = (
            f"{declaration.label} does not describe the stored {method.title} weights: {misfit}. "
            f"Their shapes show {settings}."
        )
        remedy = f"Set {settings} in {declaration.file}."
        finding = Finding("error", Code.QUANTISATION_MISMATCH, declaration.file, message, remedy)
        values = {declaration.path_of(key): value for key, value in changes.items()}
        return [Problem(finding).corrected_by(Correction(finding.code, declaration.file, f"Set {settings}.", values))]

    message = (
        f"The codes, scales and settings of {len(wrong):,} of {plural(len(layers), 'quantised layer')} do not fit "
        f"together: {misfit}, going by {declaration.label}."
    )
    remedy = f"The weights and {declaration.file} may come from different runs. {QUANTISE_AGAIN}"
    is_settings_fault = len(wrong) == len(layers) > 1
    code, file = (Code.QUANTISATION_MISMATCH, declaration.file) if is_settings_fault else (Code.BAD_SCALES, tensor.file)
    return [Problem(Finding("error", code, file, message, remedy, (wrong[0].codes or tensor).name))]


def largest(layers: Sequence[Layer]) -> Layer:
    """Return the layer with the longest shorter side, whose many groups or blocks show their size best."""
    return max(layers, key=lambda layer: sorted(layer.codes.shape if layer.codes else layer.shape("weight")))


def _differences(old: Any, new: Settings) -> Iterator[str]:
    """Yield `key = value` for each of the innermost settings that change."""
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            yield from _differences(old[key], value)
        elif old.get(key, ...) != value:
            yield f"{key} = {json.dumps(value)}"
