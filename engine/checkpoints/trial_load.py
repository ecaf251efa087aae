"""A helper process: has transformers load a checkpoint's names and shapes, with no values, and prints what it said.

It is a process because importing transformers would hold the interpreter's lock against the scan for seconds.
"""

import json
import os
import sys
import threading
from typing import Any


def trial_load(config: dict[str, Any], shapes: dict[str, list[int]]) -> dict[str, Any]:
    """Only transformers' own classes are used, never code that the config points to."""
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
    except Exception as error:
        return {"bad_config": _gist(error)}
    try:
        _, said = model_class.from_pretrained(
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
        return {"unconvertible": True} if "CONVERSION" in str(error) else {"unknown": _gist(error)}
    return {
        "class": name,
        "missing": list(said["missing_keys"]),
        "unexpected": list(said["unexpected_keys"]),
        "mismatched": [[name, list(stored), list(implied)] for name, stored, implied in said["mismatched_keys"]],
    }


def _gist(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__


def _exit_when_input_closes() -> None:
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    request, answer = json.loads(sys.stdin.buffer.readline()), os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    threading.Thread(target=_exit_when_input_closes, daemon=True).start()
    print(json.dumps(trial_load(*request)), file=answer, flush=True)
    os._exit(0)
