"""What the records of one stream add up to."""

import math
from collections import deque
from typing import Any, cast

from weighbridge.engine.recording import format as records

from .step_table import StepTable, batch_size
from .validation import is_malformed

_MAX_FAILURES = 100


class History:
    """One process's steps, with its latest record of each other kind."""

    def __init__(self, header: records.Header) -> None:
        self.header = header
        self.steps = StepTable()
        self.device: records.Device | None = None
        self.settings: records.Settings | None = None
        self.phase: records.PhaseBegan | None = None
        self.sample: records.Sample | None = None
        self.not_finite: records.NotFinite | None = None
        self.end: records.End | None = None
        self.failures: deque[records.Failure] = deque(maxlen=_MAX_FAILURES)
        self.saves: list[records.Interlude] = []
        self.malloc_bytes: dict[int, int] = {}
        """By step, what malloc had handed out. Only a few steps on a CPU have it."""
        self.largest_evaluation: records.Interlude | None = None
        """The finished evaluation with the largest batch."""
        self.first_used_bytes: int | None = None
        """The memory in use as the first forward pass began."""
        self.last_time = self.last_step_time = header["time"]
        self.longest_seconds = 0.0
        """The duration of the longest step, evaluation or save."""
        self.skipped_in_a_row = self.bad_losses_in_a_row = 0
        """How many of the latest steps GradScaler skipped, and how many had a loss of NaN or Inf."""

    @property
    def rank(self) -> int:
        return self.header["rank"]

    @property
    def is_on_cpu(self) -> bool:
        return not self.device or self.device["kind"] == "cpu"

    @property
    def exit_status(self) -> int | None:
        """The failing status with which the script called `sys.exit`, if it did."""
        return self.end.get("exit_status") if self.end else None

    def add(self, fields: dict[str, Any]) -> None:
        """Take in a record, or ignore it if its type is unknown. A malformed one raises one of `MALFORMED`."""
        if fields["type"] == "step":  # Checked by `StepTable` as it converts them, which is much faster.
            self._add_step(fields)
            return
        if is_malformed(fields):
            raise ValueError(fields["type"])
        record = cast(records.Record, fields)
        if record["type"] == "device":
            self.device = record
        elif record["type"] == "settings":
            self.settings = record
        elif record["type"] == "phase":
            self.phase = record
            if self.first_used_bytes is None and record["phase"] != "setup":
                self.first_used_bytes = record["used_bytes"]
        elif record["type"] == "sample":
            self.sample, self.last_time = record, max(self.last_time, record["time"])
        elif record["type"] == "interlude":
            self._add_interlude(record)
        elif record["type"] == "not_finite":
            self._add_not_finite(record)
        elif record["type"] == "failure":
            self.failures.append(record)
        elif record["type"] == "end":
            self.end = record

    def _add_step(self, record: dict[str, Any]) -> None:
        time = float(record["time"])
        self.steps.append(record)
        if "malloc_bytes" in record:
            self.malloc_bytes[int(record["step"])] = int(record["malloc_bytes"])
        self.last_time = self.last_step_time = max(self.last_time, time)
        self.longest_seconds = max(self.longest_seconds, self.steps.seconds[-1])
        has_bad_loss = record.get("loss") is not None and not math.isfinite(self.steps.loss[-1])
        self.bad_losses_in_a_row = self.bad_losses_in_a_row + 1 if has_bad_loss else 0
        self.skipped_in_a_row = self.skipped_in_a_row + 1 if record.get("is_skipped") else 0
        if has_bad_loss and not self.skipped_in_a_row and not self.not_finite:  # In case its own record is lost.
            self.not_finite = {"type": "not_finite", "step": record["step"], "origin": "loss", "parameter": None}

    def _add_not_finite(self, record: records.NotFinite) -> None:
        if not self.not_finite or record["step"] <= self.not_finite["step"]:
            self.not_finite = record

    def _add_interlude(self, record: records.Interlude) -> None:
        self.steps.add_peak(record["step"], record["phase"], record["peak_bytes"])
        self.longest_seconds = max(self.longest_seconds, record["seconds"])
        if record["phase"] == "evaluation":
            evaluations = filter(None, (self.largest_evaluation, record))
            self.largest_evaluation = max(evaluations, key=lambda each: batch_size(each["batch"]))
        elif "path" in record:
            self.saves.append(record)


MALFORMED = (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError)
"""What parsing and adding a damaged line can raise."""
