"""A helper process that builds a base model on the meta device, and maps its weights to the stored tensors.

PEFT names the modules of a loaded model. In the files, their weights may have other names, be left out because they are
tied, or be stored one expert at a time.
"""

from collections.abc import Iterator
from typing import Any

from weighbridge.engine.runtime.helper_processes import answer_with

_MODEL_MAPPING_BY_TASK = {
    "CAUSAL_LM": "MODEL_FOR_CAUSAL_LM_MAPPING",
    "SEQ_2_SEQ_LM": "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING",
    "SEQ_CLS": "MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING",
    "TOKEN_CLS": "MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING",
    "QUESTION_ANS": "MODEL_FOR_QUESTION_ANSWERING_MAPPING",
    "FEATURE_EXTRACTION": "MODEL_MAPPING",
}


def _candidate_models(config: dict[str, Any], task: str, trained_class: str, text_part: bool) -> Iterator[Any]:
    """Yield a model on the meta device for each class that the adapter may have been trained on, the likeliest first.

    With `text_part`, that includes the classes that take only the language model out of a multimodal one.
    """
    import torch
    import transformers

    parsed = transformers.CONFIG_MAPPING[config["model_type"]].from_dict(config)
    text_config = getattr(parsed, "text_config", None) if text_part else None
    configs = {type(each): each for each in (text_config, parsed) if each is not None}
    saved_class = getattr(transformers, next(iter(config.get("architectures") or ()), ""), None)
    task_class = getattr(transformers, _MODEL_MAPPING_BY_TASK.get(task, "MODEL_MAPPING")).get(type(parsed), None)
    language_model_class = transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(parsed), None)
    if task not in _MODEL_MAPPING_BY_TASK:
        usual_classes = [saved_class or task_class, language_model_class]
    else:
        usual_classes = [saved_class, task_class] if task.endswith("_LM") else [task_class, saved_class]
    for model_class in dict.fromkeys([getattr(transformers, trained_class, None), *usual_classes]):
        # Some model types have no classes of their own, and are saved as those of another type.
        own_config = configs.get(
            getattr(model_class, "config_class", object), parsed if model_class is saved_class else None
        )
        if model_class and own_config:
            try:
                with torch.device("meta"):
                    model = model_class._from_config(own_config, attn_implementation="eager")
            except (AttributeError, KeyError, TypeError, ValueError):  # The config lacks what this class needs.
                continue
            yield model


def _weight_kind(module: Any, attribute: str) -> str:
    from torch import nn
    from transformers.pytorch_utils import Conv1D

    kinds = {"linear": nn.Linear, "conv1d": Conv1D, "embedding": nn.Embedding, "conv": nn.modules.conv._ConvNd}
    for kind, layer_class in kinds.items():
        if attribute == "weight" and isinstance(module, layer_class):
            return kind
    return "transposed" if getattr(module, "is_transposed", False) else "other"


def _describe_conversion(operation: Any) -> str:
    """Return the name of one of transformers' conversions, with its axes, as in "Transpose 1 2 if needed"."""
    axes = [str(getattr(operation, name)) for name in ("dim", "dim0", "dim1") if hasattr(operation, name)]
    return " ".join([type(operation).__name__, *axes]) + (" if needed" if getattr(operation, "check_dims", 0) else "")


def model_structure(
    config: dict[str, Any],
    stored_names: list[str],
    adapted_names: list[str],
    task: str,
    trained_class: str,
    text_part: bool,
) -> dict[str, Any]:
    """Describe the model that transformers would load, using its own classes and never code that the config names.

    Of the classes that can load the stored tensors, it is the one that has the most of the weights in `adapted_names`.

    The answer has these keys:
        class         the model's class name
        weights       for each loaded weight: its shape, its kind, and the first weight that it is tied to
        sources       for each stored tensor: the weight that it loads into, the conversions, and its position
        renamed       for each adapted name that the model lacks: the name that transformers would convert it to
        is_text_part  whether the class is only the language model of a multimodal model
    """
    best: dict[str, Any] = {}
    best_count = -1
    for model in _candidate_models(config, task, trained_class, text_part):
        structure = _describe(model, stored_names, adapted_names)
        weights, renamed = structure["weights"], structure["renamed"]
        is_text_part = "text_config" in config and not hasattr(model.config, "text_config")
        found = [name for name in map(renamed.get, adapted_names, adapted_names) if name in weights]
        if is_text_part and {target for target, _, _ in structure["sources"].values()}.isdisjoint(found):
            continue  # This class cannot load the multimodal model's files, and would get random weights.
        if len(found) > best_count:
            best, best_count = structure | {"is_text_part": is_text_part}, len(found)
        if best_count == len(adapted_names):
            break
    return best


def _describe(model: Any, stored_names: list[str], adapted_names: list[str]) -> dict[str, Any]:
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightConverter, dot_natural_key, rename_source_key

    model.tie_weights()
    state_dict, head = model.state_dict(keep_vars=True), model.get_output_embeddings()
    weights, tie_owners = {}, dict[int, str]()
    for name, tensor in state_dict.items():
        path, _, attribute = name.rpartition(".")
        module = model.get_submodule(path)
        kind = "head" if module is head and attribute == "weight" else _weight_kind(module, attribute)
        weights[name] = [list(tensor.shape), kind, tie_owners.setdefault(id(tensor), name)]

    transforms = get_model_conversion_mapping(model)
    converters = [each for each in transforms if isinstance(each, WeightConverter)]
    renamings = [each for each in transforms if not isinstance(each, WeightConverter)]
    by_pattern = {pattern: each for each in converters for pattern in each.source_patterns}
    sources = {}
    for name in sorted(stored_names, key=dot_natural_key):
        target, pattern = rename_source_key(name, renamings, converters, model.base_model_prefix, state_dict)
        converter = by_pattern.get(pattern)
        steps = [_describe_conversion(operation) for operation in getattr(converter, "operations", ())]
        target = name if target not in state_dict and name in state_dict else target
        sources[name] = [target, steps, converter.source_patterns.index(pattern) if converter else 0]
    renamed = {name: rename_source_key(name, renamings, [])[0] for name in adapted_names if name not in state_dict}
    return {"class": type(model).__name__, "weights": weights, "sources": sources, "renamed": renamed}


if __name__ == "__main__":
    answer_with(model_structure)
