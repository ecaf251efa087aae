"""Checks that an adapter's module paths and shapes match the given base model."""

from collections.abc import Iterator

from weighbridge.engine.adapters.base.recorded_base import is_recorded_base
from weighbridge.engine.adapters.checks.context import REPAIR, AdapterContext, Fault, layer_index, layer_template
from weighbridge.engine.adapters.settings import in_task_head
from weighbridge.engine.api.codes import Code
from weighbridge.engine.checkpoints.file_names import ADAPTER_CONFIG
from weighbridge.engine.util.units import abbreviated_list, format_shape, plural

from .vocabulary import resized_weights

_USE_THE_RIGHT_BASE = "Use the base model that the adapter was trained on, or retrain it on this one."


def _wrong_base_remedy(context: AdapterContext) -> str:
    recorded = context.adapter.settings.get("base_model_name_or_path")
    return f"{_USE_THE_RIGHT_BASE} The adapter's config names {recorded}." if recorded else _USE_THE_RIGHT_BASE


def nesting_mismatch(context: AdapterContext) -> Iterator[Fault]:
    """Report module paths that differ from the base model's only by a prefix such as `language_model.`."""
    if not (context.base and context.adapter.is_peft_lora and context.base.has_exact_names):
        return
    outer = context.adapter.outer_prefixes  # `names` reports a prefix that is merely on the wrong side of PEFT's.
    misnested = {
        name: weight for name, weight in context.misnested_weights.items() if weight.name != outer.get(name, "") + name
    }
    if misnested:
        name, weight = next(iter(misnested.items()))
        modules = [module for module in context.adapter.modules if module.weight_name in misnested]
        message = (
            f"The adapter has {plural(len(misnested), 'module path')} with another prefix than in "
            f"{context.base.class_name or 'the base model'}: {name.removesuffix('.weight')} should be {weight.path}. "
            "PEFT only warns, and runs without those modules."
        )
        remedy = f"Run {REPAIR} with --base to rename them."
        yield context.fault("error", Code.NESTING_MISMATCH, message, remedy, modules)
        return
    for module, weight in context.with_base_weights(context.adapter.modules):
        if module.weight_name in context.base.aliases and "language_model" in weight.name:
            message = (
                "The adapter's module paths come from an older version of transformers. PEFT converts them on loading, "
                f"for example {module.path} to {weight.path}."
            )
            yield context.fault("note", Code.NESTING_MISMATCH, message, "No action is needed.", [module])
            return


def text_only_paths(context: AdapterContext) -> Iterator[Fault]:
    """Note an adapter for the language model of a multimodal base, which only one of transformers' classes fits."""
    if context.base and context.base.is_text_part and context.adapter.is_peft_lora:
        message = (
            f"The adapter's module paths are those of {context.base.class_name}, the language model of this multimodal "
            "model. PEFT applies it to that class, but not to the whole model."
        )
        remedy = (
            "Load the base model with that class, or merge the adapter. For the whole model, as a server loads it, run "
            f"{REPAIR} with --base and --runtime."
        )
        yield context.fault("note", Code.NESTING_MISMATCH, message, remedy)


def modules_not_in_base(context: AdapterContext) -> Iterator[Fault]:
    """Report modules that the base model lacks, because it has fewer layers or other module names."""
    if not (base := context.base):
        return
    if not (unmatched := [each for each in context.adapter.modules if not context.base_weight(each.weight_name)]):
        return
    layer_counts: dict[str, int] = {}
    for name in (*base.weights, *base.aliases):
        template = layer_template(name)
        layer_counts[template] = max(layer_counts.get(template, 0), (layer_index(name) or 0) + 1)
    too_deep = [
        module
        for module in unmatched
        if (count := layer_counts.get(layer_template(module.weight_name))) and (layer_index(module.path) or 0) >= count
    ]
    if too_deep:
        deepest = max(too_deep, key=lambda module: layer_index(module.path) or 0)
        message = (
            f"The adapter has modules up to layer {layer_index(deepest.path)}, but the base model has only "
            f"{plural(layer_counts[layer_template(deepest.weight_name)], 'layer')}. "
            f"{context.format_count(too_deep)} would be dropped."
        )
        yield context.fault("error", Code.BASE_LAYER_COUNT, message, _wrong_base_remedy(context), too_deep)
    too_deep_paths = {module.path for module in too_deep}
    if others := [module for module in unmatched if module.path not in too_deep_paths]:
        count_text, paths = context.format_count(others), abbreviated_list([module.path for module in others])
        if not base.has_exact_names:
            message = f"{count_text} were not checked against the base model, which names its weights differently: "
            remedy = "Give the base model in the format that the adapter was trained on."
            yield context.fault("note", Code.BASE_UNCHECKED, f"{message}{paths}.", remedy, others)
        else:
            code = Code.TARGET_NOT_IN_BASE if len(others) == len(context.adapter.modules) else Code.MODULE_NOT_IN_BASE
            message = f"{count_text} do not exist in this base model: {paths}."
            yield context.fault("error", code, message, _wrong_base_remedy(context), others)


