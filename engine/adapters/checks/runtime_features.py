"""Detects the features of an adapter that not every serving runtime supports.

`resources/runtimes.toml` says what each runtime does with each feature.
"""

from collections import defaultdict

from weighbridge.engine.adapters.adapter import LoraModule
from weighbridge.engine.util.units import abbreviated_list

from .context import AdapterContext, layer_index, layer_template, with_layer_index
from .rules.vocabulary import resized_weights

REMOVABLE_BY_REPAIR = frozenset(
    {"rslora", "rank-pattern", "alpha-pattern", "partial-layers", "regex-targets", "pickle", "text-only-paths"}
)
"""The features that a repair can rewrite away without changing the adapter's output."""
_MAX_ASSUMED_LAYERS = 1000


def modules_missing_from_layers(context: AdapterContext) -> dict[str, LoraModule]:
    """Find the modules that have no LoRA although the same module in another layer has one.

    Each such path is mapped to one of those other layers' modules, whose shapes it would share.
    """
    adapter = context.adapter
    examples = {
        layer_template(module.path): module
        for module in adapter.valid_modules
        if layer_index(module.path) is not None and not module.is_parameter
    }
    if context.base and context.base.has_exact_names:
        paths = {weight.path for weight in context.base.weights.values()}
    else:  # Without a base, assume that each stack of layers ends with its last adapted layer.
        depths: dict[str, int] = defaultdict(int)
        for module in adapter.modules:
            stack = layer_template(module.path).partition("*")[0]
            depths[stack] = max(depths[stack], (layer_index(module.path) or 0) + 1)
        paths = {
            with_layer_index(module.path, layer)
            for template, module in examples.items()
            for layer in range(min(depths[template.partition("*")[0]], _MAX_ASSUMED_LAYERS))
        }
    unadapted = sorted(paths - {module.path for module in adapter.modules})
    return {path: examples[template] for path in unadapted if (template := layer_template(path)) in examples}


def used_features(context: AdapterContext) -> dict[str, str]:
    """Map the key of each feature that the adapter uses to a description for messages."""
    adapter, settings = context.adapter, context.adapter.settings
    if adapter.format != "peft":
        return {"gguf-format" if adapter.format == "gguf" else "other-format": f"the {adapter.format} format"}
    if method := settings.other_method:
        return {"other-method": method}
    modules = adapter.valid_modules
    saved = [name for name in adapter.full_weights if settings.is_in_modules_to_save(name)]
    saved_heads = [name for name in saved if {"classifier", "score"} & set(name.split("."))]
    saved_norms = [name for name in saved if "norm" in name]
    saved_others = [name for name in saved if name not in saved_heads and name not in saved_norms]
    # PEFT saves the embeddings by itself, outside modules_to_save, once they have been resized.
    has_saved_embeddings = any(
        name not in saved and "base_layer" not in array.name and len(array.shape) == 2
        for name, array in adapter.full_weights.items()
    )
    head = next((module for module in modules if module.path.endswith("lm_head")), None)
    head_weight = context.base_weight(head.weight_name) if head else None
    # Without a base, there may be more layers after the last one in layers_to_transform.
    skips_layers = modules_missing_from_layers(context) or (
        not context.base and settings.get("layers_to_transform", []) != []
    )
    has_regex_targets = isinstance(settings.get("target_modules"), str) and not settings.targets_all_linear
    features = (
        ("dora", "DoRA", any(module.magnitude for module in modules)),
        ("rslora", "rsLoRA scaling", settings.get("use_rslora") and any(each.stored_rank > 1 for each in modules)),
        ("rank-pattern", "rank_pattern", any(module.rank != settings.get("r") for module in modules)),
        ("alpha-pattern", "alpha_pattern", any(module.alpha != settings.get("lora_alpha") for module in modules)),
        ("bias", "trained biases", settings.get("bias", "none") != "none" or settings.get("lora_bias")),
        ("saved-classifier", "a trained classifier head", saved_heads),
        ("saved-norm", "fully trained norm layers", saved_norms),
        ("saved-module", f"modules_to_save ({abbreviated_list(saved_others)})", saved_others),
        ("embedding", "LoRA on the embedding", any(module.is_embedding for module in modules)),
        ("head", "LoRA on lm_head", head),
        ("tied-head", "LoRA on an lm_head that is tied to the embedding", head_weight and head_weight.is_tied_copy),
        ("added-vocabulary", "resized embeddings", resized_weights(context) or has_saved_embeddings),
        ("partial-layers", "LoRA on only some of the layers", skips_layers),
        ("altered-base", f"the {settings.base_altering_init} initialisation", settings.base_altering_init),
        ("pickle", "a .bin weights file", adapter.file.suffix != ".safetensors"),
        ("regex-targets", "a regex in target_modules", has_regex_targets),
        ("text-only-paths", "module paths for the language model alone", context.base and context.base.is_text_part),
        ("trainable-tokens", "trainable tokens", adapter.token_rows),
        ("expert-parameters", "target_parameters", any(module.is_parameter for module in modules)),
        ("replicated-layers", "layer_replication", settings.get("layer_replication")),
        ("activated", "activated LoRA (aLoRA)", settings.get("alora_invocation_tokens")),
    )
    return {key: description for key, description, is_used in features if is_used}
