"""How each trainer cuts, pads and groups examples into batches."""

from dataclasses import dataclass
from typing import Any

from weighbridge.engine.api.cards import Card
from weighbridge.engine.api.requests import Fit

TRL_TRAINERS = ("sft", "dpo")
_TRL_MULTIPLE_FOR_CUDNN = 128


@dataclass(frozen=True)
class Collation:
    """A trainer's rules for a batch. It cuts sequences at `limit_tokens`, and pads them to a multiple of `multiple`."""

    batch: int
    limit_tokens: int
    multiple: int = 1
    has_pairs: bool = False
    fills_last_batch: bool = False

    def padded_length(self, tokens: Any) -> Any:
        """Round up a length, or an array of lengths."""
        return -(-tokens // self.multiple) * self.multiple


def collation_for(request: Fit, card: Card | None, *, supports_sdpa: bool) -> Collation:
    """Return the rules of the request's trainer on this card. `request.tokens` is the length limit."""
    uses_sdpa = supports_sdpa and request.attention not in ("flash", "eager")
    rounds_up = request.trainer in TRL_TRAINERS and uses_sdpa and card is not None and card.abilities.trl_pads
    return Collation(
        batch=request.batch,
        limit_tokens=request.tokens,
        multiple=_TRL_MULTIPLE_FOR_CUDNN if rounds_up else 1,
        has_pairs=request.trainer == "dpo",
        fills_last_batch=request.gpus > 1 and request.trainer != "plain",  # accelerate repeats examples to fill it.
    )
