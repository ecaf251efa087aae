"""The workloads of the kernel benchmark, and each competing implementation ("entrant") of them."""

import copy
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from support.mlps import in_four_bits, with_float32_factors, with_lora
from weighbridge.engine.kernels import linear_cross_entropy, tile_mlp
from weighbridge.engine.kernels.common.chunks import auto_loss_tokens, auto_mlp_tokens
from weighbridge.engine.kernels.common.precision import Precision, onednn_linear
from weighbridge.engine.sweep.mlp import PlainMlp

OURS, LIMIT = "Weighbridge", "limit: the bare products"


@dataclass
class Work:
    """One benchmark case. Each of `entrants` runs a forward and backward pass, and `exact` gives float64 gradients.

    `tiling` names the entrants that are another library's tiled kernel at its default chunk size.
    """

    title: str
    leaves: list[torch.Tensor]
    exact: Callable[[], list[torch.Tensor]]
    entrants: dict[str, Callable[[], object]] = field(default_factory=dict)
    tiling: set[str] = field(default_factory=set)
    absent: set[str] = field(default_factory=set)

    def add_tiling(self, name, run, own_chunk_tokens, our_chunk_tokens):
        """Add another library's tiled kernel at its default chunk size and, if that differs, at ours."""
        self.entrants[name] = lambda: run(own_chunk_tokens)
        self.tiling.add(name)
        if own_chunk_tokens != our_chunk_tokens:
            self.entrants[f"{name}, our chunk"] = lambda: run(our_chunk_tokens)

    def peer(self, name):
        """Return a context manager for adding another library's entrant, which is skipped if it is not installed."""
        self.absent.add(name)
        return suppress(ImportError)


