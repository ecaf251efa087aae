"""The plan that the Fit panel shows, and its curve of memory against sequence length."""

from weighbridge.engine.api.events import Cancelled, Event, Failed, LengthTraced, PlanReady
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import Fit
from weighbridge.engine.api.results.training import Plan

from .checkpoint import Verdict

Curves = dict[bool, dict[int, int]]
"""The bytes needed at each sequence length, for the stock model (False) and the tiled model (True)."""


class PlanState:
    """The latest plan. A Fit job sends the plan first, and then the points of its curve one by one.

    `request` is the job that is running or finished, and is None after a failure. `is_current` is false while `plan`
    is for earlier settings. When there is no plan, `verdict` or `failures` says why.
    """

    def __init__(self) -> None:
        self.request: Fit | None = None
        self.plan: Plan | None = None
        self.curves: Curves = {}
        self.is_current = False
        self.verdict: Verdict | None = None
        self.failures: tuple[Finding, ...] = ()

    def begin(self, request: Fit) -> None:
        """Record that a job has started. The previous plan stays, marked as out of date, until the new one arrives."""
        self.request, self.is_current, self.verdict, self.failures = request, False, None, ()

    def reject_settings(self, problem: str) -> None:
        """Discard the plan, because the form's settings are invalid for the reason given."""
        self._discard(verdict=("error", problem))

    def add_event(self, event: Event) -> None:
        """Update the plan with an event of its job. A cancel keeps a plan that has arrived, with part of its curve."""
        match event:
            case PlanReady(plan):
                self.plan, self.is_current = plan, True
                self.curves = {
                    False: {plan.tokens: plan.stock.needed_bytes},
                    True: {plan.tokens: plan.tiled.needed_bytes},
                }
            case LengthTraced():
                self.curves[event.tiled][event.tokens] = event.needed_bytes
            case Failed(finding):
                self._discard(finding)
            case Cancelled() if not self.is_current:
                self._discard(
                    verdict=("note", "Cancelled. To plan again, change a setting or press Enter in the form.")
                )

    def _discard(self, *failures: Finding, verdict: Verdict | None = None) -> None:
        self.request = self.plan = None
        self.is_current, self.verdict, self.failures = False, verdict, failures
