"""The settings that were read from a user's training config."""

from dataclasses import dataclass
from typing import Any, Literal

from weighbridge.engine.api.findings import Finding

Tool = Literal["TRL", "Axolotl", "LLaMA-Factory", "Trainer"]


@dataclass(frozen=True, slots=True)
class TakenSetting:
    """A setting that the plan follows, under the tool's own key. `is_default` if the file leaves it to the tool."""

    key: str
    value: str
    is_default: bool


@dataclass(frozen=True, slots=True)
class UnmodelledSetting:
    """A setting that affects memory and that the plan leaves out. `effect` says which way the real run will differ."""

    key: str
    value: str
    effect: str


@dataclass(frozen=True, slots=True)
class TrainingConfig:
    """`settings` has values for fields of the `Fit` request, with the model under `path` if the file names one.

    `is_model` means that the file is no training config, but a model's JSON under an unusual name. `settings` then has
    only the file itself as `path`.
    """

    file: str
    tool: Tool
    settings: dict[str, Any]
    taken: tuple[TakenSetting, ...]
    unmodelled: tuple[UnmodelledSetting, ...]
    findings: tuple[Finding, ...] = ()
    is_model: bool = False
