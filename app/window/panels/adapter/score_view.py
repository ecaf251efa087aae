"""The Score tab: the loss on a text and a generated sample, with and without the adapter."""

from PySide6.QtWidgets import QComboBox, QWidget

from weighbridge.app.present import score_text
from weighbridge.app.present.text import escape_html
from weighbridge.app.state.adapter import AdapterState
from weighbridge.app.state.checkpoint import Verdict
from weighbridge.app.window.engine_client import EngineClient
from weighbridge.app.window.forms.fields import ChoiceField, PathField
from weighbridge.app.window.widgets.buttons import button, on_enter
from weighbridge.app.window.widgets.findings_view import FindingsView
from weighbridge.app.window.widgets.labels import label
from weighbridge.app.window.widgets.layouts import column, row
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.app.window.widgets.rich_text import table_html
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.options import options_of
from weighbridge.engine.api.requests import Score
from weighbridge.engine.api.results.scoring import Scores

_TEXT_FILTER = "Text and JSONL (*.txt *.md *.jsonl *.json);;All files (*)"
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
    """The tab that scores a text with and without the selected adapter.

    `result` has the latest scores. They are kept while another job runs, and also if that job fails.
    """

    def __init__(self, engine: EngineClient, adapter: AdapterState) -> None:
        super().__init__()
        self._engine, self._adapter = engine, adapter
        self.result: Scores | None = None
        options = options_of(Score)
        self.text = PathField(options["text"], engine, "The text to score", "A text file, or JSONL of texts or chats")
        encodings = {"Detect": None} | {f"{name} ({script})": name for name, script in _COMMON_ENCODINGS.items()}
        self.encoding = ChoiceField(options["encoding"], encodings, editable=True)
        self.encoding.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.run_button = button("Score", self._run, "primary")
        self.progress, self.outcome = ProgressView(start_button=self.run_button), FindingsView()
        text_row = self.text.with_buttons(folders=False, file_filter=_TEXT_FILTER)
        encoding_row = row(label(options["encoding"].label, "muted"), self.encoding, None, self.run_button)
        self.setLayout(column(text_row, encoding_row, self.progress, (self.outcome, 1)))
        on_enter(self, self.run_button.click)

    def reset(self) -> None:
        """Discard the result and any running job, because another adapter is now open."""
        self.result = None
        self.progress.abandon()
        self.outcome.show_text(
            "Choose a text like your training data to compare the loss with and without the adapter."
        )

    def request(self) -> Score:
        """Return the request, or raise a ValueError that says what is missing."""
        if not (base := self._adapter.base_for_scoring):
            raise ValueError("Enter the base model first.")
        if not self.text.text().strip():
            raise ValueError("Choose the text to score first.")
        return Score(base, adapter=self._adapter.run.selected, **self.text.values(), **self.encoding.values())

    def _run(self) -> None:
        try:
            request = self.request()
        except ValueError as error:
            self._show_unfinished(verdict=("error", str(error)))
            return
        self.outcome.show_text("")
        job = self._engine.submit(request)
        self.progress.track(job, "Scoring")
        job.done.connect(self._show_scores)
        job.failed.connect(self._show_unfinished)
        job.cancelled.connect(lambda: self._show_unfinished(verdict=("note", "Cancelled.")))

    def _show_unfinished(self, *findings: Finding, verdict: Verdict | None = None) -> None:
        """Say why there are no new scores, with the earlier scores below."""
        earlier = []
        if self.result:
            table = table_html(score_text.table(self.result))
            earlier = [f"<span class='muted'>The earlier result:</span> {escape_html(self.result.verdict)}{table}"]
        self.outcome.show_findings(findings, verdict=verdict, footer=earlier)

    def _show_scores(self, scores: Scores) -> None:
        self.result = scores
        samples = [
            f"<b>{name}</b>&nbsp; {escape_html(sample.replace(chr(10), ' ↵ '))}"
            for name, sample in score_text.samples(scores)
        ]
        findings = [finding for finding in scores.findings if finding.message != scores.verdict]
        verdict = (score_text.severity(scores), scores.verdict)
        self.outcome.show_findings(findings, verdict=verdict, html=[table_html(score_text.table(scores)), *samples])
