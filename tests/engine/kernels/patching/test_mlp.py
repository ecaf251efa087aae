import copy
import pickle
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from support.mlps import Mlp, assert_tiled_and_exact, exact_step, relative_errors, saved_bytes, step, working_bytes
from weighbridge.engine.kernels import tile_mlp


@pytest.mark.parametrize(
    "act_fn", [nn.SiLU(), nn.GELU(), nn.GELU("tanh"), nn.functional.silu], ids=["silu", "gelu", "tanh", "function"]
)
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(
    "policy", [{}, {"chunk_tokens": 7}, {"chunk_tokens": "arctic"}, {"budget_bytes": 9000}], ids=str
)
def test_output_and_all_gradients_match_float64_autograd(act_fn, bias, policy, device):
    mlp = Mlp(act_fn=act_fn, bias=bias).to(device, torch.float64)
    assert_tiled_and_exact(mlp, torch.randn(3, 17, 16).to(device, torch.float64), **policy)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.randn(0, 16),
        lambda: torch.randn(2, 0, 16),
        lambda: torch.randn(16),
        lambda: torch.randn(9, 4, 16).transpose(0, 1),
        lambda: torch.randn(16, 9).T,
        lambda: torch.randn(1, 16).expand(9, 16),
    ],
)
def test_any_token_count_and_memory_layout_is_accepted(make):
    torch.set_default_dtype(torch.float64)
    try:
        assert_tiled_and_exact(Mlp(bias=True), make(), chunk_tokens=4)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("trained", ["nothing", "gate_proj", "up_proj.bias", "down_proj.weight", "down_proj.bias"])
def test_any_subset_of_the_weights_may_be_trained(trained):
    mlp = Mlp(bias=True).double()
    for name, parameter in mlp.named_parameters():
        parameter.requires_grad_(name.startswith(trained))
    assert_tiled_and_exact(mlp, torch.randn(10, 16).double(), chunk_tokens=4)


@pytest.mark.usefixtures("each_matmul_route")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("autocast", [False, True])
def test_the_16_bit_error_with_64_chunks_is_near_the_untiled_error(dtype, autocast, device):
    mlp, x, upstream = Mlp(48, 128, bias=True), torch.randn(1024, 48), torch.randn(1024, 48).to(device, dtype)
    mlp, x = (each.to(dtype).to(device, torch.float32 if autocast else dtype) for each in (mlp, x))
    exact = exact_step(mlp, x, upstream)
    untiled = step(mlp, x, upstream, dtype if autocast else None)
    tiled = step(tile_mlp(copy.deepcopy(mlp), 16), x, upstream, dtype if autocast else None)
    assert {name: t.dtype for name, t in tiled.items()} == {name: t.dtype for name, t in untiled.items()}
    allowed = relative_errors(untiled, exact)
    assert {name: error for name, error in relative_errors(tiled, exact).items() if error > 1.5 * allowed[name]} == {}


@pytest.mark.usefixtures("each_matmul_route")
def test_weights_that_span_several_uneven_tiles_give_the_right_results():
    mlp, x, upstream = Mlp(1030, 1101).bfloat16(), torch.randn(9, 1030).bfloat16(), torch.randn(9, 1030).bfloat16()
    errors = relative_errors(step(tile_mlp(copy.deepcopy(mlp), 4), x, upstream), exact_step(mlp, x, upstream))
    assert max(errors.values()) < torch.finfo(torch.bfloat16).eps


@pytest.mark.usefixtures("each_usable_matmul_route")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("trained", [False, True])
def test_the_measured_working_set_stays_within_a_budget(dtype, trained, device):
    budget_bytes = 12 << 20
    mlp = tile_mlp(Mlp(256, 1024).to(device, dtype).requires_grad_(trained), budget_bytes=budget_bytes)
    assert budget_bytes / 2 < working_bytes(mlp, torch.randn(3000, 256).to(device, dtype)) <= budget_bytes


@pytest.mark.parametrize("reentrant", [False, True])
def test_the_gradient_is_right_under_activation_checkpointing(reentrant):
    mlp, x = Mlp().double(), torch.randn(10, 16).double().requires_grad_()
    expected = step(mlp, x, torch.ones(10, 16))["x"]
    checkpoint(tile_mlp(mlp, 4), x, use_reentrant=reentrant).sum().backward()
    torch.testing.assert_close(x.grad, expected)


def test_the_output_may_be_changed_in_place():
    mlp, x = Mlp(), torch.randn(2, 5, 16, requires_grad=True)
    (expected,) = torch.autograd.grad(mlp(x).add_(x).square().sum(), x)
    torch.testing.assert_close(torch.autograd.grad(tile_mlp(mlp, 4)(x).add_(x).square().sum(), x)[0], expected)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda mlp: mlp._replicate_for_data_parallel()])
def test_a_copy_is_tiled_over_its_own_weights(clone):
    mlp, x = tile_mlp(Mlp(), 4), torch.randn(10, 16)
    twin = clone(mlp)
    twin.down_proj = nn.Linear(40, 16, False)
    nn.init.zeros_(twin.down_proj.weight)
    assert list(twin.state_dict()) == list(Mlp().state_dict())
    assert (twin(x).any(), mlp(x).any(), saved_bytes(twin, x)) == (False, True, 0)


def test_a_pickle_loads_without_weighbridge():
    mlp, x = tile_mlp(Mlp(), 4), torch.randn(10, 16)
    pickled = pickle.dumps(mlp)
    assert b"weighbridge.engine" not in pickled
    torch.testing.assert_close(pickle.loads(pickled)(x), mlp(x))


@pytest.mark.parametrize("activation", ["silu", "gelu", "gelu_new", "gelu_pytorch_tanh"])
def test_the_mlp_of_transformers_is_recognised(activation):
    from transformers.models.llama.modeling_llama import LlamaConfig, LlamaMLP

    config = LlamaConfig(hidden_size=16, intermediate_size=40, num_attention_heads=2, hidden_act=activation)
    assert_tiled_and_exact(LlamaMLP(config).double(), torch.randn(10, 16).double(), chunk_tokens=4)


def test_tiling_is_logged_once(kernel_log):
    for mlp in [tile_mlp(Mlp(), 13) for _ in range(3)] * 2:
        mlp(torch.randn(20, 16))
    assert kernel_log() == "MLP tiling is on, by the fused kernel, in chunks of 13 tokens (fixed)."


def test_a_compiled_mlp_gives_the_same_gradients():
    mlp, x = Mlp(), torch.randn(10, 16)
    expected = step(mlp, x, x)
    tile_mlp(mlp, 4).compile(backend="aot_eager")
    torch.testing.assert_close(step(mlp, x, x), expected)


def test_the_kernels_import_with_torch_alone():
    script = "import sys, torch; old = {*sys.modules}; import weighbridge.engine.kernels; print(*{*sys.modules} - old)"
    added = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {name.partition(".")[0] for name in added} - sys.stdlib_module_names - {"torch"} == {"weighbridge"}
