"""MLPs that the hand-written kernel does not know: tiled by recomputation, or left alone."""

import copy

import pytest
import torch
from torch import nn

from support.mlps import Mlp, assert_tiled_and_exact, exact_step, relative_errors, step, with_lora, working_bytes
from weighbridge.engine.kernels import tile_mlp


class Scaled(Mlp):
    def forward(self, x):
        return super().forward(x) * 0.5


class Swapped(Mlp):
    def forward(self, x):
        return self.down_proj(self.gate_proj(x) * self.act_fn(self.up_proj(x)))


class WithLastStep(Mlp):
    def __init__(self, last_step):
        super().__init__()
        self.last_step = last_step

    def forward(self, x):
        return self.last_step(super().forward(x))


def hooked(hook=lambda _module, _inputs, output: output + 1):
    mlp = Mlp()
    mlp.up_proj.register_forward_hook(hook)
    return mlp


def gpt2():
    from transformers.models.gpt2.modeling_gpt2 import GPT2MLP, GPT2Config

    return GPT2MLP(40, GPT2Config(n_embd=16, resid_pdrop=0))


def phi3():
    from transformers.models.phi3.modeling_phi3 import Phi3Config, Phi3MLP

    return Phi3MLP(Phi3Config(hidden_size=16, intermediate_size=40, num_attention_heads=2))


@pytest.mark.parametrize(
    "make",
    [
        gpt2,
        phi3,
        Scaled,
        Swapped,
        hooked,
        pytest.param(lambda: Mlp(act_fn=nn.ReLU()), id="relu"),
        pytest.param(lambda: nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 5)), id="narrowing"),
        pytest.param(lambda: with_lora(Mlp(), use_dora=True), id="dora"),
        pytest.param(lambda: with_lora(Mlp(bias=True), lora_bias=True), id="lora-bias"),
    ],
)
def test_any_token_wise_module_is_tiled_with_its_own_arithmetic(make, device, kernel_log):
    assert_tiled_and_exact(
        make().to(device, torch.float64), torch.randn(2, 9, 16).to(device, torch.float64), chunk_tokens=4
    )
    assert "by recomputation" in kernel_log()


def test_an_8_bit_layer_is_not_given_a_wrong_gradient():
    import bitsandbytes as bnb

    mlp, x = Mlp(64, 128), torch.randn(10, 64)
    mlp.up_proj = bnb.nn.Linear8bitLt(64, 128, False, has_fp16_weights=False).to("cpu")
    expected = step(mlp, x, x)
    torch.testing.assert_close(step(tile_mlp(mlp, 4), x, x), expected, rtol=1e-4, atol=1e-4)


def keeping_activations():
    kept = []
    return hooked(lambda _module, _inputs, output: kept.append(output))


def using_an_outside_tensor():
    outsider = torch.ones(16, requires_grad=True)
    return WithLastStep(lambda y: y * outsider)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: WithLastStep(lambda y: y - y.mean(-2, keepdim=True)), "mixes tokens"),
        (lambda: WithLastStep(lambda y: y * torch.arange(y.shape[-2])[:, None]), "depends on its position"),
        (lambda: WithLastStep(lambda y: y / y.detach().abs().max()), "depends on its position or on other tokens"),
        (lambda: WithLastStep(nn.BatchNorm1d(16)), "mixes tokens"),
        (keeping_activations, "keeps activations"),
        (using_an_outside_tensor, "not one of its parameters"),
    ],
)
def test_what_cannot_be_tiled_is_left_alone_with_a_reason(make, reason, kernel_log):
    mlp, x = make(), torch.randn(10, 16)
    expected = step(mlp, x, x)
    torch.testing.assert_close(step(tile_mlp(mlp, 4), x, x), expected, rtol=0, atol=0)
    assert "is not tiled" in kernel_log() and reason in kernel_log()


def test_backward_sees_the_module_as_forward_did():
    mlp, x = tile_mlp(Mlp(), 4), torch.randn(10, 16, requires_grad=True)
    hook = mlp.up_proj.register_forward_hook(lambda _module, _inputs, output: output * 3)
    y = mlp(x)
    hook.remove()
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), x) for each in (y, 3 * Mlp.forward(mlp, x))))


def test_a_parameter_hook_is_called_once_with_the_whole_gradient():
    mlp, gradients_seen = tile_mlp(Scaled(), 4), []
    mlp.up_proj.weight.register_hook(gradients_seen.append)
    torch.testing.assert_close([step(mlp, *torch.randn(2, 10, 16))["up_proj.weight"]], gradients_seen)


@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
def test_the_bfloat16_error_with_64_chunks_is_near_the_untiled_error(autocast, device, kernel_log):
    dtype = torch.float32 if autocast else torch.bfloat16
    mlp, x, upstream = (t.bfloat16().to(device, dtype) for t in (Scaled(48, 128), *torch.randn(2, 1024, 48)))
    exact = exact_step(mlp, x, upstream)
    allowed = relative_errors(step(mlp, x, upstream, autocast), exact)
    errors = relative_errors(step(tile_mlp(copy.deepcopy(mlp), 16), x, upstream, autocast), exact)
    assert {name: error for name, error in errors.items() if error > 1.5 * allowed[name]} == {}
    assert "by recomputation" in kernel_log()


@pytest.mark.parametrize(
    "make", [Scaled, lambda *widths: with_lora(Mlp(*widths), use_dora=True)], ids=["plain", "dora"]
)
def test_the_measured_working_set_stays_within_a_budget(make, device):
    mlp = tile_mlp(make(256, 1024).to(device), budget_bytes=24 << 20)
    assert working_bytes(mlp, torch.randn(3000, 256, device=device)) <= 24 << 20
