"""What an adapter uses that not every runtime has. `resources/runtimes.toml` says what each does about it."""

from collections import defaultdict

from weighbridge.engine.adapters.adapter import Module
from weighbridge.engine.util.units import some_of

from .case import Case, in_layer, layer_of
from .rules.vocabulary import resized

REWRITABLE = frozenset({"rslora", "rank-pattern", "alpha-pattern", "partial-layers", "regex-targets", "pickle"})
"""Those that a repair can do away with, and keep the output."""


def missing_layers(case: Case) -> dict[str, Module]:
    """Each path that other layers adapt and its own does not, with one of those others."""
    adapter, layers = case.adapter, defaultdict(set)
    kinds = {in_layer(m.path, "*"): m for m in adapter.pairs if layer_of(m.path) is not None and not m.is_parameter}
    if case.base and case.base.is_exact:
        paths = {weight.path for weight in case.base.weights.values()}
    else:
        for module in adapter.modules:
            layers[in_layer(module.path, "*").partition("*")[0]].add(layer_of(module.path) or 0)
        paths = {
            in_layer(module.path, layer)
            for kind, module in kinds.items()
            for layer in range(min(max(layers[kind.partition("*")[0]]) + 1, 1000))
        }
    held = {module.path for module in adapter.modules}
    return {path: kinds[kind] for path in sorted(paths - held) if (kind := in_layer(path, "*")) in kinds}


def features(case: Case) -> dict[str, str]:
    """Each in words."""
    adapter, get = case.adapter, case.adapter.settings.get
    if adapter.format != "peft":
        return {"gguf-format" if adapter.format == "gguf" else "other-format": f"the {adapter.format} format"}
    if method := adapter.settings.other_method:
        return {"other-method": method}
    modules, whole = adapter.pairs, [name for name in adapter.saved if adapter.settings.saves(name)]
    heads = [name for name in whole if {"classifier", "score"} & set(name.split("."))]
    norms = [name for name in whole if "norm" in name]
    others = [name for name in whole if name not in heads and name not in norms]
    plain = [array for name, array in adapter.saved.items() if name not in whole and "base_layer" not in array.name]
    head = next((module for module in modules if module.path.endswith("lm_head")), None)
    weight = case.weight_of(head.weight_name) if head else None
    # With no base, the layers after the last that the config names cannot be seen.
    is_partial = missing_layers(case) or (not case.base and get("layers_to_transform", []) != [])
    found = {
        "dora": any(module.magnitude for module in modules) and "DoRA",
        "rslora": get("use_rslora") and any(module.stored_rank > 1 for module in modules) and "rsLoRA's scale",
        "rank-pattern": any(module.rank != get("r") for module in modules) and "rank_pattern",
        "alpha-pattern": any(module.alpha != get("lora_alpha") for module in modules) and "alpha_pattern",
        "bias": (get("bias", "none") != "none" or get("lora_bias")) and "trained biases",
        "saved-classifier": heads and "a trained classifier",
        "saved-norm": norms and "fully trained norms",
        "saved-module": others and f"modules_to_save ({some_of(others)})",
        "embedding": any(module.is_embedding for module in modules) and "LoRA on the embedding",
        "head": head and "LoRA on lm_head",
        "tied-head": weight and weight.owner != weight.name and "LoRA on a head that the base ties",
        "added-vocabulary": (resized(case) or any(len(each.shape) == 2 for each in plain)) and "resized embeddings",
        "partial-layers": is_partial and "modules that only some layers adapt",
        "altered-base": adapter.settings.altered_base and f"the {adapter.settings.altered_base} initialisation",
        "pickle": adapter.file.suffix != ".safetensors" and "a .bin file",
        "regex-targets": isinstance(get("target_modules"), str)
        and not adapter.settings.takes_all_linear
        and "a regex in target_modules",
        "trainable-tokens": adapter.token_rows and "trainable tokens",
        "expert-parameters": any(module.is_parameter for module in modules) and "target_parameters",
        "replicated-layers": get("layer_replication") and "layer_replication",
        "activated": get("alora_invocation_tokens") and "activated LoRA",
    }
    return {feature: str(words) for feature, words in found.items() if words}
