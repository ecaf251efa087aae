"""Widgets that hold other widgets: cards and tabs."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QLayout, QSizePolicy, QStackedWidget, QTabWidget, QWidget

from .labels import label
from .layouts import as_widget, column, scroll_area


class Card(QFrame):
    """A padded box with a border and rounded corners."""

    def __init__(self, layout: QLayout | None = None) -> None:
        super().__init__()
        self.setProperty("role", "card")
        if layout is not None:
            self.set_content(layout)

    def set_content(self, layout: QLayout) -> None:
        layout.setContentsMargins(12, 10, 12, 10)
        self.setLayout(layout)


def side_card(title: str, form: QLayout, *footer: QWidget, width_characters: int) -> Card:
    """Create the fixed-width card at the left of a panel. Its form scrolls, and its footer stays in view."""
    scroller = scroll_area(as_widget(form))
    scroller.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    card = Card(column(label(title, "heading"), (scroller, 1), *footer, spacing=6))
    card.setFixedWidth(width_characters * card.fontMetrics().averageCharWidth() + 36)
    return card


class Pages(QStackedWidget):
    """A stack whose minimum height is that of its current page. A page is added when it is first shown."""

    def show_page(self, page: QWidget) -> None:
        if self.indexOf(page) < 0:
            self.addWidget(page)
        self.setCurrentWidget(page)
        _ignore_hidden_pages(self)


class Tabs(QTabWidget):
    """A tab widget whose minimum height is that of its current page. A plain QTabWidget uses its tallest page's."""

    def __init__(self, accessible_name: str) -> None:
        super().__init__()
        self.tabBar().setAccessibleName(accessible_name)
        self.setUsesScrollButtons(False)  # This makes it at least as wide as all its labels together.
        self.currentChanged.connect(self._on_page_changed)

    def add_page(self, page: QWidget, title: str) -> None:
        """Add a tab whose page is wrapped in a widget that adds a margin above it."""
        self.addTab(wrapper := as_widget(column(page)), title)
        wrapper.setContentsMargins(0, 8, 0, 0)

    def index_of_page(self, page: QWidget) -> int:
        """Return the index of a page that was added by `add_page`."""
        return self.indexOf(page.parentWidget() or page)

    def show_page(self, page: QWidget) -> None:
        self.setCurrentIndex(self.index_of_page(page))

    def _on_page_changed(self) -> None:
        _ignore_hidden_pages(self)

    def tabInserted(self, _: int) -> None:
        _ignore_hidden_pages(self)


def _ignore_hidden_pages(stack: QStackedWidget | QTabWidget) -> None:
    for page in filter(None, map(stack.widget, range(stack.count()))):
        policy = QSizePolicy.Policy.Preferred if page is stack.currentWidget() else QSizePolicy.Policy.Ignored
        page.setSizePolicy(QSizePolicy.Policy.Preferred, policy)


def tabs_of(accessible_name: str, pages: dict[str, QWidget]) -> Tabs:
    """Create tabs from pages given by title."""
    tabs = Tabs(accessible_name)
    for title, page in pages.items():
        tabs.add_page(page, title)
    return tabs
