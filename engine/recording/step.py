"""Collects one optimizer step's figures, and turns them into records once they have reached the host."""

import math
import time
from collections.abc import Iterable

import torch
from torch import Tensor

from .batches import Batch, larger
from .format import NotFinite, Phase, Shape, StepDone
from .meters import Reading
from .models import live_parameters, names_of
from .stream import number
from .tensors import HostCopy, PerParameter, finiteness_probes, local_values, norms

WEIGHTS_PER_TURN = 1 << 19
MAX_TURNS = 16


class Step:
    def __init__(self) -> None:
        self.number = 0
        self.has_begun = False
        self.peaks: dict[Phase, int] = {}
        self.reserved_bytes: int | None = None
        self.malloc_bytes: int | None = None
        self.batch: Shape = None
        self.batch_count = 0
        self.optimizer_ids: set[int] = set()
        """The optimizers that have updated their weights."""
        self.mask_minimum: HostCopy | None = None
        self.overflows: list[HostCopy] = []
        """What GradScaler found for each optimizer. Anything but zero means that it skipped the update."""
        self._tokens: int | None = None
        self._loss_sum: Tensor | None = None
        self._is_loss_divided = False
        self._loss: HostCopy | None = None
        self._gradients: list[tuple[PerParameter, HostCopy | None]] = []
        self._adopted_norms: list[float] = []
        self._measured_ids: set[int] = set()
        self._weights_before: list[PerParameter] = []
        self._weights_after: list[PerParameter] = []
        self._time = self.seconds = 0.0
        self._resting_bytes = 0

    def add_batch(self, batch: Batch) -> None:
        self.batch_count += 1
        self.batch = larger(self.batch, batch.shape)
        if batch.tokens is not None:
            self._tokens = (self._tokens or 0) + batch.tokens

    def add_loss(self, loss: Tensor) -> None:
        """Add a loss that is about to be differentiated. If it ends in a division, it is a share of the step's mean."""
        self._is_loss_divided = type(loss.grad_fn).__name__.startswith(("Div", "Mul"))
        if (value := local_values(loss.detach())) is not None and value.numel() == 1:
            value = value.reshape(()).to(torch.float32, copy=True)
            total = self._loss_sum
            self._loss_sum = value if total is None else value + total.to(value.device)

    def forget_gradients(self) -> None:
        """Drop the norms measured so far, because another backward pass is about to change the gradients."""
        self._gradients.clear()
        self._adopted_norms.clear()
        self._measured_ids.clear()

    def measure_gradients(self, parameters: Iterable[Tensor], scale: Tensor | None = None) -> None:
        """Measure the gradients that have not been measured yet. `scale` is a factor that they still carry."""
        pairs = [
            (each, grad)
            for each in parameters
            if id(each) not in self._measured_ids and (grad := each.grad) is not None
        ]
        if pairs:
            self._measured_ids.update(id(parameter) for parameter, _ in pairs)
            self._gradients.append((PerParameter(pairs, norms), None if scale is None else HostCopy(scale)))

    def adopt_gradient_norm(self, parameters: list[Tensor], norm: float) -> bool:
        """Take a norm that the script has computed, and return True, unless it is of no use in place of our own."""
        if not math.isfinite(norm) or not self._measured_ids.isdisjoint(map(id, parameters)):
            return False
        self._measured_ids.update(map(id, parameters))
        self._adopted_norms.append(norm)
        return True

    def check_weights_before_update(self, *, is_first_step: bool) -> None:
        """Check all weights, frozen ones too, if the loss is NaN or Inf. A GPU's loss is unknown, so check it once."""
        if (loss := self._loss_sum) is None or self._weights_before:
            return
        if not math.isfinite(loss.item()) if loss.is_cpu else is_first_step:
            self._weights_before.append(_check(live_parameters()))

    def check_updated_weights(self, parameters: list[Tensor], turn: int | None = None) -> None:
        """Check the trained weights. Given a `turn`, a large model on a CPU has only that turn's share checked.

        Reading them all would cost 2% of a short step. A bad learning rate shows in any share, and one bad tensor in
        the next loss. float16 is always checked in full, since there ordinary updates overflow.
        """
        if turn is not None and all(each.is_cpu and each.dtype is not torch.float16 for each in parameters):
            turns = min(math.ceil(sum(map(Tensor.numel, parameters)) / WEIGHTS_PER_TURN), MAX_TURNS, len(parameters))
            if turns > 1 and not _check(parameters[turn % turns :: turns]).not_finite():
                return
        self._weights_after.append(_check(parameters))

    def end_update(self, seconds: float, reading: Reading) -> None:
        self._time, self.seconds, self._resting_bytes = time.time(), seconds, reading.used_bytes

    def finish(self, number: int) -> None:
        self.number = number
        if self._loss_sum is not None:
            self._loss, self._loss_sum = HostCopy(self._loss_sum), None

    def has_arrived(self) -> bool:
        gradients = (each for pair in self._gradients for each in pair)
        parts = (
            self._loss,
            self.mask_minimum,
            *self.overflows,
            *gradients,
            *self._weights_before,
            *self._weights_after,
        )
        return all(each.has_arrived() for each in parts if each is not None)

    @property
    def loss(self) -> float | None:
        if self._loss is None:
            return None
        return self._loss.values[0] / (1 if self._is_loss_divided else max(self.batch_count, 1))

    @property
    def is_skipped(self) -> bool:
        return any(each.values[0] for each in self.overflows)

    def record(self) -> StepDone:
        parts = self._adopted_norms + [
            math.hypot(*each.values()) / ((scale.values[0] or math.nan) if scale else 1)
            for each, scale in self._gradients
        ]
        record: StepDone = {
            "type": "step",
            "step": self.number,
            "time": round(self._time, 3),
            "seconds": round(self.seconds, 6),
            "loss": number(self.loss),
            "gradient_norm": number(math.hypot(*parts) if parts else None),
            "tokens": self._tokens,
            "batch": self.batch,
            "peaks": self.peaks,
            "resting_bytes": self._resting_bytes,
            "reserved_bytes": self.reserved_bytes,
        }
        if self.is_skipped:
            record["is_skipped"] = True
        if self.malloc_bytes is not None:
            record["malloc_bytes"] = self.malloc_bytes
        return record

    def not_finite(self) -> NotFinite | None:
        """Return where NaN or Inf first appeared in this step. Gradients that GradScaler checks are left to it."""
        record: NotFinite = {"type": "not_finite", "step": self.number, "origin": "loss", "parameter": None}
        if self.loss is not None and not math.isfinite(self.loss):
            if not (parameters := _not_finite(self._weights_before)):
                return record
            record["origin"] = "weight"
        elif not self.overflows and (parameters := _not_finite(each for each, _ in self._gradients)):
            record["origin"] = "gradient"
        elif parameters := _not_finite(self._weights_after):
            record["origin"] = "weight"
        else:
            return None
        if names := names_of(parameters):
            # NaN spreads from a gradient towards the input, so the last layer that has it is nearest to its source.
            record["parameter"] = names[-1 if record["origin"] == "gradient" else 0]
        return record


def _check(weights: Iterable[Tensor]) -> PerParameter:
    return PerParameter(((each, each) for each in weights), finiteness_probes)


def _not_finite(checks: Iterable[PerParameter]) -> list[Tensor]:
    return [parameter for check in checks for parameter in check.not_finite()]
