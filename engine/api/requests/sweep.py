"""The request to measure a kernel at several chunk sizes."""

from dataclasses import dataclass
from typing import Annotated

from weighbridge.engine.api.options import COUNT, COUNTS, DTYPE, SIZE, Option
from weighbridge.engine.api.results.checkpoints import Hyperparameters
from weighbridge.engine.api.results.sweep import LAYER_LORA_RANK, Activation, Kernel, SweepReport

from .base import DeviceName, JobSpec, Request, checkpoint_argument

DEFAULT_SHAPES = Hyperparameters(hidden=1024, intermediate=4096, vocabulary=32000, activation="silu", dtype="bfloat16")
"""What a sweep measures when it is given no model."""


def _from_model(subject: str, fallback: object) -> str:
    """Return the help text of an option that defaults to the model's value."""
    return f"{subject}; by default the model's, or {fallback} without a model."


@dataclass(frozen=True)
class Sweep(Request[SweepReport]):
    """Measure a kernel's peak memory and speed at several chunk sizes, and recommend one."""

    job = JobSpec("sweep:sweep", "sweeping chunk sizes", command="sweep")

    tokens: Annotated[int, Option("Batch size × sequence length, such as 4096 or 16k.", syntax=COUNT, minimum=1)] = 4096
    path: Annotated[str | None, checkpoint_argument("MODEL", "The model to take the shapes from.")] = None
    kernel: Annotated[
        Kernel,
        Option(
            "What to measure: the tiled MLP, the fused loss, or whole checkpointed decoder layers on one sequence. "
            "The layers are the model's own, or a Llama's without a model."
        ),
    ] = "mlp"
    hidden: Annotated[
        int | None, Option(_from_model("The hidden size", DEFAULT_SHAPES.hidden), syntax=COUNT, minimum=1)
    ] = None
    intermediate: Annotated[
        int | None,
        Option(_from_model("The MLP's intermediate size", DEFAULT_SHAPES.intermediate), syntax=COUNT, minimum=1),
    ] = None
    vocabulary: Annotated[
        int | None, Option(_from_model("The vocabulary size", DEFAULT_SHAPES.vocabulary), syntax=COUNT, minimum=1)
    ] = None
    activation: Annotated[
        Activation | None, Option(_from_model("The MLP's activation function", DEFAULT_SHAPES.activation))
    ] = None
    dtype: Annotated[str | None, Option(_from_model("The dtype", DEFAULT_SHAPES.dtype), syntax=DTYPE)] = None
    trained: Annotated[
        bool,
        Option(
            f"Whether the weights get gradients. Frozen decoder layers are trained with LoRA of rank {LAYER_LORA_RANK} "
            "on all their linear layers.",
            off_flag="--frozen",
        ),
    ] = False
    device: DeviceName = "auto"
    chunks_tokens: Annotated[
        tuple[int, ...],
        Option(
            "The chunk sizes to measure, in tokens; by default powers of two.",
            flags=("--chunks",),
            label="Chunk sizes",
            syntax=COUNTS,
        ),
    ] = ()
    repeats: Annotated[int, Option("How many times each chunk size is timed.", minimum=1)] = 5
    budget_bytes: Annotated[
        int | None,
        Option(
            "A memory limit. Only a chunk size whose peak memory is within it is recommended.",
            flags=("--budget",),
            syntax=SIZE,
        ),
    ] = None
    offload: Annotated[
        bool,
        Option(
            "In a sweep of decoder layers, keep the tiled layers' inputs in the host's memory, as patch does with "
            "offload=True. This saves nothing on a CPU or a Mac."
        ),
    ] = False
