"""Real training steps, stock and then tiled: the order of the two jobs, and what the Measure tab shows."""

from dataclasses import replace

from weighbridge.app.present import fit_text
from weighbridge.app.storage.saved_results import SavedResults
from weighbridge.engine.api.errors import WorkerDied
from weighbridge.engine.api.events import Cancelled, Done, Event, Failed, StepStarted
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import Measure
from weighbridge.engine.api.results.training import Measurement, Plan

from .comparison import Comparison


def as_planned(request: Measure, plan: Plan) -> Measure:
    """Return `request` with the length, batch size and padding of the worst batch in the plan's dataset.

    If the plan has no dataset, the request is returned unchanged.
    """
    if not plan.data:
        return request
    examples = len(plan.data.worst_batch_lengths) // (2 if request.trainer == "dpo" else 1)
    return replace(request, tokens=plan.tokens, batch=examples, padded=plan.data.worst_batch_padded)


class MeasureRecord:
    """The two jobs that measure a training step: one for the stock model, and then one for the tiled model.

    While there is a `next_request`, run it, pass its events to `add_event`, and pass its outcome to `finish_step`.
    If that sets `skipped`, the step was predicted not to fit: ask the user whether to run it anyway, and call `answer`.
    """

    def __init__(self, request: Measure) -> None:
        self.next_request: Measure | None = replace(request, tiled=False)
        self.skipped: Measurement | None = None
        self.measured: list[Measurement] = []
        self.failures: list[Finding] = []
        self._request = request
        self._result_if_killed: Measurement | None = None

    def add_event(self, event: Event) -> None:
        """When a step starts, keep the result to report if the worker is then killed for lack of memory."""
        if isinstance(event, StepStarted):
            self._result_if_killed = event.result_if_killed

    def finish_step(self, outcome: Measurement | Finding) -> None:
        """Record the result or the failure of `next_request`. Running out of memory during the step is a result."""
        result_if_killed, self._result_if_killed = self._result_if_killed, None
        if isinstance(outcome, Measurement) and outcome.outcome == "skipped":
            self.skipped = outcome
            return
        if isinstance(outcome, Measurement):
            self.measured.append(outcome)
        elif result_if_killed and WorkerDied.ran_out_of_memory(outcome):
            self.measured.append(result_if_killed)
        elif outcome not in self.failures:
            self.failures.append(outcome)
        self._advance()

    def answer(self, *, run_anyway: bool) -> None:
        """Record the user's answer about the step that was skipped because it is predicted not to fit.

        With `run_anyway`, that step is requested again and forced to run. Otherwise it is recorded as skipped.
        """
        assert self.skipped and self.next_request
        if run_anyway:
            self.next_request = replace(self.next_request, run_anyway=True)
        else:
            self.measured.append(self.skipped)
            self._advance()
        self.skipped = None

    def results(self, command: str) -> SavedResults:
        """Return the steps measured so far, in the form in which they are saved."""
        return SavedResults(command, measured=tuple(self.measured))

    def _advance(self) -> None:
        assert self.next_request
        self.next_request = None if self.next_request.tiled else replace(self._request, tiled=True)


class MeasureState:
    """What the Measure tab shows: the latest stock and tiled measurements, and saved results overlaid on them.

    A failure or a cancel stops the measuring. If only one of the two steps was measured by then, the previous results
    are shown again.
    """

    def __init__(self) -> None:
        self.comparison = Comparison()
        self.record: MeasureRecord | None = None
        self._command = ""
        self._shown_count = 0

    @property
    def measured(self) -> list[Measurement]:
        """The steps that the latest jobs have measured so far."""
        return self.record.measured if self.record else []

    @property
    def failures(self) -> list[Finding]:
        return self.record.failures if self.record else []

    @property
    def skipped(self) -> Measurement | None:
        """The step that is predicted not to fit, while it waits for `answer`."""
        return self.record.skipped if self.record else None

    @property
    def next_request(self) -> Measure | None:
        return self.record.next_request if self.record and not self.skipped else None

    def overlays(self) -> dict[str, Measurement]:
        """Return every overlaid step, by a label such as `before, stock`."""
        return {
            f"{name}, {fit_text.variant_name(step).lower()}": step
            for name, results in self.comparison.overlays.items()
            for step in results.measured
        }

    def begin(self, request: Measure, command: str) -> None:
        """Start a new pair of steps. The results shown stay until the first step has been measured."""
        self.record, self._command, self._shown_count = MeasureRecord(request), command, 0

    def add_event(self, event: Event) -> None:
        """Update the results with an event of the job that runs `next_request`."""
        assert self.record
        self.record.add_event(event)
        match event:
            case Done(Measurement() as outcome) | Failed(outcome):
                self.record.finish_step(outcome)
                self._show_new_steps()
        if isinstance(event, Cancelled) or self.record.failures:
            self.record.next_request = None
            if self.measured:
                self.comparison.restore_previous()

    def answer(self, *, run_anyway: bool) -> None:
        """Record the user's answer to whether to run the step that is predicted not to fit."""
        assert self.record
        self.record.answer(run_anyway=run_anyway)
        self._show_new_steps()

    def _show_new_steps(self) -> None:
        if self.record and len(self.measured) > self._shown_count:
            self.comparison.show_measured(self.record.results(self._command), is_first=not self._shown_count)
            self._shown_count = len(self.measured)
