"""The Score tab: the loss on a text with and without the adapter, and the comparison of a run's checkpoints."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QWidget

from weighbridge.app.present import score_text, sections
from weighbridge.app.present.blocks import Section
from weighbridge.app.state.adapter import AdapterState
from weighbridge.app.state.checkpoint import Verdict
from weighbridge.app.state.run_scores import RunComparison, open_run_folder
from weighbridge.app.window.engine_client import EngineClient
from weighbridge.app.window.forms.fields import ChoiceField, PathField
from weighbridge.app.window.widgets.buttons import button, highlight, on_enter
from weighbridge.app.window.widgets.findings_view import FindingsView
from weighbridge.app.window.widgets.labels import label
from weighbridge.app.window.widgets.layouts import as_widget, column, row
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.engine.api.events import Event
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.options import options_of
from weighbridge.engine.api.requests import Score, ScoreRun
from weighbridge.engine.api.results.scoring import RunScores, Scores

from . import score_html
from .score_comparison import ComparisonView

_TEXT_FILTER = "Text and JSONL (*.txt *.md *.jsonl *.json);;All files (*)"
_INVITATION = "Choose a text like your training data to compare the loss with and without the adapter."
_RUN_INVITATION = "Choose a text that the run did not train on, and compare the checkpoints to see which is best."
_COMMON_ENCODINGS = {
    "utf-8": "Unicode",
    "utf-16": "Unicode",
    "windows-1252": "Western European",
    "windows-1250": "Central European",
    "windows-1251": "Cyrillic",
    "koi8-r": "Russian",
    "gb18030": "Simplified Chinese",
    "big5": "Traditional Chinese",
    "shift_jis": "Japanese",
    "euc-jp": "Japanese",
    "euc-kr": "Korean",
}


class ScoreView(QWidget):
    """The tab that scores a text with and without the selected adapter, or with each checkpoint of the open run.

    `result` has the selected adapter's latest scores. They are kept while another job runs, and also if that job fails.
    `comparison` is kept for as long as its run is open. `changed` is emitted when either may have changed.
    """

    open_requested = Signal(str)
    changed = Signal()

    def __init__(self, engine: EngineClient, adapter: AdapterState) -> None:
        super().__init__()
        self._engine, self._adapter = engine, adapter
        self.result: Scores | None = None
        self.comparison = RunComparison()
        self._is_comparing, self._is_inviting = False, True
        options = options_of(Score)
        self.text = PathField(options["text"], engine, "The text to score", "A text file, or JSONL of texts or chats")
        encodings = {"Detect": None} | {f"{name} ({script})": name for name, script in _COMMON_ENCODINGS.items()}
        self.encoding = ChoiceField(options["encoding"], encodings, editable=True)
        self.encoding.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.encoding.setMinimumContentsLength(8)
        self.encoding.view().setMinimumWidth(self.encoding.view().sizeHintForColumn(0) + 24)
        self.run_button = button("Score", lambda: self._submit(self._score_request), "primary")
        self.compare_button = button("Compare checkpoints", lambda: self._submit(self._run_request))
        self.compare_button.hide()
        buttons = as_widget(row(self.run_button, self.compare_button))
        self.progress, self.outcome = ProgressView(start_button=buttons), FindingsView()
        self.comparison_view = ComparisonView()
        self.comparison_view.open_requested.connect(self._open)
        text_row = self.text.with_buttons(folders=False, file_filter=_TEXT_FILTER)
        encoding_row = row(label(options["encoding"].label, "muted"), self.encoding, None, buttons)
        results = as_widget(column((self.comparison_view, 3), (self.outcome, 2)))
        self.setLayout(column(text_row, encoding_row, self.progress, (results, 1)))
        on_enter(self, self.start)

    @property
    def scores_well(self) -> bool:
        """Whether the selected adapter has been scored on its own, and lowers the loss."""
        return self.result is not None and score_text.severity(self.result) == "ok"

    def start(self) -> None:
        """Compare the checkpoints if a run is open, and otherwise score the adapter."""
        (self.compare_button if self._adapter.run.steps else self.run_button).click()

    def reset(self) -> None:
        """Discard the result and its job, because another adapter is now open. Keep the open run's comparison."""
        self.result = None
        is_same_run = self.comparison.is_of(self._adapter)
        if not (is_same_run and self._is_comparing):
            self.progress.abandon()
        if not is_same_run:
            self.comparison = RunComparison()
        self._show_results()
        self.refresh()

    def refresh(self) -> None:
        """Show what depends on the open run and on its selected checkpoint."""
        run, scores = self._adapter.run, self.comparison.scores
        self.compare_button.setVisible(bool(run.steps))
        self.run_button.setText("Score this one" if run.steps else "Score")
        highlight(self.run_button, not run.steps)
        highlight(self.compare_button, not scores)
        self.comparison_view.show_scores(scores, run.selected)
        if self._is_inviting:
            self.outcome.show_text(_RUN_INVITATION if run.steps else _INVITATION)
        self.changed.emit()

    def request(self) -> Score | ScoreRun:
        """Return the request behind what is shown, or raise a ValueError that says what is missing."""
        return self._run_request() if self.comparison.scores and not self.result else self._score_request()

    def sections(self) -> list[Section]:
        """Return the comparison and the selected adapter's scores as sections of a report, where there are any."""
        compared = [sections.run_scores(self.comparison.scores)] if self.comparison.scores else []
        return compared + ([sections.scores(self.result)] if self.result else [])

    def saved_state(self) -> dict[str, Any]:
        return {"text": self.text.text(), "encoding": self.encoding.currentText()}

    def restore_state(self, saved: object) -> None:
        """Fill in the form from what `saved_state` returned, and ignore anything else."""
        match saved:
            case {"text": str(text), "encoding": str(encoding)}:
                self.text.setText(text)
                self.encoding.setCurrentText(encoding)

    def _score_request(self) -> Score:
        if not (base := self._adapter.base_for_scoring):
            raise ValueError("Enter the base model first.")
        if not self.text.text().strip():
            raise ValueError("Choose the text to score first.")
        return Score(base, adapter=self._adapter.run.selected, **self.text.values(), **self.encoding.values())

    def _run_request(self) -> ScoreRun:
        return ScoreRun(**vars(replace(self._score_request(), adapter=open_run_folder(self._adapter))))

    def _open(self, path: str) -> None:
        if path != self._adapter.run.selected:
            self.open_requested.emit(path)

    def _submit(self, build_request: Callable[[], Score | ScoreRun]) -> None:
        try:
            request = build_request()
        except ValueError as error:
            self._show_results(verdict=("error", str(error)))
            self.text.setFocus()
            return
        self._is_comparing, self._is_inviting = isinstance(request, ScoreRun), False
        self.outcome.hide()
        job = self._engine.submit(request)
        self.progress.track(job, "Comparing the checkpoints" if self._is_comparing else "Scoring")
        if self._is_comparing:
            self.comparison.run = request.adapter
        job.received.connect(self._on_event)
        job.done.connect(self._on_done)
        job.failed.connect(self._show_results)
        job.cancelled.connect(lambda: self._show_results(verdict=("note", "Cancelled.")))
        job.ended.connect(self.refresh)
        self.refresh()

    def _on_event(self, event: Event) -> None:
        before = self.comparison.scores
        self.comparison.add_event(event)
        if self.comparison.scores is not before:
            self.refresh()

    def _on_done(self, result: Scores | RunScores) -> None:
        self.result = result if isinstance(result, Scores) else None
        self._show_results()
        self.changed.emit()

    def _show_results(self, *failure: Finding, verdict: Verdict | None = None) -> None:
        """Show the details of the latest result, or else why there is no new one, with the earlier result below."""
        compared = self.comparison.scores
        self._is_inviting = not (failure or verdict or self.result or compared)
        self.outcome.show()
        if failure or verdict:
            self.outcome.show_findings(failure, verdict=verdict, footer=score_html.earlier(self.result, compared))
        elif scores := self.result:
            verdict = (score_text.severity(scores), scores.verdict)
            self.outcome.show_findings(score_html.findings(scores), verdict=verdict, html=score_html.details(scores))
        elif compared:
            self.outcome.show_findings(score_html.findings(compared), footer=score_html.run_details(compared))
