"""Checks that the config selects exactly the modules that have LoRA tensors."""

from collections import defaultdict
from collections.abc import Iterator

from weighbridge.engine.adapters.adapter import LoraModule
from weighbridge.engine.adapters.base.base_model import BaseModel
from weighbridge.engine.adapters.base.recorded_base import is_recorded_base
from weighbridge.engine.adapters.checks.context import (
    EXPORT_AGAIN,
    REPAIR,
    AdapterContext,
    Fault,
    layer_index,
    layer_template,
    with_layer_index,
)
from weighbridge.engine.adapters.keys import without_wrappers
from weighbridge.engine.adapters.settings import LoraSettings, path_suffixes
from weighbridge.engine.api.codes import Code
from weighbridge.engine.checkpoints.file_names import ADAPTER_CONFIG
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.util.units import abbreviated_list, plural

_INNER_LINEAR_KINDS = ("linear", "conv1d")
_ADAPTABLE_KINDS = (*_INNER_LINEAR_KINDS, "head", "embedding", "conv")


def untargeted_tensors(context: AdapterContext) -> Iterator[Fault]:
    """Report modules that have tensors but that the config does not select, so that PEFT drops them."""
    if not _has_valid_targets(context):
        return
    modules = [module for module in context.adapter.modules if not _is_selected(context, module)]
    entries = context.adapter.settings.get("target_modules")
    if isinstance(entries, list) and any(without_wrappers(name) != name for name in context.adapter.tensors):
        # A wrapper prefix in both the targets and the tensor names is one fault, which `names` reports.
        unwrapped = {without_wrappers(entry) for entry in entries} - set(entries)
        modules = [module for module in modules if unwrapped.isdisjoint(path_suffixes(module.path))]
    if modules:
        message = (
            f"{context.format_count(modules)} have tensors but are not selected by the config, so PEFT drops them: "
            f"{abbreviated_list([module.path for module in modules])}."
        )
        remedy = f"Run {REPAIR} to make target_modules match the tensors."
        yield context.fault("error", Code.UNTARGETED_TENSORS, message, remedy, modules)


def targets_without_tensors(context: AdapterContext) -> Iterator[Fault]:
    """Report modules that the config selects but that have no tensors, and targets that the base model lacks."""
    if not _has_valid_targets(context):
        return
    if context.base and context.base.has_exact_names:
        yield from _unused_targets_in_base(context, context.base)
        return
    outer = context.adapter.outer_prefixes
    adapted = {outer.get(module.weight_name, "") + module.path for module in context.adapter.modules}
    unmatched = _entries_matching_nothing(context, adapted)
    unmatched = [entry for entry in unmatched if not context.adapter.settings.is_in_modules_to_save(entry)]
    if paths := sorted(_selected_gaps(context), key=natural_key) + unmatched:
        yield _no_tensors_fault(context, paths)


def selected_weights(base: BaseModel, settings: LoraSettings) -> set[str]:
    """Return the names of the base model's weights that PEFT would put a LoRA on."""
    return {
        name
        for name, weight in base.weights.items()
        if settings.selects_parameter(name)
        or (
            weight.kind in _ADAPTABLE_KINDS
            and settings.selects_module(weight.path, is_inner_linear=weight.kind in _INNER_LINEAR_KINDS)
        )
    }


def _has_valid_targets(context: AdapterContext) -> bool:
    adapter, settings = context.adapter, context.adapter.settings
    has_targets = settings.get("target_modules") is not None or settings.get("target_parameters")
    return bool(adapter.is_peft_lora and adapter.modules and has_targets and not settings.invalid_fields)


def _is_selected(context: AdapterContext, module: LoraModule) -> bool:
    settings, weight = context.adapter.settings, context.base_weight(module.weight_name)
    is_head = module.path.endswith("lm_head")
    if module.is_parameter or (is_head and settings.get("ensure_weight_tying")):
        return True
    is_inner_linear = not module.is_embedding and not is_head
    # A path with a wrong prefix is reported as that, so here the config may select it as it is or as it should be.
    paths = [] if module.weight_name in context.matched_weights else [module.path]
    paths.append(weight.path if weight else context.adapter.outer_prefixes.get(module.weight_name, "") + module.path)
    return any(settings.selects_module(path, is_inner_linear=is_inner_linear) for path in paths)


