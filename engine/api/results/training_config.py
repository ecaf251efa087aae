"""The settings that were read from a user's training config."""

from dataclasses import dataclass
from typing import Any, Literal

from weighbridge.engine.api.findings import Finding

Tool = Literal["TRL", "Axolotl", "LLaMA-Factory", "Trainer"]
Direction = Literal["more", "less", "either"]
"""Whether the real run needs more memory than the plan or less, or could need either."""


@dataclass(frozen=True, slots=True)
class TakenSetting:
    """A setting from a training config that the plan takes into account.

    `key` is the training tool's own name for it. `is_default` is true if the file does not set it, so that `value` is
    the tool's default.
    """

    key: str
    value: str
    is_default: bool


@dataclass(frozen=True, slots=True)
class UnmodelledSetting:
    """A setting that affects memory and that the plan leaves out. `effect` says which way the real run will differ."""

    key: str
    value: str
    effect: str
    direction: Direction = "either"


@dataclass(frozen=True, slots=True)
class TrainingConfig:
    """The settings that were read from a training tool's config file.

    `settings` has values for fields of the `Fit` request, with the model under `path` if the file names one. `is_model`
    means that the file is not a training config, but a model's JSON under an unusual name. `settings` then has only the
    file itself as `path`.
    """

    file: str
    tool: Tool
    settings: dict[str, Any]
    taken: tuple[TakenSetting, ...]
    unmodelled: tuple[UnmodelledSetting, ...]
    findings: tuple[Finding, ...] = ()
    is_model: bool = False
    pads_batches: bool = False
    """Whether the tool pads a batch to its longest sequence, so that `padded` follows from the batch size."""
    is_packed: bool = False
    """Whether the tool packs examples into full rows, so that their own lengths do not matter."""

    def overridden(self, overrides: dict[str, Any]) -> dict[str, Any]:
        """Return `settings` with `overrides` applied, and with lists converted to tuples.

        Dependent settings follow: a new batch size or trainer can change `padded`, and turning LoRA off also resets its
        targets, its dropout and 4-bit quantisation.
        """
        settings = {name: tuple(value) if isinstance(value, list) else value for name, value in self.settings.items()}
        if self.pads_batches:
            settings["padded"] = has_several_sequences(settings | overrides)
        if "lora_rank" in overrides and not overrides["lora_rank"]:
            settings |= {"lora_targets": (), "lora_dropout": 0.0, "four_bit": False}
        return settings | overrides


def has_several_sequences(settings: dict[str, Any]) -> bool:
    """Return whether a batch has sequences to pad to one length. Each of DPO's examples has two."""
    return bool(settings.get("batch", 1) > 1 or settings.get("trainer") == "dpo")
