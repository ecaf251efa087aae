"""Reads a run's settings off its model, optimizer and trainer, as fields of the `Fit` request."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .format import Record, Settings
from .stream import rank_and_world_size

_DTYPES = {torch.float32: "float32", torch.bfloat16: "bfloat16", torch.float16: "float16"}
_TRAINERS = {"SFTTrainer": "sft", "DPOTrainer": "dpo"}
_ATTENTION = {"eager": "eager", "flash_attention_2": "flash", "flash_attention_3": "flash"}
_FAMILIES = ("adamw", "adam", "sgd", "adafactor", "adagrad", "rmsprop", "lion", "ademamix")
_PLATFORMS = {"linux": "linux", "win32": "windows", "darwin": "macos"}


class RunSettings:
    """What is known about the run so far. It is written again whenever that changes."""

    def __init__(self, write: Callable[[Record], None]) -> None:
        self._write = write
        self._record: Settings = {
            "type": "settings",
            "model_name": None,
            "model_config": None,
            "fit": {},
            "is_tiled": False,
            "output_folder": None,
        }
        self._fit = self._record["fit"]

    def note_model(self, model: nn.Module, device: torch.device, optimizers: Iterable[torch.optim.Optimizer]) -> None:
        """Describe the model. Call it as the forward pass begins, while the script's autocast is in force."""
        modules = list(model.modules())
        config = next((each for module in modules if hasattr(each := vars(module).get("config"), "to_diff_dict")), None)
        self._record["model_name"] = _model_name(config) or type(model).__name__
        self._record["is_tiled"] = any("_weighbridge" in vars(module) for module in modules)
        self._fit["checkpointing"] = any(
            vars(module).get("gradient_checkpointing") is True or type(module).__name__ == "CheckpointWrapper"
            for module in modules
        )
        if config is not None:
            with suppress(TypeError, ValueError):  # A script may have put anything in it.
                self._record["model_config"] = json.loads(config.to_json_string(use_diff=False), parse_constant=str)
            if attention := _ATTENTION.get(getattr(config, "_attn_implementation", "")):
                self._fit["attention"] = attention
        if device.type in ("cpu", "cuda"):
            self._fit["device"] = device.type
        if name := next(filter(None, map(optimizer_name, optimizers)), None):
            self._fit["optimizer"] = name
        self._fit.update(_precision(model, device) | _lora(modules) | _parallelism(modules))
        self._fit.setdefault("trainer", "plain")
        self._fit["platform"] = _PLATFORMS.get(sys.platform, "linux")
        self._write(self._record)

    def note_trainer(self, trainer: Any) -> None:
        arguments = trainer.args
        kinds = (_TRAINERS.get(kind.__name__) for kind in type(trainer).__mro__)
        self._fit["trainer"] = next(filter(None, kinds), "transformers")
        self._fit["accumulation"] = arguments.gradient_accumulation_steps
        if getattr(arguments, "eval_strategy", "no") != "no":
            self._fit["eval_batch"] = arguments.per_device_eval_batch_size
        self._record["output_folder"] = str(Path(arguments.output_dir).absolute()) if arguments.output_dir else None

    def note_at_least(self, name: str, value: int) -> None:
        """Raise a setting that only shows as the run goes on, such as the largest evaluation batch."""
        if value > self._fit.get(name, 0):
            self._fit[name] = value
            self._write(self._record)


def optimizer_name(optimizer: torch.optim.Optimizer) -> str | None:
    """Return `fit`'s name for the optimizer, or for one that keeps the same state, or None if it has none."""
    kind = type(optimizer).__name__.lower()
    if (family := next((each for each in _FAMILIES if kind.removeprefix("paged").startswith(each)), None)) is None:
        return None
    family = "adamw" if family == "adam" else family
    is_8bit = getattr(getattr(optimizer, "args", None), "optim_bits", 32) == 8
    if getattr(optimizer, "is_paged", False) and family in ("adamw", "lion", "ademamix"):
        return f"paged-{family}-{8 if is_8bit else 32}bit"
    if is_8bit:
        return f"{family}-8bit" if family in ("adamw", "rmsprop", "lion", "ademamix") else None
    return "adamw-fused" if family == "adamw" and optimizer.defaults.get("fused") else family


def _model_name(config: Any) -> str | None:
    """Return the model's Hub id, or its folder in a form that still holds from another working directory."""
    name = str(getattr(config, "_name_or_path", ""))
    return str(Path(name).absolute()) if name and Path(name).exists() else name or None


def _precision(model: nn.Module, device: torch.device) -> dict[str, Any]:
    sizes: Counter[str] = Counter()
    fit: dict[str, Any] = {}
    compute = None
    for name, parameter in model.named_parameters():
        if type(parameter).__name__ == "Params4bit":
            fit |= {"four_bit": True, "double_quant": bool(getattr(parameter, "compress_statistics", True))}
        elif parameter.dtype in _DTYPES and "lora_" not in name and not nn.parameter.is_lazy(parameter):
            sizes[_DTYPES[parameter.dtype]] += parameter.numel()
    if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        compute = _DTYPES.get(torch.get_autocast_dtype(device.type))
    elif state := getattr(sys.modules.get("accelerate.state"), "AcceleratorState", None):  # It casts inside the call.
        compute = {"bf16": "bfloat16", "fp16": "float16"}.get(state._shared_state.get("_mixed_precision"))
    stored = max(sizes, key=sizes.__getitem__, default=None)
    is_mixed = stored == "float32" and compute is not None
    return fit | {"dtype": compute if is_mixed else stored, "float32_weights": is_mixed, "autocast": bool(compute)}


def _lora(modules: list[nn.Module]) -> dict[str, Any]:
    for module in modules:
        for config in (vars(module).get("peft_config") or {}).values():
            if rank := getattr(config, "r", None):
                targets = config.target_modules
                names = () if isinstance(targets, str) else {each.rpartition(".")[2] for each in targets or ()}
                dropout = getattr(config, "lora_dropout", 0.0)
                return {"lora_rank": rank, "lora_targets": sorted(names), "lora_dropout": dropout}
    return {}


def _parallelism(modules: list[nn.Module]) -> dict[str, Any]:
    fit: dict[str, Any] = {"gpus": rank_and_world_size()[1]}
    kinds = {kind.__name__ for each in set(map(type, modules)) for kind in each.__mro__}
    for name, version in (("FullyShardedDataParallel", 1), ("FSDPModule", 2)):
        if name in kinds:
            fit |= {"sharding": "fsdp", "fsdp_version": version}
    return fit
