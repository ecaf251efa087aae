"""Does my adapter do anything? Its loss and a sample, beside the base's."""

from collections.abc import Callable

from PySide6.QtWidgets import QWidget

from ...engine.findings import has_error
from ...engine.requests import Score
from ...engine.results import Scores
from .. import fit_text
from .bridge import Engine
from .findings_view import FindingsView, as_table
from .paths import PathEdit
from .progress_view import ProgressView
from .widgets import as_html, button, column, row

_TEXTS = "Text and JSONL (*.txt *.md *.jsonl *.json);;All files (*)"


class ScoreView(QWidget):
    def __init__(self, engine: Engine, base: Callable[[], str]) -> None:
        super().__init__()
        self._engine, self._base, self._adapter = engine, base, ""
        self.result: Scores | None = None
        self.text = PathEdit("The text to score", "A text, or JSONL of texts or chats")
        self.run_button, self.progress = button("Score", self._run, "primary"), ProgressView(parts=False)
        self.outcome = FindingsView()
        top = row((self.text.with_buttons(folders=False, files=_TEXTS), 1), self.run_button)
        self.setLayout(column(top, self.progress, (self.outcome, 1)))
        self.text.returnPressed.connect(self.run_button.click)

    def reset(self, adapter: str) -> None:
        self._adapter, self.result = adapter, None
        self.progress.abandon()
        self._set_running(False)
        self.outcome.say("Give a text like the training data, for its loss with and without the adapter.")

    def _set_running(self, running: bool) -> None:
        self.progress.setVisible(running)
        self.run_button.setEnabled(not running)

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
        self._set_running(True)
        job.ended.connect(lambda: self._set_running(False))
        job.done.connect(self._show)
        job.failed.connect(lambda finding: self.outcome.show_findings([finding]))

    def _show(self, scores: Scores) -> None:
        self.result = scores
        marks = as_table(
            (f"{scores.tokens:,} tokens, on {scores.name}", "Loss", "NLL", "Perplexity"), fit_text.marks(scores)
        )
        samples = [
            f"<b>{name}</b>&nbsp; {as_html(words.replace(chr(10), ' ↵ '))}" for name, words in fit_text.samples(scores)
        ]
        findings = [each for each in scores.findings if each.message != scores.verdict]
        helps = scores.adapter and (scores.adapter.nll or 0) < (scores.base.nll or 0)
        verdict = ("error" if has_error(scores.findings) else "ok" if helps else "warning", scores.verdict)
        self.outcome.show_findings(findings, verdict=verdict, html=[marks, *samples])
