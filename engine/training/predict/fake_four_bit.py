"""bitsandbytes' 4-bit layers, with fake weights."""

from typing import Any

import torch
from torch import Tensor, nn

from weighbridge.engine.training.run import Run, is_stored_in_four_bits
from weighbridge.engine.training.step import recipe
from weighbridge.engine.training.step.models import four_bit_exclusions
from weighbridge.engine.util.integers import ceil_div

_WEIGHTS_PER_SCALE, _SCALES_PER_NESTED_SCALE = 64, 256


def is_four_bit(tensor: Tensor) -> bool:
    return type(tensor).__name__ == "Params4bit"


def unquantised_modules(config: dict[str, Any]) -> list[str] | None:
    """Return the modules that stay in 16 bits, or None for transformers' default. A 4-bit checkpoint lists its own."""
    if not is_stored_in_four_bits(config):
        return list(four_bit_exclusions(config)) or None
    names = config["quantization_config"].get("llm_int8_skip_modules")
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else None


def replace_linear_layers(model: Any, run: Run, unquantised: list[str] | None) -> None:
    """Put 4-bit layers in a model on the meta device, wherever transformers would when loading it."""
    from transformers.integrations import replace_with_bnb_linear
    from transformers.quantizers.base import HfQuantizer

    kept = HfQuantizer.get_modules_to_not_convert(model, unquantised, model._keep_in_fp32_modules)
    replace_with_bnb_linear(model, kept, recipe.four_bit_settings(run))
    model.is_loaded_in_4bit = model.config._is_quantized = True
    for module in model.modules():
        if type(module).__name__ == "Linear4bit" and module.bias is not None:
            module.bias.data = module.bias.data.to(recipe.compute_dtype(run))


def fake_weight(layer: Any, run: Run) -> Tensor:
    """Return a 4-bit layer's weight: two values to a byte, and a scale for each block. Call it in the fake mode.

    With double quantisation each scale is one byte, and each block of those has a float32 scale of its own.
    """
    from bitsandbytes.functional import QuantState

    shape = torch.Size((layer.out_features, layer.in_features))
    blocks = ceil_div(shape.numel(), _WEIGHTS_PER_SCALE)
    scales = torch.empty(blocks, dtype=torch.uint8 if run.double_quant else torch.float32)
    nested = {}
    if run.double_quant:
        outer_scales = torch.empty(ceil_div(blocks, _SCALES_PER_NESTED_SCALE))
        outer = QuantState(outer_scales, code=torch.empty(256), blocksize=_SCALES_PER_NESTED_SCALE, dtype=torch.float32)
        nested = {"offset": torch.empty(()), "state2": outer}
    weight: Any = nn.Parameter(torch.empty(ceil_div(shape.numel(), 2), 1, dtype=torch.uint8), requires_grad=False)
    weight.quant_state = QuantState(
        scales, shape, torch.empty(16), _WEIGHTS_PER_SCALE, "nf4", layer.compute_dtype, **nested
    )
    packed: Tensor = weight
    return packed
