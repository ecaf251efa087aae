"""The card that every panel leads with: its verdict in one sentence, and the buttons for what to do next."""

from PySide6.QtWidgets import QPushButton, QSizePolicy, QWidget

from weighbridge.app.present.window_wording import for_window

from .buttons import highlight
from .containers import Card
from .findings_view import FindingsView
from .labels import ElidedLabel
from .layouts import column, row
from .rich_text import severity_html


class VerdictBar(Card):
    """A verdict, a muted line of detail below it, and `controls` at the right, which the panel shows and hides."""

    def __init__(self, *controls: QWidget) -> None:
        super().__init__()
        self.verdict, self.detail = FindingsView(max_height=60), ElidedLabel("muted")
        self.verdict.setAccessibleName("Verdict")
        self._buttons = [each for each in controls if isinstance(each, QPushButton)]
        self._shown: tuple[str, str] | None = None
        self.set_content(row((column(None, self.verdict, self.detail, None, spacing=0), 1), *controls))
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)

    def text(self) -> str:
        return self.verdict.toPlainText()

    def show_verdict(self, verdict: tuple[str, str], detail: str = "") -> None:
        """Show a severity or `ok` with its sentence, in the window's terms. A repeat keeps the user's selection."""
        if verdict != self._shown:
            self._shown = verdict
            self.verdict.show_html(severity_html(verdict[0], for_window(verdict[1])))
        self.detail.setText(for_window(detail))
        self.detail.setVisible(bool(detail))

    def recommend(self, best: QPushButton | None) -> None:
        """Highlight the button that the user most likely wants next, and no other."""
        for each in self._buttons:
            highlight(each, each is best)
