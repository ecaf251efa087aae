"""Compares the Triton kernels with float64 references. test_triton.py runs this file in a process of its own."""

import copy
import os

import pytest
import torch
from torch import nn

from support.losses import losses_and_gradients, torch_losses
from support.mlps import Mlp, exact_step, relative_errors, step
from weighbridge.engine.kernels import cross_entropy, linear_cross_entropy, tile_mlp
from weighbridge.engine.kernels.common import precision
from weighbridge.engine.kernels.ops import backends, triton_ops

DEVICE = "cpu" if os.environ["TRITON_INTERPRET"] == "1" else "cuda"
# The interpreter truncates to bfloat16 where a GPU rounds, so it is given float16 alone.
DTYPES = [torch.float32, torch.float16, *([torch.bfloat16] if DEVICE == "cuda" else [])]


@pytest.fixture(autouse=True)
def _triton_everywhere(monkeypatch):
    if DEVICE == "cpu":
        monkeypatch.setattr(backends, "choose", lambda *_: triton_ops)
        monkeypatch.setattr(precision, "cpu_prefers_float32", lambda _: False)
    assert backends.choose(torch.device(DEVICE), torch.float32) is triton_ops


def assert_as_accurate(ours, untiled, exact):
    allowed, floor = relative_errors(untiled, exact), 8 * torch.finfo(torch.float32).eps
    assert {k: e for k, e in relative_errors(ours, exact).items() if not e <= 1.5 * allowed[k] + floor} == {}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("act_fn", [nn.SiLU(), nn.GELU(), nn.GELU("tanh")], ids=str)
def test_the_gated_mlp_is_as_accurate_as_torch(act_fn, dtype):
    mlp, (x, upstream) = Mlp(24, 75, act_fn, bias=True).to(DEVICE, dtype), 3 * torch.randn(2, 90, 24).to(DEVICE, dtype)
    tiled = tile_mlp(copy.deepcopy(mlp), 40)
    assert_as_accurate(step(tiled, x, upstream), step(mlp, x, upstream), exact_step(mlp, x, upstream))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("linear", [False, True])
@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (37, {}),
        (37, {"label_smoothing": 0.1, "smoothing": "fairseq", "reduction": "sum", "logit_scale": 0.5}),
        (2 * triton_ops.LOSS_BLOCK + 5, {"label_smoothing": 0.1, "reduction": "none", "softcap": 3.0}),
    ],
)
def test_the_loss_is_as_accurate_as_torch(classes, options, linear, dtype):
    targets = torch.randint(classes, (24,), device=DEVICE).index_fill_(0, torch.tensor(2, device=DEVICE), -100)
    x, weight = torch.randn(24, 16).to(DEVICE, dtype), torch.randn(classes, 16).to(DEVICE, dtype) / 2
    tensors = [x, weight] if linear else [x @ weight.T]

    def run(function, tensors):
        return dict(enumerate(losses_and_gradients(lambda *t: function(*t, targets, **options), tensors, (64, 16))))

    stock = (lambda x, w, t, **options: torch_losses(x @ w.T, t, **options)) if linear else torch_losses
    ours = run(linear_cross_entropy if linear else cross_entropy, tensors)
    assert_as_accurate(ours, run(stock, tensors), run(stock, [t.double() for t in tensors]))


def test_a_whole_block_of_masked_logits_matches_torch():
    logits, targets = torch.randn(2, triton_ops.LOSS_BLOCK + 9, device=DEVICE), torch.full((2,), 8195, device=DEVICE)
    logits[0, : triton_ops.LOSS_BLOCK] = -torch.inf
    ours, expected = (
        losses_and_gradients(lambda z, f=f: f(z, targets), [logits]) for f in (cross_entropy, torch_losses)
    )
    torch.testing.assert_close(ours, expected)
