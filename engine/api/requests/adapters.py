"""Requests to analyse and merge adapters, and to repair adapters and models."""

from dataclasses import dataclass
from typing import Annotated

from weighbridge.engine.api.options import ALPHA, DTYPE, Option
from weighbridge.engine.api.results.adapters import RepairReport, Runtime, Spectrum
from weighbridge.engine.api.results.checkpoints import WrittenCheckpoint

from .base import JobSpec, OutputFolder, ReplaceOutput, Request, checkpoint_argument

_BASE_MODEL = Option("The base model that the adapter was trained on.", metavar="MODEL", reads="checkpoint")
_AdapterPath = Annotated[str, checkpoint_argument("ADAPTER")]
BaseModel = Annotated[str | None, _BASE_MODEL]
ServingRuntime = Annotated[Runtime | None, Option("The serving runtime that will load the adapter.")]


@dataclass(frozen=True)
class ComputeSpectrum(Request[Spectrum]):
    """Compute the singular values of one module's update."""

    job = JobSpec("spectrum:decompose", "finding a module's singular values", command="spectrum")

    path: _AdapterPath
    module: Annotated[
        str, Option("The module's path in the model, or one of its tensors' names.", positional=True, metavar="MODULE")
    ]


@dataclass(frozen=True)
class Repair(Request[RepairReport]):
    """Write a copy of an adapter or a model with its faults fixed, or without a `target` only list the changes."""

    job = JobSpec("repair:repair", "repairing a checkpoint", command="repair")

    path: Annotated[str, checkpoint_argument("ADAPTER_OR_MODEL")]
    target: Annotated[
        str | None,
        Option("The folder to create. Without it, the changes are only previewed.", positional=True, metavar="OUT"),
    ] = None
    base: BaseModel = None
    runtime: ServingRuntime = None
    alpha: Annotated[float | None, Option("The lora_alpha that the adapter was trained with.", syntax=ALPHA)] = None
    initial: Annotated[
        str | None,
        Option(
            "A copy of the adapter that was saved before training. It is needed to convert an adapter initialised "
            "with PiSSA or a similar method into a plain LoRA.",
            metavar="ADAPTER",
            label="Initial adapter",
            reads="checkpoint",
        ),
    ] = None
    zero_non_finite: Annotated[
        bool, Option("Replace NaN and Inf with zero. This does not recover the values that they overwrote.")
    ] = False
    resize_base: Annotated[
        bool, Option("For an adapter with added tokens: also write a base model of that vocabulary size to OUT/base.")
    ] = False
    force: ReplaceOutput = False


@dataclass(frozen=True)
class Merge(Request[WrittenCheckpoint]):
    """Write the base model with an adapter merged into its weights."""

    job = JobSpec("merge:merge", "merging an adapter", command="merge")

    path: _AdapterPath
    target: OutputFolder
    base: Annotated[str, _BASE_MODEL]
    dtype: Annotated[
        str | None, Option("The dtype to write. By default each tensor keeps the base model's.", syntax=DTYPE)
    ] = None
    force: ReplaceOutput = False
