"""A batch's targets: checked, with its padding set aside."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .objective import Objective


@dataclass(frozen=True, slots=True)
class Targets:
    """`flat` has 0 for padding, and `rows` are the positions in it that are not padding."""

    shape: torch.Size
    flat: Tensor
    is_padding: Tensor
    rows: Tensor
    objective: Objective

    @classmethod
    def check(cls, targets: Tensor, inputs: Tensor, classes: int, objective: Objective) -> "Targets":
        if targets.is_floating_point() or targets.dtype == torch.bool:
            raise TypeError(f"targets must be class indices, not {targets.dtype}.")
        if targets.shape != inputs.shape[:-1] and targets.shape != (inputs.shape[:-1].numel(),):
            raise ValueError(
                f"targets has shape {list(targets.shape)}, but there are {list(inputs.shape[:-1])} tokens."
            )
        flat = targets.to(inputs.device, torch.int64).flatten()
        is_padding = flat == objective.ignore_index
        flat = flat.masked_fill(is_padding, 0)
        # This waits for a GPU, but the alternative is a device-side assertion that ends the process.
        if (wrong := (flat < 0) | (flat >= classes)).any():
            position = int(wrong.nonzero()[0])
            raise ValueError(
                f"Target {int(flat[position])}, at position {position}, is out of range for {classes} classes, and is "
                f"not the ignore_index {objective.ignore_index}. Does the tokenizer have more tokens than the model?"
            )
        return cls(targets.shape, flat, is_padding, (~is_padding).nonzero()[:, 0], objective)

    def reduce(self, losses: Tensor) -> tuple[Tensor, Tensor]:
        """The loss and the nll, from those of every row. With nothing but padding, the mean is zero."""
        losses = losses.masked_fill(self.is_padding, 0)
        if self.objective.reduction == "none":
            loss, nll = losses.view(2, *self.shape)
        else:
            loss, nll = losses.sum(1) / self._divisor
        return loss.clone(), nll.clone()  # Trainers scale the loss in place.

    def _upstream(self, grad: Tensor) -> Tensor:
        """The gradient for every row's loss, from that for the reduced one."""
        return (grad.flatten() / self._divisor).expand(len(self.flat))

    def weights(self, grad_loss: Tensor | None, grad_nll: Tensor | None, classes: int) -> Tensor:
        given = grad_nll if grad_loss is None else grad_loss
        assert given is not None
        loss, nll = (
            self._upstream(torch.zeros_like(given) if grad is None else grad) for grad in (grad_loss, grad_nll)
        )
        return self.objective.weights(loss, nll, classes)

    @property
    def _divisor(self) -> int:
        return max(len(self.rows), 1) if self.objective.reduction == "mean" else 1
