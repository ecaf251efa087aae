"""The Config, Tokens and Chat template pages, which share one job that starts when the first of them is shown."""

from collections.abc import Callable, Iterable

from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QLineEdit, QWidget

from weighbridge.app.state.description import DescriptionState
from weighbridge.app.window.engine_client import EngineClient, JobHandle
from weighbridge.app.window.widgets.layouts import column
from weighbridge.engine.api.events import Ending, Event
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import DescribeModel

from .config_view import ConfigView
from .description_view import DescriptionView
from .template_view import TemplateView
from .tokens_view import TokensView


class LazyPage(QWidget):
    """An empty widget that builds its `view` when it is first shown."""

    shown = Signal()

    def __init__(self, build: Callable[[], DescriptionView]) -> None:
        super().__init__()
        self._build = build
        self.view: DescriptionView | None = None

    def showEvent(self, event: QShowEvent) -> None:
        if self.view is None:
            self.view = self._build()
            self.setLayout(layout := column(self.view))
            self.view.show()
            layout.activate()  # Qt lays a widget out before its show event, not after.
        super().showEvent(event)
        self.shown.emit()


class InsideViews(QObject):
    """`pages` has the three widgets by title, for the panel to place."""

    def __init__(self, engine: EngineClient) -> None:
        super().__init__()
        self._engine = engine
        self._job: JobHandle | None = None
        self.state = DescriptionState()
        self.pages = {
            "Config": LazyPage(lambda: ConfigView(self._read)),
            "Tokens": LazyPage(lambda: TokensView(self._read)),
            "Chat template": LazyPage(lambda: TemplateView(self._read)),
        }
        for page in self.pages.values():
            page.shown.connect(self._refresh)

    @property
    def is_visible(self) -> bool:
        return any(page.isVisible() for page in self.pages.values())

    def visible_search(self) -> QLineEdit | None:
        """Return the search box of the page that is shown, if it has one."""
        boxes = (box for page in self.pages.values() for box in page.findChildren(QLineEdit))
        return next((box for box in boxes if box.isVisible()), None)

    def request(self) -> DescribeModel:
        return DescribeModel(self.state.path)

    def reset(self, path: str) -> None:
        """Discard what is shown and any running job, and describe the model at `path` once a page is visible."""
        if self._job:
            self._job.abandon()
        self._job, self.state = None, DescriptionState(path)
        self._refresh()

    def show_findings(self, findings: Iterable[Finding]) -> None:
        """Take all of the check's findings. Each page shows those that are about it."""
        if (latest := tuple(findings)) != self.state.check_findings:
            self.state.check_findings = latest
            self._refresh()

    def _read(self) -> None:
        self._job = self._engine.submit(self.state.begin())
        self._job.received.connect(self._on_event)
        self._refresh()

    def _on_event(self, event: Event) -> None:
        self.state.add_event(event)
        if isinstance(event, Ending):
            self._job = None
            self._refresh()

    def _refresh(self) -> None:
        if self.is_visible and self.state.path and not self.state.was_requested:
            self._read()
        for page in self.pages.values():
            if page.view and page.isVisible():
                page.view.show_state(self.state, self._job)
