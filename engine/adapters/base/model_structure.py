"""A helper process that builds a base model on the meta device, and maps its weights to the stored tensors.

PEFT names the modules of a loaded model. In the files, their weights may have other names, be left out because they are
tied, or be stored one expert at a time.
"""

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


def _build_model(config: dict[str, Any], adapted_names: list[str], task: str, trained_class: str) -> Any:
    """Return the model, on the meta device, that has the most of the weights named in `adapted_names`.

    One model is built for each transformers class that the adapter may have been trained on.
    """
    import torch
    import transformers

    parsed = transformers.CONFIG_MAPPING[config["model_type"]].from_dict(config)
    saved_class = getattr(transformers, next(iter(config.get("architectures") or ()), ""), None)
    task_class = getattr(transformers, _MODEL_MAPPING_BY_TASK.get(task, "MODEL_MAPPING")).get(type(parsed), None)
    may_have_new_head = task in _MODEL_MAPPING_BY_TASK and not task.endswith("_LM")
    usual_classes = [task_class, saved_class] if may_have_new_head else [saved_class or task_class]
    classes: list[Any] = [getattr(transformers, trained_class, None), *usual_classes]
    with torch.device("meta"):
        models = [
            each._from_config(parsed, attn_implementation="eager")
            for each in dict.fromkeys(classes)
            if getattr(each, "config_class", None) is type(parsed)
        ]
    return max(models, key=lambda model: len(model.state_dict().keys() & set(adapted_names)))


def _weight_kind(module: Any, attribute: str) -> str:
    from torch import nn
    from transformers.pytorch_utils import Conv1D

    kinds = {"linear": nn.Linear, "conv1d": Conv1D, "embedding": nn.Embedding, "conv": nn.modules.conv._ConvNd}
    for kind, layer_class in kinds.items():
        if attribute == "weight" and isinstance(module, layer_class):
            return kind
    return "transposed" if getattr(module, "is_transposed", False) else "other"


def model_structure(
    config: dict[str, Any], stored_names: list[str], adapted_names: list[str], task: str, trained_class: str
) -> dict[str, Any]:
    """Describe the model that transformers would load, using its own classes and never code that the config names.

    The answer has these keys:
        class    the model's class name
        weights  for each loaded weight: its shape, its kind, and the first weight that it is tied to
        sources  for each stored tensor: the weight that it loads into, the conversions on the way, and its position
        renamed  for each adapted name that the model lacks: the name that transformers would convert it to
    """
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightConverter, dot_natural_key, rename_source_key

    model = _build_model(config, adapted_names, task, trained_class)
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
        steps = [f"{type(op).__name__} {getattr(op, 'dim', '')}".strip() for op in getattr(converter, "operations", ())]
        target = name if target not in state_dict and name in state_dict else target
        sources[name] = [target, steps, converter.source_patterns.index(pattern) if converter else 0]
    renamed = {name: rename_source_key(name, renamings, [])[0] for name in adapted_names if name not in state_dict}
    return {"class": type(model).__name__, "weights": weights, "sources": sources, "renamed": renamed}


if __name__ == "__main__":
    answer_with(model_structure)
