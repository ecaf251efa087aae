"""A helper process in which transformers loads a checkpoint's tensor names and shapes, without any values."""

import re
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from weighbridge.engine.runtime.helper_processes import answer_with, short_message

from .config.classes import auto_classes, auto_mappings, declared_class_name, find_model_class
from .config.nesting import find_renames
from .config.trial import Trial

_NOT_THE_CONFIGS_FAULT = (MemoryError, OSError, ImportError, NotImplementedError)
_WRAPPER_CLASS = re.compile(r"FSDP(?=.)|(Peft|Auto)Model(?=For)")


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
    if is_native:
        trial = _load_as_declared(config, tensors)
    elif isinstance(model_type, str) and model_type and model_type.lower() not in transformers.CONFIG_MAPPING:
        trial = _unknown(model_type)
    else:
        trial = _load_by_class_name(config, tensors)
    return {key: value for key, value in asdict(replace(trial, is_native=is_native)).items() if value}


def _unknown(name: object) -> Trial:
    import transformers

    return Trial(unsupported=f"transformers {transformers.__version__} does not know {name}")


def _load_by_class_name(config: dict[str, Any], tensors: _Tensors) -> Trial:
    """Load a model whose `model_type` is absent or miswritten as the class that its config names."""
    if not (named := find_model_class(name := declared_class_name(config))):
        return _unknown(name or config.get("model_type"))
    fix = {"model_type": named.config_class.model_type}
    trial = _load(named, config | fix, tensors)
    return replace(trial, has_wrong_architecture=True, architecture_fix=fix if trial.fits else {})


def _load_as_declared(config: dict[str, Any], tensors: _Tensors) -> Trial:
    """Load the class that the config names. If that contradicts its `model_type`, find out which of them is right."""
    import transformers

    config_class, name = transformers.CONFIG_MAPPING[config["model_type"]], declared_class_name(config)
    named = find_model_class(name)
    if name is None:
        if not (headless := next(iter(auto_classes(transformers.MODEL_MAPPING, config_class)), None)):
            return _unknown(f"a default class for {config['model_type']}")
        trial = _load(headless, config, tensors)
        return replace(trial, class_name="", has_wrong_architecture=trial.fits and bool(config.get("architectures")))
    if named and named.config_class.model_type == config_class.model_type:
        trial = _load(named, config, tensors)
        if isinstance(config["architectures"], str):
            return _corrected_to(named, trial)
        return _with_text_class(trial, config, tensors) if trial.was_loaded and trial.fault_count else trial
    own_classes = {each for mapping in auto_mappings() for each in auto_classes(mapping, config_class)}
    is_a_part = named and named.config_class in config_class.sub_configs.values() and not named.can_generate()
    if named in own_classes or is_a_part:  # Such as CLIPTextModel, with the config of the whole of CLIP.
        return _load(named, config, tensors)
    if not named:
        return _load_misnamed(name, own_classes, config, tensors)
    trial = _settle_contradiction(named, config_class, config, tensors._replace(may_rename=False))
    return (
        trial if trial.fits or not tensors.may_rename else _settle_contradiction(named, config_class, config, tensors)
    )


def _load_misnamed(name: str, own_classes: set[Any], config: dict[str, Any], tensors: _Tensors) -> Trial:
    """Load the class that an unknown `name` stands for, as FSDPLlamaForCausalLM and LLaMAForCausalLM do.

    A name with another prefix may be that of a design of its own, so it counts only if the tensors fit exactly.
    """
    wrapper = _WRAPPER_CLASS.match(name)
    plain = name[wrapper.end() if wrapper else 0 :].lower()
    for each in sorted(own_classes, key=lambda each: (-len(each.__name__), each.__name__)):
        own = each.__name__.lower()
        if own == plain or (wrapper and own.endswith(plain)):
            return _corrected_to(each, _load(each, config, tensors))
        if plain.endswith(own) and (trial := _load(each, config, tensors)).fits and not trial.unexpected:
            return _corrected_to(each, trial)
    return _unknown(name)


def _corrected_to(model_class: Any, trial: Trial) -> Trial:
    fix = {"architectures": [model_class.__name__]}
    return replace(trial, has_wrong_architecture=True, architecture_fix=fix) if trial.was_loaded else trial


def _with_text_class(trial: Trial, config: dict[str, Any], tensors: _Tensors) -> Trial:
    """Name the class of a multimodal model's language model, if the tensors are exactly those of that class."""
    import transformers

    text = config.get("text_config")
    if isinstance(text, dict) and text.get("model_type") in transformers.CONFIG_MAPPING:
        config_class = transformers.CONFIG_MAPPING[text["model_type"]]
        for each in auto_classes(transformers.MODEL_FOR_CAUSAL_LM_MAPPING, config_class):
            alone = _load(each, text, tensors._replace(may_rename=False))
            if alone.fits and not alone.unexpected:
                return replace(trial, text_class=each.__name__, renames={})
    return trial


def _settle_contradiction(named: Any, config_class: Any, config: dict[str, Any], tensors: _Tensors) -> Trial:
    """Load the class that the auto classes pick for the `model_type`, and also the `named` class, to see which fits."""
    import transformers

    for_same_task = (each for each in auto_mappings() if named in auto_classes(each, named.config_class))
    mappings = [*for_same_task, transformers.MODEL_FOR_CAUSAL_LM_MAPPING, transformers.MODEL_MAPPING]
    picked = next((each for mapping in mappings for each in auto_classes(mapping, config_class)), None)
    by_type = _load(picked, config, tensors) if picked else _unknown(f"a class for {config_class.model_type}")
    type_fix = {"model_type": named.config_class.model_type}
    by_name = _load(named, config | type_fix, tensors)
    fitting = [(by_type, {"architectures": [by_type.class_name]}), (by_name, type_fix)]
    fitting = [(trial, fix) for trial, fix in fitting if trial.fits]
    fewest_dropped = min((len(trial.unexpected) for trial, _ in fitting), default=0)
    fixes = [fix for trial, fix in fitting if len(trial.unexpected) == fewest_dropped]
    fix = fixes[0] if len(fixes) == 1 else {}
    return replace(by_name if fix == type_fix else by_type, has_wrong_architecture=True, architecture_fix=fix)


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
    base = f"{model.base_model_prefix}."
    if trial.missing and model.base_model is not model:
        trial = replace(trial, is_headless=not any(name.startswith(base) for name in (*tensors.shapes, *trial.missing)))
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
            is_unknown_name = isinstance(cause, KeyError) and " " not in str(cause)  # Such as an activation's.
            return Trial(bad_config=f"it does not know {cause}" if is_unknown_name else short_message(cause))
    return Trial(unknown=short_message(error))


if __name__ == "__main__":
    answer_with(trial_load)
