"""Small building blocks. Labels made here never read their text as HTML."""

from collections.abc import Callable
from typing import TypeVar

from PySide6.QtCore import QEvent, QObject, Qt, Signal
from PySide6.QtGui import QFontDatabase, QGuiApplication, QKeyEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QBoxLayout,
    QComboBox,
    QFrame,
    QHBoxLayout,
    QLabel,
    QLayout,
    QLineEdit,
    QPlainTextEdit,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QTabWidget,
    QVBoxLayout,
    QWidget,
)

from weighbridge.app.present.text import escape_html, printable

_Box = TypeVar("_Box", bound=QBoxLayout)
Item = QWidget | QLayout | tuple[QWidget | QLayout, int] | None
"""Something to lay out, with its stretch if it has one. None is a gap that stretches."""


def tooltip(text: str) -> str:
    """Qt guesses whether a tooltip is HTML, so make it so."""
    return f"<p style='white-space:pre'>{escape_html(text)}</p>"


def label(text: str = "", role: str = "", *, wrap: bool = False) -> QLabel:
    made = QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
    made.setProperty("role", role)
    return made


class _EnterKey(QObject):
    pressed = Signal()

    def eventFilter(self, _watched: QObject, event: QEvent) -> bool:
        if not (isinstance(event, QKeyEvent) and event.type() == QEvent.Type.KeyPress and _is_enter(event)):
            return False
        if not event.isAutoRepeat():
            self.pressed.emit()
        event.accept()
        return True


def _is_enter(event: QKeyEvent) -> bool:
    return event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter)


def on_enter(form: QWidget, submit: Callable[[], object]) -> None:
    """Call `submit` when Enter is pressed in any of the form's controls that has no use of its own for the key."""
    key = _EnterKey(form)
    key.pressed.connect(submit)
    form.installEventFilter(key)


class _Button(QPushButton):
    """A button that Enter presses while it has the focus. Qt's does that only in a dialog."""

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if not _is_enter(event):
            super().keyPressEvent(event)
        elif not event.isAutoRepeat():
            self.click()


def button(text: str, on_click: Callable[[], object], role: str = "") -> QPushButton:
    made = _Button(text)
    made.setProperty("role", role)
    made.clicked.connect(lambda: on_click())
    return made


def choice(*options: tuple[str, object]) -> QComboBox:
    box = QComboBox()
    for words, value in options:
        box.addItem(words, value)
    return box


def code_view(name: str) -> QPlainTextEdit:
    made = QPlainTextEdit(readOnly=True, tabChangesFocus=True)
    made.setAccessibleName(name)
    made.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
    made.setTextInteractionFlags(made.textInteractionFlags() | Qt.TextInteractionFlag.TextSelectableByKeyboard)
    return made


def copy(text: str) -> None:
    QGuiApplication.clipboard().setText(text)


def scrolling(content: QWidget) -> QScrollArea:
    """The keyboard goes straight to what is inside."""
    made = QScrollArea(widgetResizable=True)
    made.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    made.setWidget(content)
    return made


def row(*items: Item, spacing: int = 8) -> QHBoxLayout:
    return _filled(QHBoxLayout(), items, spacing)


def column(*items: Item, spacing: int = 8) -> QVBoxLayout:
    return _filled(QVBoxLayout(), items, spacing)


def _filled(box: _Box, items: tuple[Item, ...], spacing: int) -> _Box:
    box.setContentsMargins(0, 0, 0, 0)
    box.setSpacing(spacing)
    for item in items:
        content, stretch = item if isinstance(item, tuple) else (item, 0)
        if content is None:
            box.addStretch(1)
        elif isinstance(content, QWidget):
            box.addWidget(content, stretch)
        else:
            box.addLayout(content, stretch)
    return box


def holder(layout: QLayout) -> QWidget:
    made = QWidget()
    made.setLayout(layout)
    return made


class Card(QFrame):
    def __init__(self, layout: QLayout | None = None) -> None:
        super().__init__()
        self.setProperty("role", "card")
        if layout is not None:
            self.fill(layout)

    def fill(self, layout: QLayout) -> None:
        layout.setContentsMargins(12, 10, 12, 10)
        self.setLayout(layout)


class Tabs(QTabWidget):
    """It needs the room of the page in front, where Qt's needs that of the largest."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.tabBar().setAccessibleName(name)
        self.setUsesScrollButtons(False)  # Its least width is then that of all its labels.
        self.currentChanged.connect(self._ignore_the_others)

    def tabInserted(self, _: int) -> None:
        self._ignore_the_others()

    def _ignore_the_others(self) -> None:
        for page in filter(None, map(self.widget, range(self.count()))):
            policy = QSizePolicy.Policy.Preferred if page is self.currentWidget() else QSizePolicy.Policy.Ignored
            page.setSizePolicy(QSizePolicy.Policy.Preferred, policy)


def tabbed(name: str, pages: dict[str, QWidget]) -> Tabs:
    made = Tabs(name)
    for title, page in pages.items():
        made.addTab(wrapper := holder(column(page)), title)
        wrapper.setContentsMargins(0, 8, 0, 0)
    return made


def side_card(title: str, form: QLayout, *foot: QWidget, characters: int) -> Card:
    scroller = scrolling(holder(form))
    scroller.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    made = Card(column(label(title, "heading"), (scroller, 1), *foot, spacing=6))
    made.setFixedWidth(characters * made.fontMetrics().averageCharWidth() + 36)
    return made


class ElidedLabel(QLabel):
    """One line that gives way in the middle, so that a long path never widens the window."""

    def __init__(self, role: str = "") -> None:
        super().__init__(textFormat=Qt.TextFormat.PlainText)
        self.setProperty("role", role)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

    def setText(self, text: str) -> None:
        super().setText(printable(text))
        self.setToolTip(tooltip(text) if text else "")

    def paintEvent(self, _: QPaintEvent) -> None:
        shown = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideMiddle, self.width())
        with QPainter(self) as painter:
            painter.drawText(self.rect(), self.alignment(), shown)


class QuantityEdit(QLineEdit):
    """A field for `16k` or `24 GB`, which turns red while its text is neither."""

    def __init__(self, parse: Callable[[str], int], text: str = "") -> None:
        super().__init__(text)
        self._parse = parse
        self.textChanged.connect(self._validate)

    def value(self) -> int:
        """Raises a ValueError that is fit to show."""
        return self._parse(self.text())

    def _validate(self) -> None:
        problem = ""
        try:
            if self.text().strip():
                self.value()
        except ValueError as error:
            problem = tooltip(str(error))
        self.setToolTip(problem)
        self.setProperty("invalid", bool(problem))
        self.style().polish(self)
