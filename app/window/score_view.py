"""Does my adapter do anything? Its loss and a sample, beside the base's."""

from collections.abc import Callable

from PySide6.QtWidgets import QWidget

from ...engine.requests import Score
from ...engine.results import Scores
from .. import score_text
from ..text import escaped
from .bridge import Engine
from .findings_view import FindingsView
from .paths import PathEdit
from .progress_view import ProgressView
from .rich_text import as_table
from .widgets import button, column, row

_TEXTS = "Text and JSONL (*.txt *.md *.jsonl *.json);;All files (*)"


class ScoreView(QWidget):
    def __init__(self, engine: Engine, base: Callable[[], str]) -> None:
        super().__init__()
        self._engine, self._base, self._adapter = engine, base, ""
        self.result: Scores | None = None
        self.text = PathEdit("The text to score", "A text, or JSONL of texts or chats")
        self.run_button = button("Score", self._run, "primary")
        self.progress = ProgressView(parts=False, starter=self.run_button)
        self.outcome = FindingsView()
        top = row((self.text.with_buttons(folders=False, files=_TEXTS), 1), self.run_button)
        self.setLayout(column(top, self.progress, (self.outcome, 1)))
        self.text.returnPressed.connect(self.run_button.click)

    def reset(self, adapter: str) -> None:
        self._adapter, self.result = adapter, None
        self.progress.abandon()
        self.outcome.say("Give a text like the training data, for its loss with and without the adapter.")

    def request(self) -> Score:
        if not (self._base() and self.text.text().strip()):
            raise ValueError(f"Give the {'text' if self._base() else 'base'} first.")
        return Score(self._base(), self.text.text(), self._adapter)

    def _run(self) -> None:
        try:
            request = self.request()
        except ValueError as error:
            self.outcome.show_findings((), verdict=("error", str(error)))
            return
        self.result = None
        self.outcome.say("")
        job = self._engine.submit(request)
        self.progress.follow(job, "Scoring")
        job.done.connect(self._show)
        job.failed.connect(lambda finding: self.outcome.show_findings([finding]))

    def _show(self, scores: Scores) -> None:
        self.result = scores
        samples = [
            f"<b>{name}</b>&nbsp; {escaped(words.replace(chr(10), ' ↵ '))}"
            for name, words in score_text.samples(scores)
        ]
        findings = [each for each in scores.findings if each.message != scores.verdict]
        verdict = (score_text.severity(scores), scores.verdict)
        self.outcome.show_findings(findings, verdict=verdict, html=[as_table(score_text.table(scores)), *samples])
