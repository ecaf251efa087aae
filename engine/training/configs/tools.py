"""Finds which tool a config is for, and reads it with that tool's module."""

from collections.abc import Callable
from typing import Any, NamedTuple

from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.api.results.training_config import Tool
from weighbridge.engine.training.run import Run

from . import axolotl, llama_factory, saved_run, trl
from .config_file import ConfigFile
from .reading import Reading
from .trainer_arguments import Edits

_AXOLOTL_KEYS = {"base_model", "micro_batch_size", "sequence_len", "sample_packing"}
_LLAMA_FACTORY_KEYS = {"stage", "finetuning_type", "cutoff_len", "template", "lora_target", "quantization_bit"}
_TRL_TRAINER_KEYS = {"max_length", *trl.SFT_KEYS, *trl.DPO_KEYS, *trl.OTHER_TRAINER_KEYS}
_TRL_KEYS = {"use_peft", "lora_r", "load_in_4bit", "datasets", "max_seq_length", *_TRL_TRAINER_KEYS}
_TRAINER_KEYS = {"model_name_or_path", "per_device_train_batch_size", "output_dir", "num_train_epochs", "dataset_name"}
_MODEL_KEYS = {"architectures", "hidden_size", "vocab_size", "text_config"}
_LAUNCHERS = {"distributed_type": "accelerate", "zero_optimization": "DeepSpeed"}


class Dialect(NamedTuple):
    """One tool's keys: how to read them, and how to write a run's settings in them."""

    tool: Tool
    read: Callable[[Reading], None]
    edits: Callable[[Run, ConfigFile], Edits]


def is_model_json(file: ConfigFile) -> bool:
    """Return whether a file is JSON that belongs to a model, or at least is no config of any tool."""
    keys = file.values.keys()
    has_training_keys = keys & {*_AXOLOTL_KEYS, *_LLAMA_FACTORY_KEYS, *_TRL_KEYS, *_TRAINER_KEYS, *_LAUNCHERS}
    return file.syntax == "json" and bool(keys & _MODEL_KEYS or not has_training_keys)


def dialect_of(file: ConfigFile) -> Dialect:
    keys = file.values.keys()
    if file.syntax == "python":
        return Dialect("TRL" if keys & _TRL_TRAINER_KEYS else "Trainer", saved_run.read, saved_run.edits)
    if "model" in keys and not keys & {"base_model", "model_name_or_path"}:
        raise _not_readable(
            file, "in a format that is not read, such as torchtune's or LLaMA-Factory's experimental v1"
        )
    if keys & _AXOLOTL_KEYS:
        return Dialect("Axolotl", axolotl.read, axolotl.edits)
    if keys & _LLAMA_FACTORY_KEYS:
        return Dialect("LLaMA-Factory", llama_factory.read, llama_factory.edits)
    if keys & (_TRL_KEYS | _TRAINER_KEYS):
        is_trl = keys & _TRL_KEYS or file.syntax == "yaml"  # Trainer's own scripts take JSON, and TRL's take YAML.
        return Dialect("TRL", trl.read, trl.edits) if is_trl else Dialect("Trainer", saved_run.read, saved_run.edits)
    if launcher := next((name for key, name in _LAUNCHERS.items() if key in keys), None):
        raise _not_readable(file, f"a config of {launcher}, which has only part of a run's settings")
    raise _not_readable(file, "not a config of TRL, Axolotl or LLaMA-Factory")


def _not_readable(file: ConfigFile, what: str) -> BadRequest:
    remedy = "Give the config that has model_name_or_path or base_model, or give the model and its settings yourself."
    return BadRequest(f"{file.path.name} is {what}.", file=file.path, remedy=remedy)


def interpret(file: ConfigFile, model_config: dict[str, Any]) -> Reading:
    """Read a config as its tool would. Some defaults depend on the model, whose config is empty if it is not known."""
    dialect = dialect_of(file)
    dialect.read(reading := Reading(file, dialect.tool, model_config))
    return reading
