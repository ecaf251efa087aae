"""torch's own cross-entropy as the reference for ours."""

import torch
from torch.nn import functional


def torch_losses(logits, targets, label_smoothing=0.0, smoothing="torch", logit_scale=1.0, softcap=None, **options):
    """Return the loss and the nll as torch computes them, with the options of our `cross_entropy`."""
    classes = logits.shape[-1]
    z = logits.to(torch.promote_types(logits.dtype, torch.float32)).reshape(-1, classes) * logit_scale
    z = softcap * torch.tanh(z / softcap) if softcap else z
    epsilon = label_smoothing * (classes / (classes - 1) if smoothing == "fairseq" else 1)
    losses = [
        functional.cross_entropy(z, targets.flatten(), label_smoothing=each, **options) for each in (epsilon, 0.0)
    ]
    return [loss.view(targets.shape) if loss.dim() else loss for loss in losses]


def losses_and_gradients(function, tensors, upstream=(1.0, None)):
    """Return the loss, the nll and each tensor's gradient. `upstream` scales those two, and None leaves one out."""
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    losses = function(*leaves)
    sum((loss * factor).sum() for loss, factor in zip(losses, upstream, strict=True) if factor is not None).backward()
    return [*(loss.detach() for loss in losses), *(leaf.grad for leaf in leaves)]
