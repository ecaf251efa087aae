"""Short ways to build Qt layouts."""

from typing import TypeVar

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QBoxLayout, QHBoxLayout, QLayout, QScrollArea, QVBoxLayout, QWidget

_Box = TypeVar("_Box", bound=QBoxLayout)
LayoutItem = QWidget | QLayout | tuple[QWidget | QLayout, int] | None
"""A widget or a layout, optionally paired with its stretch factor. None stands for an empty space that stretches."""


def row(*items: LayoutItem, spacing: int = 8) -> QHBoxLayout:
    """Lay out the items from left to right, with no margins."""
    return _fill(QHBoxLayout(), items, spacing)


def column(*items: LayoutItem, spacing: int = 8) -> QVBoxLayout:
    """Lay out the items from top to bottom, with no margins."""
    return _fill(QVBoxLayout(), items, spacing)


def _fill(box: _Box, items: tuple[LayoutItem, ...], spacing: int) -> _Box:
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


def as_widget(layout: QLayout) -> QWidget:
    """Wrap a layout in a plain widget."""
    widget = QWidget()
    widget.setLayout(layout)
    return widget


def scroll_area(content: QWidget) -> QScrollArea:
    """Wrap a widget in a scroll area that takes no keyboard focus itself."""
    area = QScrollArea(widgetResizable=True)
    area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    area.setWidget(content)
    return area
