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
            "The model, as a folder, a config.json or a Hub id; its weights are needed only for --measure. You can "
            "instead give a TRL, Axolotl or LLaMA-Factory training config, or a training_args.bin. Flags override "
            "the settings in that file.",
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
            "Keep all weights in float32, except 4-bit ones, and compute under autocast. Without --qlora this is "
            "ordinary mixed precision. With --qlora it matches PEFT's prepare_model_for_kbit_training.",
            flags=("--float32-weights", "--prepare-kbit"),
            off_flag="--no-float32-weights",
        ),
    ] = False
    double_quant: Annotated[
        bool, Option("With --qlora, use double quantisation, which also quantises the scales of the 4-bit weights.")
    ] = True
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
    device: Annotated[
        str, Option("The device to plan for: auto, cpu or cuda. You can plan for a GPU without having one.")
    ] = "auto"
    trainer: Annotated[
        Trainer, Option("The training loop: a bare one, transformers' Trainer, or TRL's SFTTrainer or DPOTrainer.")
    ] = "plain"
    accumulation: Annotated[
        int, Option("The number of batches whose gradients are accumulated.", syntax=COUNT, minimum=1, maximum=1 << 16)
    ] = 1
    eval_batch: Annotated[
        int | None,
        Option(
            "The evaluation batch size. If it is given, the run also has an evaluation, which computes only the loss.",
            off_flag="--no-eval",
            label="Evaluation batch",
            syntax=COUNT,
            minimum=1,
        ),
    ] = None
    keep_outputs: Annotated[
        bool,
        Option(
            "The training loop keeps a reference to the model's outputs, so the logits stay in memory during the "
            "backward pass."
        ),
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
    offload: Annotated[
        bool,
        Option(
            "In the tiled model, keep the checkpointed layers' inputs in the host's memory, as patch does with "
            "offload=True. This turns checkpointing on."
        ),
    ] = False


@dataclass(frozen=True)
class Fit(Step, Request[Plan]):
    """Predict a training step's memory, for the stock model and for the model with Weighbridge's tiled kernels.

    If `curve` is set, the job then sends a `LengthTraced` event with the memory at each of several sequence lengths.
    """

    job = JobSpec("fit:fit", "planning a training step", command="fit")

    gpus: Annotated[int, Option("The number of GPUs to train on.", label="GPUs", minimum=1, maximum=100_000)] = 1
    sharding: Annotated[Sharding, Option("Whether each GPU has the whole model (ddp) or a shard (fsdp).")] = "ddp"
    fsdp_version: Annotated[
        int | None,
        Option(
            "FSDP's version, 1 or 2. If it is not given, the plan allows enough memory for either. With LoRA, "
            "version 1 can need more memory.",
            label="FSDP version",
            minimum=1,
            maximum=2,
        ),
    ] = None
    budget_bytes: Annotated[int | None, Option("The memory of one device.", flags=("--budget",), syntax=SIZE)] = None
    card: Annotated[
        str | None,
        Option(
            "The GPU to plan for, such as 4090, H100 or A100-80GB. Add --budget to override its amount of memory.",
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
        bool,
        Option(
            "Report only the memory needed and whether the run fits. Skip the searches for the largest run that "
            "fits, for other cards and for better settings."
        ),
    ] = False
    curve: bool = False
    training_config: str | None = None
    """The file that the settings were read from, so that changes can be given back in its format."""


@dataclass(frozen=True)
class Measure(Step, Request[Measurement]):
    """Run real training steps and measure their memory. If `tiled` is set, the model uses the tiled kernels."""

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
