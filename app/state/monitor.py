"""The recording, snapshot or log that the Monitor panel shows, and what to ask the engine next."""

from dataclasses import replace
from typing import Any, Self

from weighbridge.app.present import check_verdict
from weighbridge.app.present.blocks import Paragraph, Section
from weighbridge.engine.api.codes import Trait
from weighbridge.engine.api.events import Cancelled, Done, Ending, Event, Failed, StepsRead
from weighbridge.engine.api.findings import Finding, has_error, worst_first
from weighbridge.engine.api.requests import Explain, Fit, Writer
from weighbridge.engine.api.results.monitoring import DevicePeaks, Explanation, RecordedRun
from weighbridge.engine.api.results.training import Plan

from .fit_settings import quick_fit
from .step_series import StepSeries

PASTED_NAME = "Pasted text"


class MonitorState:
    """One thing to explain, or nothing if `source` is None. `source.rank` is the rank that the user chose, if any.

    `problem` is why the last reading failed. The explanation from before it is kept. `expected` is the plan that the
    user made for this run, which is drawn if the recording has too little for one of its own.

    What was restored after a restart `is_paused`: it gets no plan and no search. It is not even read if it `is_unread`.
    """

    def __init__(self, source: Explain | None = None, expected: Fit | None = None) -> None:
        self.source, self.expected = source, expected
        self.is_paused = self.is_unread = False
        self.series = StepSeries()
        self.explanation: Explanation | None = None
        self.problem: Finding | None = None
        self.plan: Plan | None = None
        self.why_no_plan = ""
        self.was_cancelled = False
        self._planned: Fit | None = None
        self._has_searched = False

    @classmethod
    def restored(cls, saved: object) -> Self:
        """Return the state that `saved_state` described. A snapshot is left unread, since that can take minutes."""
        match saved:
            case {"path": str(path), "rank": int() | None as rank, "kind": kind}:
                state = cls(Explain(path, rank))
                state.is_paused, state.is_unread = True, kind not in ("recording", "log")
                return state
        return cls()

    def saved_state(self) -> dict[str, Any] | None:
        """Describe the file or folder that is open. Pasted text is not kept, because a log may hold secrets."""
        if not self.source or self.source.text is not None:
            return None
        return {"path": self.source.path, "rank": self.source.rank, "kind": self.explanation and self.explanation.kind}

    @property
    def run(self) -> RecordedRun | None:
        return self.explanation.run if self.explanation else None

    @property
    def snapshot_devices(self) -> list[DevicePeaks]:
        """A snapshot's devices, the fullest first."""
        devices = self.explanation.devices if self.explanation and self.explanation.kind == "snapshot" else ()
        return sorted(devices, key=lambda device: -(device.peak_allocated_bytes or 0))

    @property
    def writer(self) -> Writer:
        """Whether the run may still be writing. A run on another machine than the engine has the status `unknown`."""
        if not self.run or self.run.status == "unknown":
            return "unknown"
        return "running" if self.run.status == "running" else "ended"

    @property
    def is_followed(self) -> bool:
        """Whether there may be more steps to read."""
        if not self.run:  # A recording has no run until its first process has started to train.
            return self.explanation is not None and self.explanation.kind == "recording"
        return self.writer != "ended" or len(self.series) < self.run.step_count

    @property
    def findings(self) -> tuple[Finding, ...]:
        return (*filter(None, [self.problem]), *(self.explanation.findings if self.explanation else ()))

    @property
    def verdict(self) -> tuple[str, str]:
        """A severity, and one sentence on what happened."""
        if self.explanation:
            worst = next((each.severity for each in worst_first(self.explanation.findings)), "note")
            is_well = worst == "note" and self.run is not None and self.run.status in ("running", "finished")
            return "ok" if is_well else worst, self.explanation.verdict
        if self.problem:
            return "error", check_verdict.cause(self.problem)
        if self.is_unread:
            return "note", "This was open last time, and has not been read yet. Press Resume to read it."
        return "note", "Cancelled. Press Read again to start over." if self.was_cancelled else "Reading…"

    @property
    def has_errors(self) -> bool:
        return has_error(self.findings)

    @property
    def ran_out_of_memory(self) -> bool:
        return any(finding.has(Trait.RAN_OUT_OF_MEMORY) for finding in self.findings)

    @property
    def planned_bytes(self) -> int | None:
        """The peak of training that `fit` predicts for the run as it was, with or without the tiled kernels."""
        if not (self.plan and self.run):
            return None
        return (self.plan.tiled if self.run.is_tiled else self.plan.stock).total_bytes

    @property
    def limit_bytes(self) -> int | None:
        """The memory of the run's device, or the smallest if it has several."""
        devices = self.explanation.devices if self.explanation else ()
        return min((device.total_bytes for device in devices if device.total_bytes), default=None)

    @property
    def remarks(self) -> list[str]:
        """Sentences to show under the findings."""
        remarks = ["No fault was found."] if self.explanation and not self.findings else []
        if self.why_no_plan:
            remarks.append(f"No plan is drawn. {self.why_no_plan}")
        return remarks

    def marks(self) -> list[tuple[int, Finding]]:
        """Return each finding that is about a step, with that step."""
        if not (self.explanation and self.run):
            return []
        return [(mark.step, self.explanation.findings[mark.finding]) for mark in self.run.marks]

    def choose_rank(self, rank: int) -> None:
        if self.source:
            self.source, self.series, self._has_searched = replace(self.source, rank=rank), StepSeries(), False

    def next_reading(self) -> Explain:
        """Return the quick request for whatever has not been read yet."""
        assert self.source
        return replace(self.source, quick=True, first_row=len(self.series))

    def take_search(self) -> Explain | None:
        """Return the request that searches for settings that fit, once, when the run has died for lack of memory."""
        can_search = self.ran_out_of_memory and self.run and self.run.fit_settings
        if self._has_searched or self.is_paused or self.is_followed or not can_search:
            return None
        self._has_searched = True
        return replace(self.next_reading(), quick=False)

    def take_plan(self) -> Fit | None:
        """Return the request for the run's plan, if its settings have changed since this was last called."""
        settings = self.run.fit_settings if self.run else None
        expected = replace(self.expected, quick=True, curve=False) if self.expected and self.run else None
        request = quick_fit(settings) if settings else expected
        if self.is_paused or request == self._planned:
            return None
        self._planned = request
        return request

    def end_plan(self, ending: Ending) -> None:
        self.plan = ending.result if isinstance(ending, Done) else None
        self.why_no_plan = ending.finding.message if isinstance(ending, Failed) else ""

    def add_event(self, event: Event) -> None:
        match event:
            case StepsRead(steps, total_rows):
                self.series.add(steps, total_rows)
            case Done(explanation):
                before, after = self.run, explanation.run
                # Another rank may have failed and become the default, or the recording may have been replaced.
                is_other_rank = before and after and self.source and after.rank not in (before.rank, self.source.rank)
                if is_other_rank or (after and after.step_count < len(self.series)):
                    self.series = StepSeries()
                self.explanation, self.problem = explanation, None
            case Failed(finding):
                self.problem = finding
            case Cancelled():
                self.was_cancelled = True

    def sections(self) -> list[Section]:
        if not self.explanation:
            return []
        severity, sentence = self.verdict
        return [Section(f"Monitor: {self.explanation.name}", [Paragraph(sentence, severity), *self.findings])]
