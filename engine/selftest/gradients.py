"""Checks the kernels' outputs and gradients against torch's autograd."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from weighbridge.engine.api.results.selftest import Figure
from weighbridge.engine.kernels import linear_cross_entropy, patch, tile_mlp
from weighbridge.engine.kernels.ops import backends, torch_ops
from weighbridge.engine.sweep.mlp import PlainMlp
from weighbridge.engine.training.run import Run

from .checks import CannotRun, Check, as_job, finite_or_none, has_bfloat16
from .models import METHODS, llama_config, random_model, required_packages

# No size is a multiple of a chunk or of a Triton block, so every kernel has to handle a remainder.
_TOKENS, _CHUNK_TOKENS, _HIDDEN, _INTERMEDIATE, _CLASSES = 150, 64, 48, 200, 20011
_LABEL_SMOOTHING = 0.1
_MAX_ERROR_RATIO = 2
_FLOAT32_TOLERANCE = 1e-5  # About 100 roundings. Triton's exp is less exact than torch's, and sums differ in order.
_MODEL_TOLERANCE = 1e-4  # The same allowance, for errors that accumulate through a whole model.

_Pass = Callable[[torch.device, torch.dtype, bool], list[Tensor]]
"""Runs forward and backward, tiled or not, and returns the output and the gradients."""


def checks(device: torch.device) -> Iterator[Check]:
    """Yield the checks of Triton, of each kernel by itself, and of `patch` with each training method."""
    yield Check("Triton", as_job(_check_triton, device))
    for name, make_pass in (("MLP", _mlp_pass), ("Loss", _loss_pass)):
        yield Check(f"{name} gradients", as_job(_compare_with_float64, make_pass, device))
    for method, settings in METHODS.items():
        step = Run("", _TOKENS, dtype="float32", device=str(device), **settings)
        yield Check(f"patch gradients, {method}", as_job(_compare_with_unpatched, step), required_packages(step))


def _check_triton(device: torch.device) -> list[Figure]:
    """Pass if the checks that follow will run Triton's kernels, and skip if they will use plain torch."""
    if device.type != "cuda":
        raise CannotRun("Triton runs only on CUDA")
    if backends.choose(device, torch.float32) is torch_ops:
        raise CannotRun("Triton cannot run here, so the kernels use plain torch")
    return []


def _worst_error(results: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """Return the largest relative error among the tensors, or NaN if any error is NaN."""
    pairs = zip(results, expected, strict=True)
    doubles = ((result.detach().cpu().double(), reference.detach().cpu().double()) for result, reference in pairs)
    return float(torch.stack([(result - reference).norm() / reference.norm() for result, reference in doubles]).max())


def _compare_with_float64(make_pass: Callable[[torch.dtype], _Pass], device: torch.device) -> list[Figure]:
    """Compare a kernel with float64 in each dtype. Its error may be a small multiple of torch's own on this device."""
    figures = []
    for dtype in (torch.float32, *([torch.bfloat16] if has_bfloat16(device) else []), torch.float16):
        torch.manual_seed(0)
        run_pass = make_pass(dtype)
        exact = run_pass(torch.device("cpu"), torch.float64, False)  # MPS has no float64.
        stock, tiled = (_worst_error(run_pass(device, dtype, is_tiled), exact) for is_tiled in (False, True))
        limit = max(_MAX_ERROR_RATIO * (finite_or_none(stock) or 0), _FLOAT32_TOLERANCE)
        name = f"error in {str(dtype).removeprefix('torch.')}"
        figures.append(Figure(name, "relative", finite_or_none(tiled), finite_or_none(stock), "torch", maximum=limit))
    return figures


def _mlp_pass(stored_dtype: torch.dtype) -> _Pass:
    """Return a pass through one random MLP. Its values are rounded to `stored_dtype`, so every dtype gets the same."""
    original = PlainMlp(_HIDDEN, _INTERMEDIATE, "silu", torch.float32, "cpu").to(stored_dtype)
    inputs, upstream = torch.randn(2, _TOKENS, _HIDDEN).to(stored_dtype)

    def run_pass(device: torch.device, dtype: torch.dtype, tiled: bool) -> list[Tensor]:
        mlp, x = copy.deepcopy(original).to(device, dtype), inputs.to(device, dtype, copy=True).requires_grad_()
        y = (tile_mlp(mlp, _CHUNK_TOKENS) if tiled else mlp)(x)
        return [y, *torch.autograd.grad(y, [x, *mlp.parameters()], upstream.to(device, dtype))]

    return run_pass


def _loss_pass(stored_dtype: torch.dtype) -> _Pass:
    """Return a pass through one random output layer and its loss, with values rounded to `stored_dtype`."""
    originals = (
        torch.randn(_TOKENS, _HIDDEN).to(stored_dtype),
        (torch.randn(_CLASSES, _HIDDEN) / _HIDDEN**0.5).to(stored_dtype),
    )
    labels = torch.randint(_CLASSES, (_TOKENS,))
    labels[::7] = -100

    def run_pass(device: torch.device, dtype: torch.dtype, tiled: bool) -> list[Tensor]:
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

    return run_pass


def _compare_with_unpatched(step: Run) -> list[Figure]:
    """Compare a small Llama's loss and gradients before and after `patch`."""
    config = llama_config(hidden=128, intermediate=320, layers=2, vocabulary=1000)
    model = random_model(config, step).train()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if step.lora_rank:  # LoRA's B starts at zero, which would leave A with no gradient.
        for parameter in trained:
            nn.init.normal_(parameter, std=0.02)
    ids = torch.randint(config["vocab_size"], (1, step.tokens)).to(step.device)

    def run_pass() -> list[Tensor]:
        loss = model(input_ids=ids, labels=ids, use_cache=False).loss
        return [loss, *torch.autograd.grad(loss, trained)]

    expected = run_pass()
    patch(model, mlp_chunk_tokens=_CHUNK_TOKENS, loss_chunk_tokens=_CHUNK_TOKENS)
    return [
        Figure(
            "error in float32", "relative", finite_or_none(_worst_error(run_pass(), expected)), maximum=_MODEL_TOLERANCE
        )
    ]
