"""Validates a batch's targets, and separates the padding from the tokens that count towards the loss."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .objective import Objective


@dataclass(frozen=True, slots=True)
class Targets:
    """A batch's validated targets.

    `flat` has them in one dimension, with 0 in place of padding. `rows` has the positions that are not padding.
    """

    shape: torch.Size
    flat: Tensor
    is_padding: Tensor
    rows: Tensor
    objective: Objective

    @classmethod
    def validate(cls, targets: Tensor, inputs: Tensor, classes: int, objective: Objective) -> "Targets":
        """Build `Targets` for `inputs`, the logits or hidden states. Raise for a wrong dtype, shape or class index."""
        if targets.is_floating_point() or targets.dtype == torch.bool:
            raise TypeError(f"targets must be class indices, not {targets.dtype}.")
        if targets.shape != inputs.shape[:-1] and targets.shape != (inputs.shape[:-1].numel(),):
            raise ValueError(
                f"targets has shape {list(targets.shape)}, but there are {list(inputs.shape[:-1])} tokens."
            )
        flat = targets.to(inputs.device, torch.int64).flatten()
        is_padding = flat == objective.ignore_index
        flat = flat.masked_fill(is_padding, 0)
        # This check synchronises with the GPU, but without it a device-side assertion would end the process.
        if (is_out_of_range := (flat < 0) | (flat >= classes)).any():
            position = int(is_out_of_range.nonzero()[0])
            raise ValueError(
                f"Target {int(flat[position])}, at position {position}, is out of range for {classes} classes, and is "
                f"not the ignore_index {objective.ignore_index}. Does the tokenizer have more tokens than the model?"
            )
        return cls(targets.shape, flat, is_padding, (~is_padding).nonzero()[:, 0], objective)

    def reduce(self, losses: Tensor) -> tuple[Tensor, Tensor]:
        """Reduce the per-token losses to the final loss and nll. If every token is padding, the mean is zero."""
        losses = losses.masked_fill(self.is_padding, 0)
        if self.objective.reduction == "none":
            loss, nll = losses.view(2, *self.shape)
        else:
            loss, nll = losses.sum(1) / self._divisor
        return loss.clone(), nll.clone()  # Trainers scale the loss in place.

    def _per_token_grad(self, grad: Tensor) -> Tensor:
        """Return the gradient of each token's loss, given the gradient of the reduced loss."""
        return (grad.flatten() / self._divisor).expand(len(self.flat))

    def grad_coefficients(self, grad_loss: Tensor | None, grad_nll: Tensor | None, classes: int) -> Tensor:
        """Return each token's coefficients for the logits' gradient, as `Objective.grad_coefficients` defines them.

        `grad_loss` and `grad_nll` are the upstream gradients of the reduced loss and nll. One may be None, which means
        zero.
        """
        given = grad_nll if grad_loss is None else grad_loss
        assert given is not None
        loss, nll = (
            self._per_token_grad(torch.zeros_like(given) if grad is None else grad) for grad in (grad_loss, grad_nll)
        )
        return self.objective.grad_coefficients(loss, nll, classes)

    @property
    def _divisor(self) -> int:
        return max(len(self.rows), 1) if self.objective.reduction == "mean" else 1
