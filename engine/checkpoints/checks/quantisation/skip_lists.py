"""Checks that a config skips the layers that are stored plain, and no others."""

from typing import NamedTuple

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding, Severity
from weighbridge.engine.checkpoints.corrections import Correction
from weighbridge.engine.checkpoints.quantisation.declarations import Declaration, Settings
from weighbridge.engine.checkpoints.quantisation.layers import Layer
from weighbridge.engine.checkpoints.quantisation.methods.method import Method

from .problem import Problem, counted, layers_where
from .stored_model import StoredModel


class _Misplaced(NamedTuple):
    skipped: list[Layer]
    """The quantised layers that the settings skip."""
    unlisted: list[Layer]
    """The plain layers that the settings quantise."""


def check_skip_list(declaration: Declaration, method: Method, model: StoredModel) -> Job[list[Problem]]:
    skipped, unlisted = yield from _misplaced(method, model)
    if not skipped and not unlisted:
        return []
    key, causes, remedies = method.skip_key, [], []
    if skipped:
        causes.append(
            f"{key} in {declaration.file} skips {counted(skipped)} whose weights are stored quantised. "
            "A loader fails on those weights, or replaces them with random or unscaled ones."
        )
        remedies.append("skips no quantised layer")
    if unlisted:
        causes.append(
            f"{key} in {declaration.file} does not skip {counted(unlisted)} whose weights are stored unquantised. "
            "A loader that expects codes fails on those weights, or replaces them with random ones."
        )
        if all(_is_listed_elsewhere(method, layer) for layer in unlisted):
            name = unlisted[0].nested_name
            causes.append(
                f"Some loaders find them in {key}, but transformers 5, which knows the first as {name}, does not."
            )
        remedies.append("skips each unquantised layer by its full name")
    is_error = bool(skipped) or any(_severity(method, model, layer) == "error" for layer in unlisted)
    first = (skipped or unlisted)[0]
    finding = Finding(
        "error" if is_error else "warning",
        Code.SKIP_LIST_MISMATCH,
        declaration.file,
        " ".join(causes),
        f"Change {key} so that it {' and '.join(remedies)}.",
        first.codes.name if first.codes else f"{first.name}.weight",
    )
    if (changes := (yield from corrected_skip_list(method, model))) is None:
        return [Problem(finding)]
    values = {declaration.path_of(key): value for key, value in changes.items()}
    description = f"Make {' and '.join(changes)} skip the layers that are stored unquantised, and no others."
    return [Problem(finding).corrected_by(Correction(finding.code, declaration.file, description, values))]


def corrected_skip_list(method: Method, model: StoredModel) -> Job[Settings | None]:
    """Return the changes after which the settings skip exactly the plain layers, or None if they are not certain."""
    plain = [layer for layer in model.plain if _needs_listing(method, model, layer)]
    changes = method.skipping(plain, model.quantised)
    added = set(method.changed(changes).skip_list).difference(method.skip_list)
    may_be_renamed = (layer for layer in plain if layer.experts_module or (model.is_multimodal and not layer.is_head))
    if not model.is_complete or any(layer.name in added for layer in may_be_renamed):
        return None
    return None if any((yield from _misplaced(method.changed(changes), model))) else changes


def _misplaced(method: Method, model: StoredModel) -> Job[_Misplaced]:
    skipped = yield from layers_where(lambda layer: method.stores(layer) and method.skips(layer), model.quantised)
    unlisted = yield from layers_where(lambda layer: _severity(method, model, layer), model.plain)
    return _Misplaced(skipped, unlisted)


def _needs_listing(method: Method, model: StoredModel, layer: Layer) -> bool:
    """Return whether a loader would quantise this plain layer, if it were linear and the skip list were empty."""
    if layer.is_head and not method.quantises_head:
        return False
    if layer.experts_module and not (method.quantises_experts or model.has_quantised_experts):
        return False
    return not method.stores(layer) and method.targets(layer)


def _severity(method: Method, model: StoredModel, layer: Layer) -> Severity | None:
    """Return how bad it is that this layer is stored plain, or None if the settings allow it or it is not certain."""
    if not model.is_linear(layer) or not _needs_listing(method, model, layer) or method.lists_plain(layer):
        return None
    if _is_listed_elsewhere(method, layer):
        return "warning"
    if layer.is_head or model.is_in_quantised_stack(layer) or not model.quantised:
        return method.plain_severity
    # Loaders rename a tower's layers in too many ways to follow, so any mention of the tower counts.
    tower = next(part for part in layer.name.split(".") if part not in ("model", "language_model"))
    return None if any(tower in entry for entry in method.skip_list) else method.tower_severity


def _is_listed_elsewhere(method: Method, layer: Layer) -> bool:
    return method.lists(layer.name) or any(map(method.other_loader_lists, layer.aliases))
