"""Requests to predict and to measure a training step's memory."""

from dataclasses import dataclass
from typing import Annotated

from weighbridge.engine.api.cards import Platform, names, parse_card
from weighbridge.engine.api.optimizers import Optimizer, parse_optimizer
from weighbridge.engine.api.options import COUNT, DTYPE, NAMES, SIZE, Option, Syntax
from weighbridge.engine.api.results.training import Attention, Measurement, Plan, Sharding, Trainer
from weighbridge.engine.api.results.training_config import TrainingConfig

from .base import JobSpec, Request, checkpoint_argument

MAX_SEQUENCE_TOKENS = 1 << 20


@dataclass(frozen=True)
class Step:
    """The settings of a training step, which `Fit` and `Measure` share."""

    path: Annotated[
        str,
        checkpoint_argument(
            "MODEL",
            "A model's folder, its config.json or a Hub id. Only --measure needs weights. Or a training config: TRL's, "
            "Axolotl's or LLaMA-Factory's, or a training_args.bin. Flags override its settings.",
        ),
    ]
    tokens: Annotated[
        int,
        Option(
            "The sequence length, such as 4096 or 16k. It is required without a training config or --data.",
            label="Length",
            syntax=COUNT,
            minimum=2,
            maximum=MAX_SEQUENCE_TOKENS,
        ),
    ]
    batch: Annotated[int, Option("The number of sequences on each device.", syntax=COUNT, minimum=1)] = 1
    dtype: Annotated[str | None, Option("The dtype to train in; by default the model's.", syntax=DTYPE)] = None
    lora_rank: Annotated[
        int | None,
        Option(
            "The LoRA rank. Without it, every weight is trained.",
            off_flag="--no-lora",
            metavar="R",
            label="Rank",
            syntax=COUNT,
            minimum=1,
            maximum=1 << 14,
        ),
    ] = None
    lora_targets: Annotated[
        tuple[str, ...],
        Option("The modules that LoRA adapts; by default all the linear layers.", label="Targets", syntax=NAMES),
    ] = ()
    lora_dropout: Annotated[
        float, Option("The lora_dropout of LoraConfig.", label="LoRA dropout", minimum=0, maximum=0.99)
    ] = 0.0
    four_bit: Annotated[
        bool,
        Option(
            "Quantise the base model to NF4, with double quantisation.",
            flags=("--qlora", "--four-bit"),
            off_flag="--no-qlora",
        ),
    ] = False
    float32_weights: Annotated[
        bool,
        Option(
            "Keep the weights that are not 4-bit in float32, and compute under autocast. This is mixed precision or, "
            "with --qlora, prepare_model_for_kbit_training.",
            flags=("--float32-weights", "--prepare-kbit"),
            off_flag="--no-float32-weights",
        ),
    ] = False
    double_quant: Annotated[bool, Option("With --qlora, quantise the blocks' scales too.")] = True
    autocast: Annotated[
        bool | None,
        Option("Compute under autocast, as Trainer does with bf16=True. It is on by default with --prepare-kbit."),
    ] = None
    optimizer: Annotated[
        Optimizer,
        Option(
            "The optimizer, by this name or by Trainer's. adamw is torch's, with its default settings.",
            syntax=Syntax("NAME", parse_optimizer),
        ),
    ] = "adamw"
    checkpointing: Annotated[bool, Option("Use gradient checkpointing.", off_flag="--no-checkpointing")] = False
    device: Annotated[str, Option("auto, cpu or cuda. Planning for a GPU works without having one.")] = "auto"
    trainer: Annotated[
        Trainer, Option("The training loop: a bare one, transformers' Trainer, or TRL's SFTTrainer or DPOTrainer.")
    ] = "plain"
    accumulation: Annotated[
        int, Option("The number of batches whose gradients are accumulated.", syntax=COUNT, minimum=1, maximum=1 << 16)
    ] = 1
    eval_batch: Annotated[
        int | None,
        Option(
            "Also evaluate the loss, in batches of this size.",
            off_flag="--no-eval",
            label="Evaluation batch",
            syntax=COUNT,
            minimum=1,
        ),
    ] = None
    keep_outputs: Annotated[
        bool, Option("The loop holds the model's outputs, and so the logits, through backward.")
    ] = False
    attention: Annotated[
        Attention,
        Option(
            "The attention kernel. auto is the one that torch would choose on that card and system, flash is the "
            "flash-attn package, and efficient is the memory-efficient kernel with the keys and values repeated."
        ),
    ] = "auto"
    padded: Annotated[
        bool,
        Option(
            "The sequences of a batch differ in length, so attention gets a mask for the padding.",
            off_flag="--no-padded",
        ),
    ] = False


@dataclass(frozen=True)
class Fit(Step, Request[Plan]):
    """Predict a step's memory, stock and tiled. With `curve`, events for other sequence lengths follow the plan."""

    job = JobSpec("fit:fit", "planning a training step", command="fit")

    gpus: Annotated[int, Option("The number of GPUs to train on.", label="GPUs", minimum=1, maximum=100_000)] = 1
    sharding: Annotated[Sharding, Option("Whether each GPU has the whole model (ddp) or a shard (fsdp).")] = "ddp"
    fsdp_version: Annotated[
        int | None,
        Option(
            "FSDP's version, 1 or 2. Without it the plan holds for both; with LoRA, version 1 can need more.",
            label="FSDP version",
            minimum=1,
            maximum=2,
        ),
    ] = None
    budget_bytes: Annotated[int | None, Option("The memory of one device.", flags=("--budget",), syntax=SIZE)] = None
    card: Annotated[
        str | None,
        Option(
            "The GPU to plan for, such as 4090, H100 or A100-80GB. --budget gives it another amount of memory.",
            syntax=Syntax("NAME", parse_card, completions=lambda: [name.replace(" ", "-") for name in names()]),
        ),
    ] = None
    platform: Annotated[Platform | None, Option("The operating system that the run is on.")] = None
    expandable_segments: Annotated[
        bool,
        Option(
            "Run with PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, which reduces fragmentation.",
            off_flag="--no-expandable-segments",
        ),
    ] = False
    data: Annotated[
        str | None,
        Option(
            "A dataset to tokenise. The plan is for its worst batch, with sequences cut off at --tokens.",
            off_flag="--no-data",
            metavar="FILE",
            label="Dataset",
            reads="file",
        ),
    ] = None
    quick: Annotated[
        bool, Option("Give the verdict alone, without searching for the limits, other cards and better settings.")
    ] = False
    curve: bool = False
    training_config: str | None = None
    """The file that the settings were read from, so that changes can be given back in its format."""


@dataclass(frozen=True)
class Measure(Step, Request[Measurement]):
    """Run real steps and measure their memory, on the stock model or the `tiled` one."""

    job = JobSpec("measure:measure", "measuring a training step", command="fit --measure")

    tiled: bool = False
    run_anyway: Annotated[bool, Option("Measure a step even if it is predicted not to fit.", flags=("--yes",))] = False


@dataclass(frozen=True)
class ReadTrainingConfig(Request[TrainingConfig]):
    """Read the settings of `Fit` from a TRL, Axolotl or LLaMA-Factory config, or from a run's training_args.bin."""

    job = JobSpec("training_config:read_training_config", "reading a training config")

    path: Annotated[str, Option("The training config.", positional=True, metavar="FILE", reads="file")]
    model: str | None = None
    """The model to use in place of the config's own. Some defaults depend on its architecture and its dtype."""
