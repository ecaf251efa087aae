"""Makes a model use the attention implementation that a run asks for."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from weighbridge.engine.api.results.training import Attention

_REPEATED_HEADS = "weighbridge_repeated_heads"


def _with_repeated_heads(module: Any, query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Run SDPA with a key and a value head for every query head, which the memory-efficient kernel needs."""
    if (groups := query.shape[1] // key.shape[1]) > 1:
        key, value = key.repeat_interleave(groups, dim=1), value.repeat_interleave(groups, dim=1)
    ungrouped = SimpleNamespace(is_causal=getattr(module, "is_causal", True))
    return sdpa_attention_forward(ungrouped, query, key, value, *args, **kwargs)


AttentionInterface.register(_REPEATED_HEADS, _with_repeated_heads)
AttentionMaskInterface.register(_REPEATED_HEADS, sdpa_mask)


@contextmanager
def using(model: Any, attention: Attention, *, flash: str | None) -> Iterator[None]:
    """Use this attention inside the block, where the architecture supports it.

    `flash` is the name under which FlashAttention is registered with transformers. On a CPU it is None, and SDPA's own
    flash kernel runs.
    """
    config = model.config
    default = chosen = config._attn_implementation
    if attention == "eager":
        chosen = "eager"
    elif attention == "flash" and flash and model._supports_flash_attn:
        chosen = flash
    elif attention == "efficient" and default == "sdpa" and model._supports_attention_backend:
        chosen = _REPEATED_HEADS
    with ExitStack() as stack:
        if attention == "math":
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        elif attention == "efficient" and flash:
            stack.enter_context(sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]))
        if chosen != default:
            config._attn_implementation = chosen
            stack.callback(setattr, config, "_attn_implementation", default)
        yield
