"""The base class of the Config, Tokens and Chat template views, with their busy, failed and empty states."""

from collections.abc import Callable, Sequence

from PySide6.QtWidgets import QLayout, QWidget

from weighbridge.app.state.description import DescriptionState
from weighbridge.app.window.engine_client import JobHandle
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.findings_view import FindingsView
from weighbridge.app.window.widgets.labels import label
from weighbridge.app.window.widgets.layouts import as_widget, column, row
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.description import ModelDescription


class DescriptionView(QWidget):
    """One part of a model's description, below the findings about it. `read_again` starts the job anew."""

    def __init__(self, read_again: Callable[[], None], content: QLayout) -> None:
        super().__init__()
        self.findings, self.message = FindingsView(max_height=96), label(role="muted", wrap=True)
        self.progress, self.retry_button = ProgressView(), button("Try again", read_again)
        self.content = as_widget(content)
        self._status = as_widget(column(self.progress, self.message, row(self.retry_button, None), None))
        self.drawn: tuple[ModelDescription, list[Finding]] | None = None
        self._layout = column(self.findings, (self._status, 1), (self.content, 1), spacing=6)
        self.setLayout(self._layout)

    def findings_in(self, state: DescriptionState) -> list[Finding]:
        """Return the findings that are about this part."""
        raise NotImplementedError

    def absence(self, description: ModelDescription) -> str:
        """Return what to tell the user if the model lacks this part, and otherwise an empty string."""
        raise NotImplementedError

    def draw(self, description: ModelDescription, findings: Sequence[Finding]) -> None:
        """Fill the content, and mark what the findings name."""
        raise NotImplementedError

    def show_state(self, state: DescriptionState, job: JobHandle | None) -> None:
        if job and job is not self.progress.job:
            self.progress.track(job, "Reading the config and the tokenizer")
        result, findings = state.result, [state.failure] if state.failure else self.findings_in(state)
        absence = self.absence(result) if result else ""
        is_stopped = state.was_requested and not (job or result)
        if is_stopped:
            message = "" if state.failure else "Reading the config and the tokenizer was cancelled."
        else:  # An error or a warning explains an absent part better.
            message = absence if all(each.severity == "note" for each in findings) else ""
        has_content = bool(result and not absence)
        self.findings.show_findings(findings)
        self.message.setText(message)
        for widget, is_visible in (
            (self.findings, findings),
            (self.progress, job),
            (self.message, message),
            (self.retry_button, is_stopped),
            (self._status, not has_content),
            (self.content, has_content),
        ):
            widget.setVisible(bool(is_visible))
        if result and has_content and (result, findings) != self.drawn:
            self.drawn = result, findings
            self._layout.activate()  # Scrolling to a mark needs the content's final height.
            self.draw(result, findings)
