"""Whether the config selects exactly the modules that have tensors."""

from collections import defaultdict
from collections.abc import Iterator

from weighbridge.engine.adapters.adapter import Module
from weighbridge.engine.adapters.base.base_model import Base
from weighbridge.engine.adapters.checks.case import EXPORT, REPAIR, Case, Fault, in_layer, layer_of
from weighbridge.engine.adapters.keys import without_wrappers
from weighbridge.engine.adapters.settings import Settings, tails
from weighbridge.engine.api.codes import Code
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.checkpoints.weight_sets import ADAPTER_CONFIG
from weighbridge.engine.util.units import plural, some_of

from .fit import is_recorded_base

_ADAPTABLE = ("linear", "conv1d", "head", "embedding", "conv")


def _applies(case: Case) -> bool:
    settings = case.adapter.settings
    has_targets = settings.get("target_modules") is not None or settings.get("target_parameters")
    return bool(case.adapter.is_peft_lora and case.adapter.modules and has_targets and not settings.malformed)


def _is_selected(case: Case, module: Module) -> bool:
    settings, weight = case.adapter.settings, case.matched.get(module.weight_name)
    if module.is_parameter:
        return True
    is_inner_linear = not module.is_embedding and not module.path.endswith("lm_head")
    is_tied_head = settings.get("ensure_weight_tying") and module.path.endswith("lm_head")
    return is_tied_head or settings.selects(weight.path if weight else module.path, is_inner_linear=is_inner_linear)


def untargeted(case: Case) -> Iterator[Fault]:
    if not _applies(case):
        return
    entries = case.adapter.settings.get("target_modules")
    wrapped = {without_wrappers(entry) for entry in entries} - set(entries) if isinstance(entries, list) else set()
    is_renamed = wrapped and any(without_wrappers(name) != name for name in case.adapter.tensors)
    modules = [
        m for m in case.adapter.modules if not _is_selected(case, m) and not (is_renamed and wrapped & {*tails(m.path)})
    ]
    if modules:
        message = (
            f"The config does not select {case.count(modules)} that have tensors, so PEFT drops them: "
            f"{some_of([module.path for module in modules])}."
        )
        yield case.fault("error", Code.UNTARGETED_TENSORS, message, f"{REPAIR} sets the targets to match.", modules)


def selected_in(base: Base, settings: Settings) -> set[str]:
    """The names of the weights that PEFT would adapt."""
    return {
        name
        for name, weight in base.weights.items()
        if settings.selects_parameter(name)
        or (weight.kind in _ADAPTABLE and settings.selects(weight.path, is_inner_linear=weight.kind in _ADAPTABLE[:2]))
    }


def _gaps(case: Case) -> set[str]:
    """With no base: the modules that other layers have, where their neighbours have tensors."""
    held = {module.path for module in case.adapter.modules if not module.is_parameter}
    split = [(parent + dot, leaf) for parent, dot, leaf in (path.rpartition(".") for path in held)]
    leaves = defaultdict(set)
    for parent, leaf in split:
        leaves[in_layer(parent, "*")].add(leaf)
    possible = {parent + leaf for parent in {parent for parent, _ in split} for leaf in leaves[in_layer(parent, "*")]}
    return {path for path in possible - held if case.adapter.settings.selects(path)}


def _idle_entries(case: Case, paths: set[str]) -> list[str]:
    entries, known = case.adapter.settings.get("target_modules"), {tail for path in paths for tail in tails(path)}
    return [entry for entry in entries if without_wrappers(entry) not in known] if isinstance(entries, list) else []


def idle_targets(case: Case) -> Iterator[Fault]:
    if not _applies(case):
        return
    adapter, base = case.adapter, case.base
    held = {module.path for module in adapter.modules}
    if not (base and base.is_exact):
        idle = [entry for entry in _idle_entries(case, held) if not adapter.settings.saves(entry)]
        bare = sorted(_gaps(case), key=natural_key) + idle
    elif case.misnested or len(fitted := case.fitted(adapter.modules)) < len(adapter.modules):
        return  # The paths are at fault, and have their finding.
    else:
        names = selected_in(base, adapter.settings) - {weight.name for _, weight in fitted}
        bare = sorted((base.weights[name].path for name in names), key=natural_key)
        if adapter.settings.get("layer_replication"):
            bare = []
        last = max(layer_of(path) or 0 for path in held)
        deeper = {path for path in bare if (layer_of(path) or 0) > last and in_layer(path, last) in held}
        if deeper and not is_recorded_base(case, base):
            depth = max(layer_of(path) or 0 for path in deeper) + 1
            message = f"The adapter has {plural(last + 1, 'layer')}, but the config selects the base's {depth}."
            yield case.fault(
                "error", Code.BASE_LAYER_COUNT, message, "Use the base that it was trained on.", adapter.modules
            )
            bare = [path for path in bare if path not in deeper]
        absent = _idle_entries(case, held | {weight.path for weight in base.weights.values()})
        parents = {name.rsplit(".", up)[0] for name in base.weights for up in (2, 3)}
        if containers := [entry for entry in absent if entry not in _idle_entries(case, parents)]:
            message = f"target_modules lists {some_of(containers)}, which holds layers but is not one. PEFT raises."
            remedy = f"{REPAIR} with --base sets the targets to match."
            yield case.fault("error", Code.TARGET_NOT_IN_BASE, message, remedy, adapter.modules, file=ADAPTER_CONFIG)
        elif absent:
            message = f"target_modules lists {some_of(absent)}, which this base does not have. PEFT passes over it."
            remedy = f"Do nothing, unless it was meant to be trained. {REPAIR} with --base removes it."
            yield case.fault("note", Code.TARGET_NOT_IN_BASE, message, remedy, file=ADAPTER_CONFIG)
    if bare:
        message = (
            f"The config selects {plural(len(bare), 'module')} with no tensors, left as in the base: {some_of(bare)}."
        )
        remedy = f"If they were trained, {EXPORT.lower()}. If not, {REPAIR.lower()} sets the targets to match."
        yield case.fault("warning", Code.TARGET_WITHOUT_TENSORS, message, remedy, file=ADAPTER_CONFIG)


RULES = (untargeted, idle_targets)
