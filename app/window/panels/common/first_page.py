"""The page that the window starts on: somewhere to drop things, the four questions, and what was opened before."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QMouseEvent
from PySide6.QtWidgets import QFrame, QWidget

from weighbridge.app.window import theme
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.containers import Card
from weighbridge.app.window.widgets.drop_highlight import DROPPABLE
from weighbridge.app.window.widgets.labels import label
from weighbridge.app.window.widgets.layouts import as_widget, column, row

from .panel import PanelContext

_MAX_WIDTH_CHARACTERS = 190


class QuestionCard(Card):
    """A question, what answers it, and the button that starts on that. A click anywhere on the card presses it."""

    def __init__(self, question: str, explanation: str, action: str, on_click: Callable[[], object]) -> None:
        super().__init__()
        self.question, self.button = question, button(action, on_click)
        self.button.setAccessibleDescription(question)
        heading = label(question, "heading", wrap=True)
        self.set_content(column(heading, None, label(explanation, "muted", wrap=True), row(self.button, None)))
        self.setCursor(Qt.CursorShape.PointingHandCursor)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton and self.rect().contains(event.position().toPoint()):
            self.button.click()


class FirstPage(QWidget):
    def __init__(self, context: PanelContext) -> None:
        super().__init__()
        self.sample_button = button("Try the sample", context.sample_requested.emit, "primary")
        self.cards = _question_cards(context)
        questions = row(*((card, 1) for card in self.cards), spacing=10)
        body = as_widget(column(None, self._drop_zone(), questions, context.recent_lists, None, spacing=10))
        body.setMaximumWidth(_MAX_WIDTH_CHARACTERS * self.fontMetrics().averageCharWidth())
        self.setLayout(row(None, (body, 1000), None, spacing=0))

    def _drop_zone(self) -> QFrame:
        """Create the invitation to drop something. The main window takes the drop, wherever it lands."""
        picture = label()
        picture.setPixmap(theme.icon().pixmap(48, 48))
        invitation = column(
            None, label("Drop anything here", "title"), label(DROPPABLE, "muted", wrap=True), None, spacing=2
        )
        sample = column(None, self.sample_button, label("It needs no download", "muted"), None, spacing=2)
        content = row(picture, (invitation, 1), sample, spacing=16)
        content.setContentsMargins(20, 14, 20, 14)
        zone = QFrame()
        zone.setProperty("role", "drop")
        zone.setLayout(content)
        return zone


def _question_cards(context: PanelContext) -> list[QuestionCard]:
    return [
        QuestionCard(
            "Will this checkpoint load, and work?",
            "Check its files, weights, config and tokenizer, and repair what is wrong.",
            "Open a model…",
            context.choose_folder_requested.emit,
        ),
        QuestionCard(
            "Will my run fit, and with which settings?",
            "Predict a training run's memory on any card, before you start it.",
            "Plan a run",
            partial(context.panel_requested.emit, "Fit"),
        ),
        QuestionCard(
            "What is my run doing, and why did it die?",
            "Follow a run step by step, or explain its log or its out-of-memory message.",
            "Monitor a run",
            partial(context.panel_requested.emit, "Monitor"),
        ),
        QuestionCard(
            "Is my adapter good?",
            "Check it against its base, score its checkpoints, and merge the best one.",
            "Open an adapter…",
            context.choose_folder_requested.emit,
        ),
    ]
