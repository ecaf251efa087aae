"""Does my adapter do anything? Its loss and a sample, beside the base's."""

from collections.abc import Callable

from PySide6.QtWidgets import QComboBox, QWidget

from weighbridge.app.present import score_text
from weighbridge.app.present.text import escape_html
from weighbridge.app.window.engine_client import Engine
from weighbridge.app.window.widgets.basic import button, choice, column, label, on_enter, row
from weighbridge.app.window.widgets.findings_view import FindingsView
from weighbridge.app.window.widgets.path_fields import PathEdit
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.app.window.widgets.rich_text import as_table
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import Score
from weighbridge.engine.api.results.scoring import Scores

_TEXTS = "Text and JSONL (*.txt *.md *.jsonl *.json);;All files (*)"
_ENCODINGS = {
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
    def __init__(self, engine: Engine, base: Callable[[], str]) -> None:
        super().__init__()
        self._engine, self._base, self.adapter = engine, base, ""
        self.result: Scores | None = None
        self.text = PathEdit("The text to score", "A text, or JSONL of texts or chats")
        self.encoding = choice(("Detect", None), *((f"{name} ({script})", name) for name, script in _ENCODINGS.items()))
        self.encoding.setEditable(True)
        self.encoding.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        self.encoding.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.encoding.setAccessibleName("The text's encoding")
        self.encoding.setToolTip("Choose the text's encoding, or type any that Python knows.")
        self.run_button = button("Score", self._run, "primary")
        self.progress = ProgressView(parts=False, starter=self.run_button)
        self.outcome = FindingsView()
        text_row = self.text.with_buttons(folders=False, files=_TEXTS)
        encoding_row = row(label("Encoding", "muted"), self.encoding, None, self.run_button)
        self.setLayout(column(text_row, encoding_row, self.progress, (self.outcome, 1)))
        on_enter(self, self.run_button.click)

    def reset(self, adapter: str) -> None:
        self.adapter, self.result = adapter, None
        self.progress.abandon()
        self.outcome.say("Give a text like the training data, for its loss with and without the adapter.")

    def request(self) -> Score:
        if not (self._base() and self.text.text().strip()):
            raise ValueError(f"Give the {'text' if self._base() else 'base'} first.")
        typed = self.encoding.currentText().strip()
        option = self.encoding.findText(typed)
        encoding = self.encoding.itemData(option) if option >= 0 else typed or None
        return Score(self._base(), self.text.text(), self.adapter, encoding=encoding)

    def _run(self) -> None:
        try:
            request = self.request()
        except ValueError as error:
            self._show_unfinished(verdict=("error", str(error)))
            return
        self.outcome.say("")
        job = self._engine.submit(request)
        self.progress.follow(job, "Scoring")
        job.done.connect(self._show)
        job.failed.connect(self._show_unfinished)
        job.cancelled.connect(lambda: self._show_unfinished(verdict=("note", "Cancelled.")))

    def _show_unfinished(self, *findings: Finding, verdict: tuple[str, str] | None = None) -> None:
        """Say why there are no new scores, and keep the earlier ones on show."""
        earlier = []
        if self.result:
            table = as_table(score_text.table(self.result))
            earlier = [f"<span class='muted'>The earlier result:</span> {escape_html(self.result.verdict)}{table}"]
        self.outcome.show_findings(findings, verdict=verdict, footer=earlier)

    def _show(self, scores: Scores) -> None:
        self.result = scores
        samples = [
            f"<b>{name}</b>&nbsp; {escape_html(words.replace(chr(10), ' ↵ '))}"
            for name, words in score_text.samples(scores)
        ]
        findings = [each for each in scores.findings if each.message != scores.verdict]
        verdict = (score_text.severity(scores), scores.verdict)
        self.outcome.show_findings(findings, verdict=verdict, html=[as_table(score_text.table(scores)), *samples])