def bare_products(tokens, rows, columns, dtype, device, *, forward, backward, weight_grads):
    """Return a function that does only the kernel's matmuls, on blocks that stay in cache: the limit on its speed."""
    precision, chunk = Precision.choose(dtype, device), min(tokens, 1024 if device == "cpu" else 8192)
    block = math.gcd(rows, 2048 if device == "cpu" else rows)
    x, weight = (torch.randn(n, columns, device=device, dtype=precision.work_dtype) for n in (chunk, block))
    out = x.new_empty(chunk, block)

    def run():
        for _ in range((forward + backward + weight_grads) * (tokens // chunk) * (rows // block)):
            onednn_linear(x, weight) if precision.onednn else torch.mm(x, weight.T, out=out)

    return run


def exact_mlp_gradients(mlp, x, upstream):
    """Return the MLP's gradients from float64 autograd on the same values, using none of the entrants' code."""
    leaves = {id(t): t.detach().double().requires_grad_() for t in (x, *mlp.parameters()) if t.requires_grad}

    def project(layer, h):
        weight = getattr(layer, "base_layer", layer).weight
        if hasattr(weight, "quant_state"):
            import bitsandbytes as bnb

            weight = bnb.functional.dequantize_4bit(weight.data, weight.quant_state)
        y = h @ leaves.get(id(weight), weight.double()).T
        if hasattr(layer, "lora_A"):
            a, b = (leaves[id(factor["default"].weight)] for factor in (layer.lora_A, layer.lora_B))
            y = y + h @ a.T @ b.T * layer.scaling["default"]
        return y

    h = leaves[id(x)]
    y = project(mlp.down_proj, functional.silu(project(mlp.gate_proj, h)) * project(mlp.up_proj, h))
    return torch.autograd.grad(y, list(leaves.values()), upstream.double())


def mlp_work(weights, dtype, device, tokens, hidden, intermediate):
    """Return the MLP case. `weights` is "frozen", "trained", "LoRA" or "QLoRA"."""
    mlp = PlainMlp(hidden, intermediate, "silu", dtype, device).requires_grad_(weights == "trained")
    if weights in ("LoRA", "QLoRA"):
        mlp = with_float32_factors(with_lora(in_four_bits(mlp) if weights == "QLoRA" else mlp, r=16, lora_alpha=8))
    x = torch.randn(1, tokens, hidden, device=device, dtype=dtype, requires_grad=True)
    upstream, trained = torch.randn_like(x), [p for p in mlp.parameters() if p.requires_grad]
    ours, our_chunk = (
        tile_mlp(copy.copy(mlp)),
        auto_mlp_tokens(hidden * intermediate, dtype, device, trained=weights == "trained"),
    )
    title = f"MLP, {tokens:,} tokens, {hidden:,} → {intermediate:,}, {weights}"
    work = Work(title, [x, *trained], lambda: exact_mlp_gradients(mlp, x, upstream))

    def backward(y):
        y.backward(upstream)

    work.entrants[OURS] = lambda: backward(ours(x))
    work.entrants["eager"] = lambda: backward(mlp(x))
    work.entrants["checkpointing"] = lambda: backward(checkpoint(mlp, x, use_reentrant=False))
    with work.peer("Liger"):
        from liger_kernel.ops.swiglu import LigerSiLUMulFunction
        from liger_kernel.ops.tiled_mlp import apply_tiled_mlp

        def fused(module, h):
            return module.down_proj(LigerSiLUMulFunction.apply(module.gate_proj(h), module.up_proj(h)))

        body = PlainMlp.forward if device == "cpu" else fused  # Its activation kernel needs a GPU.
        run = lambda chunk: backward(apply_tiled_mlp(body, mlp, x, math.ceil(tokens / chunk), trained))  # noqa: E731
        work.add_tiling("Liger", run, hidden, our_chunk)
    with work.peer("DeepSpeed"):
        from deepspeed.runtime.sequence_parallel.ulysses_sp import TiledMLP

        def deepspeed(chunk):
            backward(TiledMLP.apply(PlainMlp.forward, mlp, x, math.ceil(tokens / chunk), trained))

        work.add_tiling("DeepSpeed", deepspeed, hidden, our_chunk)
    counts = {"forward": 5, "backward": 3, "weight_grads": 3 * (weights == "trained")}
    work.entrants[LIMIT] = bare_products(tokens, intermediate, hidden, dtype, device, **counts)
    return work


def loss_work(weights, dtype, device, tokens, hidden, classes):
    """Return the case of the output layer and its loss. `weights` is "frozen" or "trained"."""
    head = nn.Linear(hidden, classes, False, device, dtype).requires_grad_(weights == "trained")
    weight, targets = head.weight, torch.randint(classes, (tokens,), device=device)
    x = torch.randn(tokens, hidden, device=device, dtype=dtype, requires_grad=True)
    leaves = [tensor for tensor in (x, weight) if tensor.requires_grad]
    our_chunk = auto_loss_tokens(weight.numel(), Precision.choose(dtype, device).work_dtype, device)

    def exact():
        x64, weight64 = (tensor.detach().double().requires_grad_(tensor.requires_grad) for tensor in (x, weight))
        for h, t in zip(x64.split(512), targets.split(512), strict=True):
            (functional.cross_entropy(h @ weight64.T, t, reduction="sum") / tokens).backward()
        return [x64.grad, weight64.grad][: len(leaves)]

    def stock(module, h, t):
        return functional.cross_entropy(module(h).float(), t)  # As transformers does it.

    def lean(module, h, t):
        return functional.cross_entropy(module(h), t)  # The cheapest loss to give DeepSpeed: no float32 cast.

    work = Work(f"loss, {tokens:,} tokens, {hidden:,} → {classes:,}, {weights}", leaves, exact)
    work.entrants[OURS] = lambda: linear_cross_entropy(x, weight, targets)[0].backward()
    work.entrants["eager"] = lambda: stock(head, x, targets).backward()
    work.entrants["checkpointing"] = lambda: checkpoint(stock, head, x, targets, use_reentrant=False).backward()
    with work.peer("DeepSpeed"):
        from deepspeed.runtime.sequence_parallel.ulysses_sp import TiledFusedLogitsLoss

        def deepspeed(chunk, loss=lean):
            shards = math.ceil(tokens / chunk)
            TiledFusedLogitsLoss.apply(loss, head, x[None], targets[None], None, shards, [weight], "mean").backward()

        work.add_tiling("DeepSpeed", deepspeed, hidden, our_chunk)  # Its loss has no default chunk, so use its MLP's.
        if dtype != torch.float32:
            work.entrants["DeepSpeed, float32 loss"] = lambda: deepspeed(hidden, stock)
    with work.peer("torch chunked"):
        from torch.nn import LinearCrossEntropyOptions

        def chunked(chunk):
            options = LinearCrossEntropyOptions(
                **({"batch_chunk_size": chunk, "chunking_method": None} if chunk else {})
            )
            functional.linear_cross_entropy(x, weight, targets, options=options).backward()

        work.add_tiling("torch chunked", chunked, None, our_chunk)
    if device == "cuda":
        with work.peer("Liger"):
            from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss

            work.add_tiling("Liger", lambda _: LigerFusedLinearCrossEntropyLoss()(weight, x, targets).backward(), 0, 0)
    if device == "cuda" and dtype != torch.float32:
        with work.peer("Cut Cross-Entropy"):
            from cut_cross_entropy import linear_cross_entropy as cut

            work.add_tiling("Cut Cross-Entropy", lambda _: cut(x, weight, targets).backward(), 0, 0)
    counts = {"forward": 1, "backward": 1, "weight_grads": weights == "trained"}
    work.entrants[LIMIT] = bare_products(tokens, classes, hidden, dtype, device, **counts)
    return work
