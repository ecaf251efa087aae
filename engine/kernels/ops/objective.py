"""The settings and formulas of label-smoothed cross-entropy.

With p = softmax(z) over V classes, target t, and each class given a share e of the smoothing ε:

    nll  = −log p[t]
    loss = (1 − e·V) · nll + e · Σⱼ −log p[j]
    dz   = p − e − (1 − e·V) · onehot(t)

torch spreads ε over all classes (e = ε / V), and fairseq over all but the target (e = ε / (V − 1)).
"""

import math
from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import Tensor

Smoothing = Literal["torch", "fairseq"]
Reduction = Literal["mean", "sum", "none"]


@dataclass(frozen=True, slots=True)
class Objective:
    """The validated options of a cross-entropy loss.

    The softmax is taken over z = logit_scale · logits or, with a `softcap`, over softcap · tanh(z / softcap).
    """

    ignore_index: int = -100
    label_smoothing: float = 0.0
    smoothing: Smoothing = "torch"
    reduction: Reduction = "mean"
    logit_scale: float = 1.0
    softcap: float | None = None

    def __post_init__(self) -> None:
        for name, choices in (("smoothing", get_args(Smoothing)), ("reduction", get_args(Reduction))):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {choices}, not {getattr(self, name)!r}.")
        if not 0 <= self.label_smoothing <= 1:
            raise ValueError(f"label_smoothing must be from 0 to 1, not {self.label_smoothing}.")
        if self.softcap is not None and not 0 < self.softcap < math.inf:
            raise ValueError(f"softcap must be positive or None, not {self.softcap}.")

    def share(self, classes: int) -> float:
        """Return the probability that label smoothing gives to each class, called e in this module's docstring."""
        return self.label_smoothing / (classes if self.smoothing == "torch" else max(classes - 1, 1))

    def losses(self, terms: Tensor, classes: int) -> Tensor:
        """Return each token's loss and nll, as [2, tokens], from `terms`, which has its nll and its Σ −log p."""
        share = self.share(classes)
        return torch.stack(((1 - share * classes) * terms[0] + share * terms[1] if share else terms[0], terms[0]))

    def grad_coefficients(self, grad_loss: Tensor, grad_nll: Tensor, classes: int) -> Tensor:
        """Return each token's a, b and c, as [3, tokens], in the logits' gradient a · p − b − c · onehot(target)."""
        share = self.share(classes)
        return torch.stack((grad_loss + grad_nll, share * grad_loss, (1 - share * classes) * grad_loss + grad_nll))