def full_weights_not_in_base(context: AdapterContext) -> Iterator[Fault]:
    """Warn about whole tensors in the adapter's file that replace no weight of the base model."""
    base, adapter = context.base, context.adapter
    if not (base and base.has_exact_names and len(context.with_base_weights(adapter.modules)) == len(adapter.modules)):
        return
    if names := [name for name in adapter.full_weights if not context.base_weight(name)]:
        message = (
            f"The adapter holds {abbreviated_list(names)}, which {base.class_name or 'the base model'} does not have. "
            "PEFT and `weighbridge merge` leave such weights out."
        )
        remedy = "If the model needs them, as it does a task's head, correct task_type in the adapter's config."
        yield context.fault(
            "warning", Code.MODULE_NOT_IN_BASE, message, remedy, tensor=adapter.full_weights[names[0]].name
        )


def shape_mismatches(context: AdapterContext) -> Iterator[Fault]:
    """Report the adapter's tensors whose shapes do not fit the base model.

    Differences in vocabulary size are left out, because `resized_vocabulary` reports those.
    """
    resized = resized_weights(context)
    mismatched = [
        (module, weight.layer_shape)
        for module, weight in context.with_base_weights(context.adapter.valid_modules)
        if module.layer_shape[1:] != weight.layer_shape[1:] and weight.name not in resized
        if not (in_task_head(module.path) and module.layer_shape.inputs == weight.layer_shape.inputs)
    ]
    differences = [
        f"{module.path} maps {module.layer_shape.inputs:,} features to {module.layer_shape.outputs:,}, but the base "
        f"model's layer maps {expected.inputs:,} to {expected.outputs:,}"
        for module, expected in mismatched
    ]
    differences += _replaced_weight_differences(context, resized)
    if differences:
        message = (
            f"The adapter's shapes do not match the base model's in {plural(len(differences), 'place')}: "
            f"{differences[0]}."
        )
        remedy = _wrong_base_remedy(context)
        if mismatched and all(
            module.is_parameter and (module.layer_shape.inputs, module.layer_shape.outputs) == expected[1:]
            for module, expected in mismatched
        ):
            remedy = (
                "The shapes are transposed, as in an adapter saved by PEFT 0.18, which swapped the inputs and "
                "outputs of experts. Load the adapter with PEFT 0.18, or retrain it."
            )
        yield context.fault("error", Code.BASE_SHAPE_MISMATCH, message, remedy, [module for module, _ in mismatched])


def _replaced_weight_differences(context: AdapterContext, resized: dict[str, int]) -> Iterator[str]:
    """Describe each full weight or block of trainable-token rows that does not fit its base weight."""
    settings = context.adapter.settings
    for name, array in context.adapter.full_weights.items():
        if (weight := context.base_weight(name)) and array.elements and weight.name not in resized:
            first_axis = 1 if in_task_head(name) else 0  # A task head has one row per label, whatever the base has.
            if array.shape[first_axis:] != weight.shape[first_axis:]:
                yield f"{name} is {format_shape(array.shape)}, but the base model's is {format_shape(weight.shape)}"
    for name, array in context.adapter.token_rows.items():
        if (weight := context.base_weight(name)) and weight.shape:
            max_id = max(settings.trainable_token_ids(name), default=0)
            if array.shape[1:] != weight.shape[1:] or max_id >= resized.get(weight.name, weight.shape[0]):
                yield f"the trainable tokens' rows do not fit into {name}, which is {format_shape(weight.shape)}"


def other_base_model(context: AdapterContext) -> Iterator[Fault]:
    """Report a base model whose GGUF architecture, or whose name, differs from the one that the adapter records."""
    if not (base := context.base):
        return
    adapter = context.adapter
    expected, actual = (each.get("general.architecture") for each in (adapter.metadata, base.checkpoint.metadata))
    if expected and actual and expected != actual:
        message = f"The adapter is for the {expected} architecture, but the base is {actual}. llama.cpp refuses it."
        yield context.fault("error", Code.BASE_SHAPE_MISMATCH, message, _USE_THE_RIGHT_BASE, adapter.modules)
    if is_recorded_base(adapter, base) is False:
        message = (
            f"The adapter was trained on {adapter.settings.get('base_model_name_or_path')}, but the given base model "
            f"is {base.source.name}. Shapes cannot prove that the two have the same weights."
        )
        remedy = "No action is needed if this is a copy of that model. On other weights, the adapter answers badly."
        yield context.fault("note", Code.BASE_NAME_DIFFERS, message, remedy, file=ADAPTER_CONFIG)
