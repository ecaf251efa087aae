"""The text at the top of the Fit panel: the verdict, the limits and the findings."""

from weighbridge.app.present import fit_verdict
from weighbridge.app.present.text import SYMBOLS, escape_html
from weighbridge.app.state.plan import PlanState
from weighbridge.app.window.widgets.findings_view import FindingsView
from weighbridge.app.window.widgets.rich_text import severity_html
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.training import Plan


class VerdictView(FindingsView):
    def __init__(self) -> None:
        super().__init__(max_height=110)
        self.setAccessibleName("Verdict")

    def show_waiting(self, activity: str) -> None:
        self._show_lines([severity_html("note", activity)])

    def show_state(self, state: PlanState) -> None:
        """Show as much of the plan as has arrived, or else why there is none."""
        if not state.plan:
            self.show_findings(state.failures, verdict=state.verdict)
            return
        stock, tiled = fit_verdict.verdict_clauses(state.plan)
        lines = [f"{severity_html(*stock)} <b class='{tiled.severity}'>{escape_html(tiled.text)}</b>"]
        if state.is_searching:
            lines.append("<span class='muted'>Searching for the limits, other cards and better settings…</span>")
        lines += [escape_html(state.verdict[1])] if state.verdict else []
        lines += filter(None, [escape_html(_limits(state.plan))])
        findings = sorted((*state.failures, *state.plan.findings), key=lambda each: list(SYMBOLS).index(each.severity))
        lines += map(_finding_html, findings)
        self._show_lines(lines)

    def _show_lines(self, lines: list[str]) -> None:
        self.setMinimumHeight(round(3.5 * self.fontMetrics().height()))  # So that the tabs below do not jump.
        self.show_html(f"<p style='line-height:115%'>{'<br>'.join(lines)}</p>")


def _limits(plan: Plan) -> str:
    return " ".join(f"{label}: {value}." for label, value in fit_verdict.limits(plan))


def _finding_html(finding: Finding) -> str:
    remedy = f"<span class='muted'>{escape_html(finding.remedy)}</span>"
    return f"<b class='{finding.severity}'>{SYMBOLS[finding.severity]}</b> {escape_html(finding.message)} {remedy}"
