"""A helper process in which transformers loads a checkpoint's tensor names and shapes, without any values."""

from dataclasses import asdict, replace
from typing import Any, NamedTuple

from weighbridge.engine.runtime.helper_processes import answer_with, short_message

from .config.nesting import find_renames
from .config.trial import Trial

_NOT_THE_CONFIGS_FAULT = (MemoryError, OSError, ImportError, NotImplementedError)


class _Tensors(NamedTuple):
    shapes: dict[str, list[int]]
    packed_shapes: list[list[int]]
    may_rename: bool


def trial_load(
    config: dict[str, Any], shapes: dict[str, list[int]], packed_shapes: list[list[int]], may_rename: bool
) -> dict[str, Any]:
    """Load empty tensors of these shapes into the config's model, and return the fields of a `Trial`.

    `packed_shapes` are those of quantised weights, which are no evidence of a mismatch. With `may_rename`, tensors that
    do not load are looked for under another nesting. Only transformers' own classes are used, never custom code.
    """
    import transformers

    tensors = _Tensors(shapes, packed_shapes, may_rename)
    model_type = config.get("model_type")
    is_native = isinstance(model_type, str) and model_type in transformers.CONFIG_MAPPING
    trial = _load_as_declared(config, tensors) if is_native or model_type is None else _unknown(model_type)
    return {key: value for key, value in asdict(replace(trial, is_native=is_native)).items() if value}


def _unknown(name: object) -> Trial:
    import transformers

    return Trial(unsupported=f"transformers {transformers.__version__} does not know {name}")


def _load_as_declared(config: dict[str, Any], tensors: _Tensors) -> Trial:
    """Load the class that the config names. If that contradicts its `model_type`, find out which of them is right."""
    import transformers

    names = config.get("architectures") or [None]
    if not isinstance(names, list) or not isinstance(name := names[0], str | None):
        return Trial(bad_config="architectures must be a list of class names")
    named = _model_class(name)
    if "model_type" not in config:
        if not named:
            return _unknown(name)
        fix = {"model_type": named.config_class.model_type}
        trial = _load(named, config | fix, tensors)
        return replace(trial, has_wrong_architecture=True, architecture_fix=fix if trial.fits else {})

    config_class = transformers.CONFIG_MAPPING[config["model_type"]]
    if name is None:
        if not (headless := next(iter(_auto_classes(transformers.MODEL_MAPPING, config_class)), None)):
            return _unknown(f"a default class for {config['model_type']}")
        return replace(_load(headless, config, tensors), class_name="")
    if named and named.config_class.model_type == config_class.model_type:
        return _load(named, config, tensors)
    own_classes = {each for mapping in _auto_mappings() for each in _auto_classes(mapping, config_class)}
    is_a_part = named and named.config_class in config_class.sub_configs.values() and not named.can_generate()
    if named in own_classes or is_a_part:  # Such as CLIPTextModel, with the config of the whole of CLIP.
        return _load(named, config, tensors)
    if named:
        return _settle_contradiction(named, config_class, config, tensors._replace(may_rename=False))
    # FSDP saves LlamaForCausalLM as FSDPLlamaForCausalLM, and early conversions spelt it LLaMAForCausalLM.
    for each in sorted(own_classes, key=lambda each: -len(each.__name__)):
        if name.lower().endswith(each.__name__.lower()) and (trial := _load(each, config, tensors)).fits:
            return replace(trial, has_wrong_architecture=True, architecture_fix={"architectures": [each.__name__]})
    return _unknown(name)


def _settle_contradiction(named: Any, config_class: Any, config: dict[str, Any], tensors: _Tensors) -> Trial:
    """Load the class that the auto classes pick for the `model_type`, and also the `named` class, to see which fits."""
    import transformers

    for_same_task = (each for each in _auto_mappings() if named in _auto_classes(each, named.config_class))
    mappings = [*for_same_task, transformers.MODEL_FOR_CAUSAL_LM_MAPPING, transformers.MODEL_MAPPING]
    picked = next((each for mapping in mappings for each in _auto_classes(mapping, config_class)), None)
    by_type = _load(picked, config, tensors) if picked else _unknown(f"a class for {config_class.model_type}")
    type_fix = {"model_type": named.config_class.model_type}
    by_name = _load(named, config | type_fix, tensors)
    fitting = [(by_type, {"architectures": [by_type.class_name]}), (by_name, type_fix)]
    fitting = [(trial, fix) for trial, fix in fitting if trial.fits]
    fewest_dropped = min((len(trial.unexpected) for trial, _ in fitting), default=0)
    fixes = [fix for trial, fix in fitting if len(trial.unexpected) == fewest_dropped]
    fix = fixes[0] if len(fixes) == 1 else {}
    return replace(by_name if fix == type_fix else by_type, has_wrong_architecture=True, architecture_fix=fix)


