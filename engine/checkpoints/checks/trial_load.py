"""A helper process in which transformers loads a checkpoint's tensor names and shapes, without any values."""

from typing import Any

from weighbridge.engine.runtime.helper_processes import answer_with, short_message


def trial_load(config: dict[str, Any], shapes: dict[str, list[int]]) -> dict[str, Any]:
    """Load empty tensors of these shapes into the config's model, and return the missing, unused and misshapen ones.

    If that fails, the result has the key "bad_config", "unconvertible" or "unknown" instead. Only transformers' own
    classes are used, never code that the config points to.
    """
    import torch
    import transformers

    name = next(iter(config.get("architectures") or ()), None)
    try:
        config_class = transformers.CONFIG_MAPPING[config["model_type"]]
        model_class = getattr(transformers, name) if name else transformers.MODEL_MAPPING[config_class]
        if model_class.config_class.model_type != config_class.model_type:
            raise KeyError(name)
    except (KeyError, AttributeError, TypeError, ImportError):
        return {"unknown": f"transformers {transformers.__version__} does not know {name or config['model_type']}"}
    try:
        parsed = config_class.from_dict(config)
    except (MemoryError, OSError, ImportError):  # Not the config's fault.
        raise
    except Exception as error:
        return {"bad_config": short_message(error)}
    try:
        _, loading_info = model_class.from_pretrained(
            None,
            config=parsed,
            state_dict={name: torch.empty(shape, device="meta") for name, shape in shapes.items()},
            attn_implementation="eager",
            device_map="meta",
            use_kernels=False,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
    except Exception as error:
        return {"unconvertible": True} if "CONVERSION" in str(error) else {"unknown": short_message(error)}
    return {
        "class": name,
        "missing": list(loading_info["missing_keys"]),
        "unexpected": list(loading_info["unexpected_keys"]),
        "mismatched": [
            [name, list(stored), list(implied)] for name, stored, implied in loading_info["mismatched_keys"]
        ],
    }


if __name__ == "__main__":
    answer_with(trial_load)
