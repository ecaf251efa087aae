"""Checks the kernels' outputs and gradients against torch's autograd."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from weighbridge.engine.api.requests import Step
from weighbridge.engine.api.results.selftest import Figure
from weighbridge.engine.kernels import linear_cross_entropy, patch, tile_mlp
from weighbridge.engine.kernels.ops import backends, torch_ops

from .checks import CannotRun, Check, blocking, finite, has_bfloat16
from .models import METHODS, llama_config, packages_for, random_model

# No size is a multiple of a chunk or of a Triton block, so every kernel meets a remainder.
_TOKENS, _CHUNK_TOKENS, _HIDDEN, _INTERMEDIATE, _CLASSES = 150, 64, 48, 200, 20011
_LABEL_SMOOTHING = 0.1
_TIMES_TORCHS_ERROR = 2
_FLOAT32_ERROR = 1e-5  # About 100 roundings. Triton's exp is less exact than torch's, and sums differ in order.
_MODEL_ERROR = 1e-4  # The same, through a whole model.

_Pass = Callable[[torch.device, torch.dtype, bool], list[Tensor]]
"""Runs forward and backward, tiled or not, and returns the output and the gradients."""


def checks(device: torch.device) -> Iterator[Check]:
    yield Check("Triton", blocking(_triton, device))
    for name, make_pass in (("MLP", _mlp_pass), ("Loss", _loss_pass)):
        yield Check(f"{name} gradients", blocking(_against_float64, make_pass, device))
    for method, settings in METHODS.items():
        step = Step("", _TOKENS, dtype="float32", device=str(device), **settings)
        yield Check(f"patch gradients, {method}", blocking(_against_unpatched, step), packages_for(step))


def _triton(device: torch.device) -> list[Figure]:
    """Say whether the checks that follow run Triton's kernels, or the fallback in plain torch."""
    if device.type != "cuda":
        raise CannotRun("it runs only on CUDA")
    if backends.choose(device, torch.float32) is torch_ops:
        raise CannotRun("Triton cannot run here, so the kernels use plain torch")
    return []


def _worst_error(results: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """The largest relative error of any tensor. It is NaN if any is."""
    pairs = zip(results, expected, strict=True)
    doubles = ((result.detach().cpu().double(), wanted.detach().cpu().double()) for result, wanted in pairs)
    return float(torch.stack([(result - wanted).norm() / wanted.norm() for result, wanted in doubles]).max())


def _against_float64(make_pass: Callable[[torch.dtype], _Pass], device: torch.device) -> list[Figure]:
    """In each dtype, the kernel may err by little more than torch itself does on this device."""
    figures = []
    for dtype in (torch.float32, *([torch.bfloat16] if has_bfloat16(device) else []), torch.float16):
        torch.manual_seed(0)
        take = make_pass(dtype)
        exact = take(torch.device("cpu"), torch.float64, False)  # MPS has no float64.
        stock, tiled = (_worst_error(take(device, dtype, is_tiled), exact) for is_tiled in (False, True))
        limit = max(_TIMES_TORCHS_ERROR * (finite(stock) or 0), _FLOAT32_ERROR)
        name = f"error in {str(dtype).removeprefix('torch.')}"
        figures.append(Figure(name, "relative", finite(tiled), finite(stock), "torch", maximum=limit))
    return figures


class _Mlp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate_proj, self.up_proj = (nn.Linear(_HIDDEN, _INTERMEDIATE, bias=False) for _ in range(2))
        self.down_proj, self.act_fn = nn.Linear(_INTERMEDIATE, _HIDDEN, bias=False), nn.SiLU()

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))
        return y


def _mlp_pass(stored: torch.dtype) -> _Pass:
    original, (inputs, upstream) = _Mlp().to(stored), torch.randn(2, _TOKENS, _HIDDEN).to(stored)

    def take(device: torch.device, dtype: torch.dtype, tiled: bool) -> list[Tensor]:
        mlp, x = copy.deepcopy(original).to(device, dtype), inputs.to(device, dtype, copy=True).requires_grad_()
        y = (tile_mlp(mlp, _CHUNK_TOKENS) if tiled else mlp)(x)
        return [y, *torch.autograd.grad(y, [x, *mlp.parameters()], upstream.to(device, dtype))]

    return take


def _loss_pass(stored: torch.dtype) -> _Pass:
    originals = torch.randn(_TOKENS, _HIDDEN).to(stored), (torch.randn(_CLASSES, _HIDDEN) / _HIDDEN**0.5).to(stored)
    labels = torch.randint(_CLASSES, (_TOKENS,))
    labels[::7] = -100

    def take(device: torch.device, dtype: torch.dtype, tiled: bool) -> list[Tensor]:
        x, weight = (each.to(device, dtype, copy=True).requires_grad_() for each in originals)
        targets = labels.to(device)
        # Summed, since the gradients of a mean underflow float16 unless the loss is scaled.
        if tiled:
            fused = partial(linear_cross_entropy, label_smoothing=_LABEL_SMOOTHING, reduction="sum")
            loss = fused(x, weight, targets, chunk_tokens=_CHUNK_TOKENS)[0]
        else:
            logits = (x @ weight.T).to(torch.promote_types(dtype, torch.float32))
            loss = functional.cross_entropy(logits, targets, label_smoothing=_LABEL_SMOOTHING, reduction="sum")
        return [loss, *torch.autograd.grad(loss, [x, weight])]

    return take


def _against_unpatched(step: Step) -> list[Figure]:
    config = llama_config(hidden=128, intermediate=320, layers=2, vocabulary=1000)
    model = random_model(config, step).train()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if step.lora_rank:  # LoRA's B starts at zero, which would leave A with no gradient.
        for parameter in trained:
            nn.init.normal_(parameter, std=0.02)
    ids = torch.randint(config["vocab_size"], (1, step.tokens)).to(step.device)

    def take() -> list[Tensor]:
        loss = model(input_ids=ids, labels=ids, use_cache=False).loss
        return [loss, *torch.autograd.grad(loss, trained)]

    expected = take()
    patch(model, mlp_chunk_tokens=_CHUNK_TOKENS, loss_chunk_tokens=_CHUNK_TOKENS)
    return [Figure("error in float32", "relative", finite(_worst_error(take(), expected)), maximum=_MODEL_ERROR)]
