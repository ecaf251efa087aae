"""The plan that the Fit panel shows, and its curve of memory against sequence length."""

from collections.abc import Mapping
from typing import Any

from weighbridge.app.present import check_verdict, fit_advice, fit_verdict
from weighbridge.app.present.fit_advice import Suggestion
from weighbridge.engine.api.events import Cancelled, Event, Failed, LengthTraced, PlanReady, VerdictReached
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import Fit
from weighbridge.engine.api.results.training import Plan

from .checkpoint import Verdict

Curves = dict[bool, dict[int, int]]
"""The bytes needed at each sequence length, for the stock model (False) and the tiled model (True)."""

_NOT_PLANNED = "This run could not be planned. Change the form, or press Plan to try again."


class PlanState:
    """The latest plan, built up from the events of a Fit job.

    The job first sends the verdict. It then searches for the longest sequence, the largest batch and settings that fit,
    and sends the whole plan. Last come the points of the curve of memory against sequence length.

    `request` is the job that is running or finished, and is None after a failure, which `planned` outlasts.
    `is_current` is false while `plan` is for earlier settings. `is_searching` is true between the verdict and the whole
    plan, and `is_complete` is true once the whole plan has arrived. When there is no plan, or its searches failed,
    `verdict` or `failures` says why.

    A plan covers both models. `is_tiled` says which of them the user means to train, and so which the verdict is about.
    """

    def __init__(self) -> None:
        self.request: Fit | None = None
        self.planned: Fit | None = None
        self.plan: Plan | None = None
        self.curves: Curves = {}
        self.is_current = self.is_complete = self.is_tiled = False
        self.verdict: Verdict | None = None
        self.failures: tuple[Finding, ...] = ()

    @property
    def is_searching(self) -> bool:
        return self.is_current and not self.is_complete and self.request is not None

    @property
    def outcome(self) -> str | None:
        """Whether the user's run `fits`, is `tight` or gets a `no`. It is None without a current plan or a budget."""
        if not (self.plan and self.is_current):
            return None
        return (self.plan.tiled if self.is_tiled else self.plan.stock).verdict

    @property
    def remedy(self) -> Suggestion | None:
        """The cheapest change that was found for a run that does not fit with room to spare."""
        if not (self.plan and self.outcome in ("no", "tight")):
            return None
        found = (each._replace(tiled=each.tiled or self.is_tiled) for each in fit_advice.suggestions(self.plan))
        return next(filter(self.is_a_change, found), fit_advice.tiling_alone(self.plan))

    def headline(self) -> tuple[Verdict, str] | None:
        """Return the panel's verdict and a line of detail, or None while there is neither a plan nor a failure."""
        if self.plan and self.is_current:
            return fit_verdict.headline(self.plan, is_tiled=self.is_tiled)
        if self.failures:
            return ("error", check_verdict.cause(self.failures[0])), _NOT_PLANNED
        return (self.verdict, "") if self.verdict else None

    def is_a_change(self, suggestion: Suggestion) -> bool:
        return suggestion.tiled != self.is_tiled or self.would_change(suggestion.settings)

    def begin(self, request: Fit | None) -> None:
        """Record that a job has started, and mark the previous plan as out of date without discarding it.

        `request` is None if the job reads a training config instead of planning.
        """
        self.request, self.is_current, self.verdict, self.failures = request, False, None, ()
        self.is_complete, self.planned = False, request

    def would_change(self, settings: Mapping[str, Any]) -> bool:
        """Return whether any of these values for options of `Fit` differs from the one that was planned with."""
        return any(getattr(self.planned, name, None) != value for name, value in settings.items())

    def reject_settings(self, problem: str) -> None:
        """Discard the plan, because the form's settings are invalid for the reason given."""
        self._discard(verdict=("error", problem))

    def add_event(self, event: Event) -> None:
        """Update the plan with an event of its job.

        If the job fails or is cancelled after its verdict, the parts of the plan that have arrived are kept.
        """
        match event:
            case VerdictReached(plan) | PlanReady(plan):
                self.plan, self.is_current, self.is_complete = plan, True, isinstance(event, PlanReady)
                self.curves = {
                    False: {plan.tokens: plan.stock.needed_bytes},
                    True: {plan.tokens: plan.tiled.needed_bytes},
                }
            case LengthTraced():
                self.curves[event.tiled][event.tokens] = event.needed_bytes
            case Failed(finding) if self.is_current:
                self.request, self.failures = None, (finding,)
            case Cancelled() if self.is_searching:
                self.request = None
                self.verdict = (
                    "note",
                    "The search for limits and better settings was cancelled. Press Plan to run it.",
                )
            case Failed(finding):
                self._discard(finding)
            case Cancelled() if not self.is_current:
                self._discard(verdict=("note", "Cancelled. To plan again, change a setting or press Plan."))

    def _discard(self, *failures: Finding, verdict: Verdict | None = None) -> None:
        self.request = self.plan = None
        self.is_current = self.is_complete = False
        self.verdict, self.failures = verdict, failures