def _selected_gaps(context: AdapterContext) -> set[str]:
    """Infer, without a base model, which selected modules lack tensors.

    A module is taken to exist if another layer has tensors for it and for all its siblings. In a hybrid model, layers
    of different kinds each have modules that the other lacks.
    """
    leaves_by_parent = defaultdict(set)
    for module in context.adapter.modules:
        if not module.is_parameter:
            parent, dot, leaf = module.path.rpartition(".")
            leaves_by_parent[parent + dot].add(leaf)
    kinds_of_layer = defaultdict(set)
    for parent, leaves in leaves_by_parent.items():
        kinds_of_layer[layer_template(parent)].add(frozenset(leaves))
    gaps = {
        parent + leaf
        for parent, leaves in leaves_by_parent.items()
        for others in kinds_of_layer[layer_template(parent)]
        if leaves < others
        for leaf in others - leaves
    }
    # In Gemma 3n and 4, a run of layers reuses the keys and values of an earlier one.
    shared = {path for path in gaps if path.endswith((".k_proj", ".v_proj"))}
    if len(set(map(layer_index, shared))) > 1:
        gaps -= shared
    return set(filter(context.adapter.settings.selects_module, gaps))


def _entries_matching_nothing(context: AdapterContext, paths: set[str]) -> list[str]:
    """List the entries of `target_modules` that match none of these module paths."""
    if not isinstance(entries := context.adapter.settings.get("target_modules"), list):
        return []
    suffixes = {suffix for path in paths for suffix in path_suffixes(path)}
    return [entry for entry in entries if without_wrappers(entry) not in suffixes]


def _unused_targets_in_base(context: AdapterContext, base: BaseModel) -> Iterator[Fault]:
    adapter = context.adapter
    matched = context.with_base_weights(adapter.modules)
    if context.misnested_weights or len(matched) < len(adapter.modules):
        return  # The module paths are wrong, which `against_base` reports.
    unadapted = selected_weights(base, adapter.settings) - {weight.name for _, weight in matched}
    paths = sorted((base.weights[name].path for name in unadapted), key=natural_key)
    if adapter.settings.get("layer_replication"):
        paths = []
    adapted = {module.path for module in adapter.modules}
    last = max(layer_index(path) or 0 for path in adapted)
    deeper = {path for path in paths if (layer_index(path) or 0) > last and with_layer_index(path, last) in adapted}
    if deeper and not is_recorded_base(adapter, base):
        base_layers = max(layer_index(path) or 0 for path in deeper) + 1
        message = (
            f"The adapter has tensors for {plural(last + 1, 'layer')}, but its config selects all {base_layers} layers "
            "of this base model."
        )
        remedy = "Use the base model that the adapter was trained on."
        yield context.fault("error", Code.BASE_LAYER_COUNT, message, remedy, adapter.modules)
        paths = [path for path in paths if path not in deeper]
    yield from _targets_not_in_base(context, base, adapted)
    if paths:
        yield _no_tensors_fault(context, paths)


def _targets_not_in_base(context: AdapterContext, base: BaseModel, adapted_paths: set[str]) -> Iterator[Fault]:
    """Report entries of `target_modules` that name a container of layers, such as `mlp`, or nothing at all."""
    absent = _entries_matching_nothing(context, adapted_paths | {weight.path for weight in base.weights.values()})
    container_paths = {name.rsplit(".", levels)[0] for name in base.weights for levels in (2, 3)}
    non_containers = _entries_matching_nothing(context, container_paths)
    if containers := [entry for entry in absent if entry not in non_containers]:
        message = (
            f"target_modules lists {abbreviated_list(containers)}, which is a container of layers rather than a layer. "
            "PEFT fails to load the adapter."
        )
        remedy = f"Run {REPAIR} with --base to make target_modules match the tensors."
        modules = context.adapter.modules
        yield context.fault("error", Code.TARGET_NOT_IN_BASE, message, remedy, modules, file=ADAPTER_CONFIG)
    elif absent:
        message = (
            f"target_modules lists {abbreviated_list(absent)}, which this base model does not have. PEFT ignores such "
            "entries."
        )
        remedy = f"No action is needed, unless you meant to train it. {REPAIR} with --base removes the entry."
        yield context.fault("note", Code.TARGET_NOT_IN_BASE, message, remedy, file=ADAPTER_CONFIG)


def _no_tensors_fault(context: AdapterContext, paths: list[str]) -> Fault:
    message = (
        f"The config selects {plural(len(paths), 'module')} for which the adapter has no tensors, so the base model "
        f"runs unchanged there: {abbreviated_list(paths)}."
    )
    remedy = (
        f"If those modules were trained, {EXPORT_AGAIN.lower()}. If not, run {REPAIR} to make target_modules match "
        "the tensors."
    )
    return context.fault("warning", Code.TARGET_WITHOUT_TENSORS, message, remedy, file=ADAPTER_CONFIG)
