"""A helper process: has transformers build a base with no values, and say how its weights relate to the files.

PEFT sees the modules of a live model. On disk they may be renamed, tied away, or stored expert by expert.
"""

from typing import Any

from weighbridge.engine.runtime.helper_processes import answer_with

_TASKS = {
    "CAUSAL_LM": "MODEL_FOR_CAUSAL_LM_MAPPING",
    "SEQ_2_SEQ_LM": "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING",
    "SEQ_CLS": "MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING",
    "TOKEN_CLS": "MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING",
    "QUESTION_ANS": "MODEL_FOR_QUESTION_ANSWERING_MAPPING",
    "FEATURE_EXTRACTION": "MODEL_MAPPING",
}


def _build(config: dict[str, Any], wanted: list[str], task: str, trained_on: str) -> Any:
    """Of the classes that the adapter could have been trained on, the one that has most of its weights."""
    import torch
    import transformers

    parsed = transformers.CONFIG_MAPPING[config["model_type"]].from_dict(config)
    own = getattr(transformers, next(iter(config.get("architectures") or ()), ""), None)
    for_task = getattr(transformers, _TASKS.get(task, "MODEL_MAPPING")).get(type(parsed), None)
    usual = [own or for_task] if task not in _TASKS or task.endswith("_LM") else [for_task, own]
    classes: list[Any] = [getattr(transformers, trained_on, None), *usual]
    with torch.device("meta"):
        models = [
            each._from_config(parsed, attn_implementation="eager")
            for each in dict.fromkeys(classes)
            if getattr(each, "config_class", None) is type(parsed)
        ]
    return max(models, key=lambda model: len(model.state_dict().keys() & set(wanted)))


def _kind(module: Any, leaf: str) -> str:
    from torch import nn
    from transformers.pytorch_utils import Conv1D

    kinds = {"linear": nn.Linear, "conv1d": Conv1D, "embedding": nn.Embedding, "conv": nn.modules.conv._ConvNd}
    found = next((kind for kind, layer in kinds.items() if leaf == "weight" and isinstance(module, layer)), "other")
    return "transposed" if found == "other" and getattr(module, "is_transposed", False) else found


def anatomy(config: dict[str, Any], stored: list[str], wanted: list[str], task: str, trained_on: str) -> dict[str, Any]:
    """Only transformers' own classes are used, never code that the config points to."""
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightConverter, dot_natural_key, rename_source_key

    model = _build(config, wanted, task, trained_on)
    model.tie_weights()
    live, owners, head = model.state_dict(keep_vars=True), dict[int, str](), model.get_output_embeddings()
    weights = {}
    for name, tensor in live.items():
        path, _, leaf = name.rpartition(".")
        module = model.get_submodule(path)
        kind = "head" if module is head and leaf == "weight" else _kind(module, leaf)
        weights[name] = [list(tensor.shape), kind, owners.setdefault(id(tensor), name)]

    transforms = get_model_conversion_mapping(model)
    converters = [each for each in transforms if isinstance(each, WeightConverter)]
    renamings = [each for each in transforms if not isinstance(each, WeightConverter)]
    by_pattern = {pattern: each for each in converters for pattern in each.source_patterns}
    sources = {}
    for name in sorted(stored, key=dot_natural_key):
        target, pattern = rename_source_key(name, renamings, converters, model.base_model_prefix, live)
        converter = by_pattern.get(pattern)
        steps = [f"{type(op).__name__} {getattr(op, 'dim', '')}".strip() for op in getattr(converter, "operations", ())]
        target = name if target not in live and name in live else target
        sources[name] = [target, steps, converter.source_patterns.index(pattern) if converter else 0]
    renamed = {name: rename_source_key(name, renamings, [])[0] for name in wanted if name not in live}
    return {"class": type(model).__name__, "weights": weights, "sources": sources, "renamed": renamed}


if __name__ == "__main__":
    answer_with(anatomy)
