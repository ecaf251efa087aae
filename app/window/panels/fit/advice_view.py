"""The Advice tab: settings to train with, what each costs, and buttons that apply or copy them."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QWidget

from weighbridge.app.present.fit_advice import Suggestion
from weighbridge.app.present.text import escape_html, printable
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.clipboard import copy_text
from weighbridge.app.window.widgets.containers import Card
from weighbridge.app.window.widgets.findings_view import FindingsView
from weighbridge.app.window.widgets.labels import label
from weighbridge.app.window.widgets.layouts import as_widget, column, row, scroll_area
from weighbridge.app.window.widgets.rich_text import severity_html


class SuggestionCard(Card):
    """One suggestion. Its code is folded away unless `shows_code`, so that several can be compared at a glance."""

    applied = Signal(object)

    def __init__(self, suggestion: Suggestion, *, can_apply: bool, shows_code: bool) -> None:
        super().__init__()
        lines = [severity_html(suggestion.severity, suggestion.title)]
        lines += (
            f"{escape_html(change.words)}. <span class='muted'>Cost: {escape_html(change.cost)}</span>"
            for change in suggestion.changes
        )
        self.text = FindingsView(max_height=400)
        self.text.show_html("<br>".join(lines))
        code = "\n".join(map(printable, (suggestion.config or suggestion.python).split("\n")))
        self._code = label(code, "code", wrap=True)
        self._code.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self._code.setMinimumWidth(1)  # A long path must not widen the card.
        self.apply_button = button("Apply to the form", lambda: self.applied.emit(suggestion), "small")
        self.python_button = button("Copy Python", lambda: copy_text(f"{suggestion.python}\n"), "small")
        self.config_button = button("Copy config lines", lambda: copy_text(f"{suggestion.config}\n"), "small")
        self._fold_button = button("", lambda: self._show_code(self._code.isHidden()), "quiet")
        buttons = row(self.apply_button, self.config_button, self.python_button, self._fold_button, None, spacing=6)
        self.set_content(column(self.text, buttons, self._code, spacing=5))
        self.apply_button.setVisible(can_apply)
        self.config_button.setVisible(bool(suggestion.config))
        self._show_code(shows_code)

    def _show_code(self, is_shown: bool) -> None:
        self._code.setVisible(is_shown)
        self._fold_button.setText("Hide the code" if is_shown else "Show the code")


class AdviceView(QWidget):
    """A card for each suggestion. `applied` carries the one whose Apply button was pressed."""

    applied = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.cards: list[SuggestionCard] = []
        self._placeholder = label(role="muted", wrap=True)
        self._placeholder.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._list = column(self._placeholder, None, spacing=6)
        self.setLayout(column(scroll_area(as_widget(self._list))))

    def show_suggestions(self, suggestions: list[tuple[Suggestion, bool]], placeholder: str) -> None:
        """Show each suggestion, paired with whether it would change the form. `placeholder` explains an empty list."""
        for card in self.cards:
            card.hide()
            card.deleteLater()
        self.cards = [
            SuggestionCard(suggestion, can_apply=can_apply, shows_code=len(suggestions) == 1)
            for suggestion, can_apply in suggestions
        ]
        for number, card in enumerate(self.cards):
            card.applied.connect(self.applied)
            self._list.insertWidget(number, card)
        self._placeholder.setText(f"\n{placeholder}")
        self._placeholder.setVisible(not suggestions)
