"""A training run, with every setting decided."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

from weighbridge.engine.api.cards import Abilities, Card, card_named
from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.api.requests import MAX_SEQUENCE_TOKENS, Fit, Step
from weighbridge.engine.api.results.training import Sharding
from weighbridge.engine.checkpoints import hyperparameters

MAX_TOKENS_IN_A_BATCH = 1 << 22


@dataclass(frozen=True)
class Run(Step):
    """The settings of a request, completed from the model's config, and the device that they are planned for.

    With no `card` the run is on the CPU. `tiled` means that the model has been through `patch`, with `chunk_tokens`.
    """

    gpus: int = 1
    sharding: Sharding = "ddp"
    fsdp_version: int | None = None
    expandable_segments: bool = False
    card: Card | None = None
    budget_bytes: int | None = None
    training_config: str | None = None
    pads_batches: bool = False
    """Whether `padded` follows the batch size: several sequences are padded to one length, and a lone one is not."""
    tiled: bool = False
    chunk_tokens: int | None = None

    @classmethod
    def of(cls, request: Step, config: dict[str, Any], card: Card | None = None) -> Self:
        """Complete a request's settings from the model's config, and refuse those that cannot work together."""
        run = cls(**{each.name: getattr(request, each.name) for each in fields(cls) if hasattr(request, each.name)})
        run = replace(
            run,
            card=card,
            budget_bytes=run.budget_bytes or _card_memory_bytes(request, card),
            dtype=run.dtype or hyperparameters.from_config(config).dtype or "float32",
            four_bit=run.four_bit or is_stored_in_four_bits(config),
            checkpointing=run.checkpointing or run.offload,
            autocast=run.float32_weights if run.autocast is None else run.autocast,
        )
        _refuse_impossible(run)
        return run

    def only(self, *names: str) -> Self:
        """Return a copy with the named settings kept and all others at their defaults, for use as a cache key."""
        return replace(type(self)("", 0), **{name: getattr(self, name) for name in names})

    def padding_at(self, batch: int) -> bool:
        """Return whether attention gets a mask if the batch size is changed to this one."""
        return batch * self.sequences_per_example > 1 if self.pads_batches and batch != self.batch else self.padded

    @property
    def abilities(self) -> Abilities | None:
        return self.card.abilities if self.card else None

    @property
    def is_mixed_precision(self) -> bool:
        return bool(self.autocast) and self.dtype != "float32"

    @property
    def is_sharded(self) -> bool:
        return self.gpus > 1 and self.sharding == "fsdp"

    @property
    def may_keep_layer_inputs(self) -> bool:
        """Whether each layer's input, and its gradient, may stay allocated until the whole backward pass has ended.

        FSDP1 keeps them when a layer has frozen weights and reentrant checkpointing, as in the usual FSDP-QLoRA recipe.
        """
        return self.is_sharded and self.fsdp_version != 2 and bool(self.lora_rank) and self.checkpointing

    @property
    def is_offloaded(self) -> bool:
        """Whether `patch` moves the layers' inputs to the host. A Mac has only one memory, so it gains nothing."""
        return self.tiled and self.offload and self.checkpointing and not (self.card and self.card.platform == "macos")

    @property
    def patch_arguments(self) -> dict[str, Any]:
        """The keyword arguments of `patch` for this run, without those that keep their defaults."""
        chunks = dict.fromkeys(("mlp_chunk_tokens", "loss_chunk_tokens"), self.chunk_tokens)
        return {name: value for name, value in (chunks | {"offload": self.is_offloaded}).items() if value}

    def patch_call(self, model: str) -> str:
        """Return the Python that calls `patch` for this run, on the variable named `model`."""
        return f"patch({model}{''.join(f', {name}={value}' for name, value in self.patch_arguments.items())})"

    @property
    def is_trl(self) -> bool:
        return self.trainer in ("sft", "dpo")

    @property
    def sequences_per_example(self) -> int:
        """Sequences in one example: 2 for DPO, which runs the chosen and rejected answers together, and else 1."""
        return 2 if self.trainer == "dpo" else 1

    @property
    def max_tokens(self) -> int:
        """The longest sequence that can be planned with these batch sizes."""
        return min(MAX_SEQUENCE_TOKENS, MAX_TOKENS_IN_A_BATCH // max(self.batch, self.eval_batch or 0))


def _card_memory_bytes(request: Step, card: Card | None) -> int | None:
    """Return the memory of the card that the request names. It is the budget even in a plan for the CPU."""
    if card is None and isinstance(request, Fit) and request.card:
        card = card_named(request.card, None)
    return card.usable_bytes if card else None


def is_stored_in_four_bits(config: dict[str, Any]) -> bool:
    """Return whether the config says that bitsandbytes has already quantised the checkpoint to 4 bits."""
    settings = config.get("quantization_config")
    return isinstance(settings, dict) and bool(settings.get("load_in_4bit") or settings.get("_load_in_4bit"))


def runs_flash_attention(card: Card) -> bool:
    """Return whether the flash-attn package runs on the card. Unlike torch's kernel, it is built for Windows too."""
    return card.abilities.flash_attention or (card.platform == "windows" and card.abilities.bfloat16)


def _refuse_impossible(run: Run) -> None:
    if not run.lora_rank and (run.four_bit or run.lora_targets or run.lora_dropout):
        what = "A 4-bit base cannot be trained itself" if run.four_bit else "LoRA's settings were given"
        raise BadRequest(f"{what}, and there is no LoRA rank.", remedy="Give a LoRA rank, such as 16.")
    if run.tokens > run.max_tokens:
        message = f"A batch can have {MAX_TOKENS_IN_A_BATCH:,} tokens at most."
        raise BadRequest(message, remedy="Choose a shorter sequence or a smaller batch.")
    if run.attention == "flash" and run.card and not runs_flash_attention(run.card):
        message = f"The run asks for FlashAttention, which does not run on {run.card.name}."
        remedy = "Turn it off in the training config too. " * bool(run.training_config)
        raise BadRequest(message, file=run.training_config, remedy=f"Plan with --attention auto. {remedy}".strip())