def _model_class(name: str | None) -> Any:
    """Return transformers' own model class of this name, or None."""
    import transformers

    try:
        found = getattr(transformers, name or "")
        return found if issubclass(found, transformers.PreTrainedModel) and found.config_class else None
    except (AttributeError, TypeError, ImportError):
        return None


def _auto_mappings() -> list[Any]:
    """Return the tables from which the auto classes pick a model class, one for each task."""
    from transformers.models.auto import modeling_auto

    tables = vars(modeling_auto).items()
    return [table for name, table in tables if name.startswith("MODEL_") and name.endswith("_MAPPING")]


def _auto_classes(mapping: Any, config_class: Any) -> tuple[Any, ...]:
    found = mapping.get(config_class, None) or ()
    return found if isinstance(found, tuple) else (found,)


def _parse(config: dict[str, Any], wanted_class: Any) -> Any:
    """Parse the config as its `model_type` says, and return it, or else its part that is of the `wanted_class`."""
    import transformers

    is_registered = config["model_type"] in transformers.CONFIG_MAPPING
    parsed = (transformers.CONFIG_MAPPING[config["model_type"]] if is_registered else wanted_class).from_dict(config)
    parts = [parsed, *(getattr(parsed, name, None) for name in parsed.sub_configs)]
    return next((part for part in parts if isinstance(part, wanted_class)), parsed)


def _load(model_class: Any, config: dict[str, Any], tensors: _Tensors) -> Trial:
    import torch

    try:
        parsed = _parse(config, model_class.config_class)
    except _NOT_THE_CONFIGS_FAULT:
        raise
    except Exception as error:
        return Trial(bad_config=short_message(error))
    try:
        model, loading_info = model_class.from_pretrained(
            None,
            config=parsed,
            state_dict={name: torch.empty(shape, device="meta") for name, shape in tensors.shapes.items()},
            attn_implementation="eager",
            device_map="meta",
            use_kernels=False,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
    except Exception as error:
        return Trial(unconvertible=True) if "CONVERSION" in str(error) else _explain_failure(model_class, parsed, error)
    trial = Trial(
        class_name=model_class.__name__,
        tied=sorted(model.get_expanded_tied_weights_keys(all_submodels=True)),
        missing=sorted(loading_info["missing_keys"]),
        unexpected=sorted(loading_info["unexpected_keys"]),
        mismatched=[
            [name, list(stored), list(implied)]
            for name, stored, implied in loading_info["mismatched_keys"]
            if list(stored) not in tensors.packed_shapes and not (tensors.packed_shapes and "experts" in name)
        ],
    )
    if tensors.may_rename and trial.missing and (renames := find_renames(model, tensors.shapes)):
        shapes = {renames.get(name, name): shape for name, shape in tensors.shapes.items()}
        renamed = _load(model_class, config, tensors._replace(shapes=shapes, may_rename=False))
        if renamed.was_loaded and 2 * renamed.fault_count < trial.fault_count:
            return replace(renamed, renames=renames)
    return trial


def _explain_failure(model_class: Any, parsed: Any, error: Exception) -> Trial:
    """Blame the config for a failed load only if the model cannot be built from it, whatever the tensors."""
    import torch

    try:
        with torch.device("meta"):
            model_class._from_config(parsed, attn_implementation="eager")
    except _NOT_THE_CONFIGS_FAULT:
        pass
    except Exception as cause:
        if "meta" not in str(cause):
            return Trial(bad_config=short_message(cause))
    return Trial(unknown=short_message(error))


if __name__ == "__main__":
    answer_with(trial_load)
