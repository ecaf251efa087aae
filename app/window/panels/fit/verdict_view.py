"""The top of the Fit panel: the verdict with the next steps, and the notes that go with it."""

from PySide6.QtCore import Signal

from weighbridge.app.present import fit_advice, fit_verdict
from weighbridge.app.present.text import SYMBOLS, escape_html
from weighbridge.app.present.window_wording import for_window
from weighbridge.app.state.plan import PlanState
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.clipboard import copy_text
from weighbridge.app.window.widgets.findings_view import FindingsView
from weighbridge.app.window.widgets.verdict_bar import VerdictBar
from weighbridge.engine.api.findings import Finding, worst_first
from weighbridge.engine.api.results.training import Plan


class FitBar(VerdictBar):
    """Whether the run fits, with a button that makes it fit and one that goes on to the Monitor panel."""

    plan_clicked, remedy_clicked, monitor_clicked = Signal(), Signal(), Signal()

    def __init__(self, state: PlanState) -> None:
        self._state = state
        self.plan_button = button("Plan", lambda: self.plan_clicked.emit())
        self.remedy_button = button("Plan a run that fits", lambda: self.remedy_clicked.emit())
        self.patch_button = button("Copy the patch call", self._copy_patch)
        self.monitor_button = button("Monitor this run", lambda: self.monitor_clicked.emit())
        super().__init__(self.plan_button, self.remedy_button, self.patch_button, self.monitor_button)
        self.patch_button.setToolTip("Copy the Python that tiles the model, for your training script.")
        self.monitor_button.setToolTip("See how to record this run, and follow it once it starts.")

    def show_state(self, otherwise: tuple[str, str], *, can_plan: bool) -> None:
        """Show the plan's verdict. `otherwise` is a sentence and its detail, for when there is no verdict yet."""
        state = self._state
        verdict, detail = state.headline() or (("note", otherwise[0]), otherwise[1])
        self.show_verdict(verdict, detail)
        remedy, may_start = state.remedy, state.is_current and state.outcome != "no"
        self.plan_button.setVisible(can_plan and not state.is_complete)
        self.remedy_button.setVisible(bool(remedy) or (state.is_searching and state.outcome in ("no", "tight")))
        self.remedy_button.setEnabled(bool(remedy))
        self.remedy_button.setToolTip(remedy.summary if remedy else "Searching for settings that fit…")
        self.patch_button.setVisible(may_start and state.is_tiled)
        self.monitor_button.setVisible(may_start)
        self.recommend(self.remedy_button if remedy else self.monitor_button if may_start else self.plan_button)

    def _copy_patch(self) -> None:
        copy_text(fit_advice.patch_snippet(offload=not self._state.would_change({"offload": True})))


class PlanNotes(FindingsView):
    """What goes with the verdict: the advice that was just applied, the limits and the findings."""

    def __init__(self) -> None:
        super().__init__(max_height=90)
        self.setAccessibleName("Limits and findings")

    def show_state(self, state: PlanState, applied: str) -> None:
        lines = [f"<b>Applied:</b> {escape_html(applied)}"] if applied else []
        findings = state.failures
        if state.plan and state.is_current:
            findings += state.plan.findings
            if state.is_searching:
                lines.append("<span class='muted'>Searching for the limits, other cards and better settings…</span>")
            lines += [escape_html(state.verdict[1])] if state.verdict else []
            lines += filter(None, [escape_html(_limits(state.plan))])
        lines += map(_finding_html, worst_first(findings))
        self.setMinimumHeight(round(3.5 * self.fontMetrics().height()))  # So that the tabs below do not jump.
        self.show_html(f"<p style='line-height:115%'>{'<br>'.join(lines)}</p>")


def _limits(plan: Plan) -> str:
    return " ".join(f"{label}: {value}." for label, value in fit_verdict.limits(plan))


def _finding_html(finding: Finding) -> str:
    message, remedy = (escape_html(for_window(text)) for text in (finding.message, finding.remedy))
    symbol = f"<b class='{finding.severity}'>{SYMBOLS[finding.severity]}</b>"
    return f"{symbol} {message} <span class='muted'>{remedy}</span>"
