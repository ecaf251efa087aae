"""LoRA and QLoRA on the hand-written path, against PEFT's and bitsandbytes' own."""

import copy

import pytest
import torch
from torch import nn

from support.mlps import (
    Mlp,
    assert_tiled_and_exact,
    exact_step,
    in_four_bits,
    relative_errors,
    step,
    with_float32_factors,
    with_lora,
    working_bytes,
)
from weighbridge.engine.kernels import tile_mlp

HAND_WRITTEN_PATH = "by the fused kernel"


def layers(mlp):
    return mlp.gate_proj, mlp.up_proj, mlp.down_proj


@pytest.mark.parametrize(
    "settings", [{}, {"use_rslora": True}, {"target_modules": ["up_proj"]}, {"bias": "all"}], ids=str
)
def test_lora_takes_the_hand_written_path_and_matches_peft(settings, device, kernel_log):
    mlp = with_lora(Mlp(bias=True), **settings).to(device, torch.float64)
    assert_tiled_and_exact(mlp, torch.randn(2, 9, 16).to(device, torch.float64), chunk_tokens=4)
    assert HAND_WRITTEN_PATH in kernel_log()


@pytest.mark.parametrize(
    "switch",
    [
        lambda layer: layer.enable_adapters(False),
        lambda layer: layer.merge(),
        lambda layer: (layer.merge(), layer.enable_adapters(False)),
        lambda layer: layer.set_adapter("second"),
        lambda layer: layer.set_adapter(["default", "second"]),
        lambda layer: layer.scale_layer(0.25),
    ],
    ids=["disabled", "merged", "merged-then-disabled", "other", "both", "rescaled"],
)
def test_adapters_may_be_switched_after_tiling(switch, kernel_log):
    stock = with_lora(with_lora(Mlp()), "second", r=3, target_modules=["gate_proj", "down_proj"]).double()
    tiled, x = tile_mlp(copy.deepcopy(stock), 4), torch.randn(10, 16).double()
    tiled(x)
    for layer in (*layers(stock), *layers(tiled)):
        layer.set_adapter("default")
        switch(layer)
    torch.testing.assert_close(step(tiled, x, x), step(stock, x, x))
    assert "recomputation" not in kernel_log()


@pytest.mark.parametrize("settings", [{}, {"use_dora": True}], ids=["hand-written", "recomputed"])
def test_backward_replays_the_dropout_of_forward(settings, device):
    mlp = tile_mlp(with_lora(Mlp(4, 6), lora_dropout=0.4, **settings).to(device, torch.float64), 3)
    x = torch.randn(7, 4).to(device, torch.float64).requires_grad_()

    def seeded(x, *_):
        torch.manual_seed(1)
        return mlp(x)

    # DoRA treats the weight's norm as a constant, so its factors' gradients are not finite differences.
    trained = [] if settings else [parameter for parameter in mlp.parameters() if parameter.requires_grad]
    assert torch.autograd.gradcheck(seeded, (x, *trained), fast_mode=True)
    assert not torch.equal(mlp(x), mlp(x))


def test_in_one_chunk_dropout_draws_the_masks_that_peft_does():
    stock, x = with_lora(Mlp(), lora_dropout=0.3).double(), torch.randn(10, 16).double()
    results = []
    for mlp in (stock, tile_mlp(copy.deepcopy(stock))):
        torch.manual_seed(1)
        results.append((step(mlp, x, x), torch.rand(1)))
    torch.testing.assert_close(*results)


def test_dropout_is_off_in_evaluation():
    assert_tiled_and_exact(
        with_lora(Mlp(), lora_dropout=0.5).double().eval(), torch.randn(9, 16).double(), chunk_tokens=4
    )


def dequantised(mlp):
    import bitsandbytes as bnb

    plain = copy.deepcopy(mlp)
    for layer, original in zip(layers(plain), layers(mlp), strict=True):
        packed = original.base_layer.weight
        layer.base_layer = nn.Linear(1, 1, False)
        layer.base_layer.weight = nn.Parameter(bnb.functional.dequantize_4bit(packed.data, packed.quant_state), False)
    return plain


@pytest.mark.usefixtures("each_matmul_route")
@pytest.mark.parametrize("four_bit", [False, True], ids=["lora", "qlora"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_float32_factors_over_a_16_bit_base_are_near_the_untiled_error(four_bit, dtype, device, kernel_log):
    base = Mlp(64, 128).to(device, dtype)
    mlp = with_float32_factors(with_lora(in_four_bits(base) if four_bit else base, r=16, lora_alpha=16))
    x, upstream = torch.randn(2, 1024, 64).to(device, dtype)
    exact = exact_step(dequantised(mlp) if four_bit else mlp, x, upstream)
    untiled = step(mlp, x, upstream)
    tiled = step(tile_mlp(mlp, 16), x, upstream)
    assert {name: t.dtype for name, t in tiled.items()} == {name: t.dtype for name, t in untiled.items()}
    allowed = relative_errors(untiled, exact)
    ratios = {name: error / allowed[name] for name, error in relative_errors(tiled, exact).items()}
    assert max(ratios.values()) <= 1.5, ratios
    assert HAND_WRITTEN_PATH in kernel_log()


def test_qlora_in_float32_matches_bitsandbytes(device):
    mlp, x = with_lora(in_four_bits(Mlp(64, 128, bias=True).to(device))), torch.randn(10, 64, device=device)
    expected = step(mlp, x, x)
    torch.testing.assert_close(step(tile_mlp(mlp, 4), x, x), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.usefixtures("each_usable_matmul_route")
@pytest.mark.parametrize("four_bit", [False, True], ids=["lora", "qlora"])
def test_the_measured_working_set_stays_within_a_budget(four_bit, device):
    base, budget_bytes = Mlp(256, 1024).to(device, torch.bfloat16), 10 << 20
    mlp = tile_mlp(with_lora(in_four_bits(base) if four_bit else base, lora_dropout=0.1), budget_bytes=budget_bytes)
    assert budget_bytes / 2 < working_bytes(mlp, torch.randn(3000, 256).to(device, torch.bfloat16)) <= budget_bytes
