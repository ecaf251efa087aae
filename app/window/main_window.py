"""The main window, which puts the panels and the shell around them together."""

from collections.abc import Sequence

from PySide6.QtCore import QEvent, QObject, QSize, QTimer
from PySide6.QtGui import QCloseEvent, QPaintEvent, QResizeEvent, QShowEvent
from PySide6.QtWidgets import QMainWindow

from weighbridge.app.storage import log

from . import theme
from .engine_client import EngineClient
from .panels.common.panel import PanelContext
from .shell import layout_state, tab_order
from .shell.drops import DropFilter
from .shell.export_actions import ExportActions
from .shell.log_pane import LogPane
from .shell.memory_strip import MemoryStrip
from .shell.menus import Menus
from .shell.open_bar import OpenBar
from .shell.panel_tabs import PanelTabs
from .shell.status_bar import StatusBar
from .shell.workspace import Workspace
from .widgets.layouts import as_widget, column, scroll_area
from .widgets.notice import Notice
from .widgets.recent_list import RecentLists

_LAYOUT_DELAY_MS, _REMARK_MS = 20, 8000


class MainWindow(QMainWindow):
    """The application's one window. Closing it stops the engine."""

    def __init__(self, engine: EngineClient) -> None:
        super().__init__()
        self.setWindowTitle("Weighbridge")
        self.setAcceptDrops(True)
        self.engine, self.notice = engine, Notice()
        context = PanelContext(self, engine, self.notice.show_finding, RecentLists(engine))
        self.tabs = PanelTabs(context)
        self.open_bar = OpenBar(context, self.tabs, self.notice)
        self.status_bar, self.memory, self.log = StatusBar(engine), MemoryStrip(engine), LogPane()
        self.exports = ExportActions(engine, self.tabs, self.notice, self.status_bar)
        self.drops, self.workspace = DropFilter(self, context, self.open_bar), Workspace(engine, self.tabs)
        self._is_painted = False
        self._early_paths: list[str] = []
        self._layout_timer = QTimer(self, singleShot=True, interval=_LAYOUT_DELAY_MS)
        self._layout_timer.timeout.connect(self._fit_memory_strip)
        self._lay_out()
        self.menus = Menus(
            self,
            tabs=self.tabs,
            open_bar=self.open_bar,
            exports=self.exports,
            status_bar=self.status_bar,
            memory=self.memory,
            log=self.log,
        )
        self.open_bar.about_to_open.connect(self.workspace.restore)
        self.open_bar.remarked.connect(lambda remark: self.status_bar.showMessage(remark, _REMARK_MS))
        engine.worker_failed.connect(self.notice.show_finding)
        engine.switched.connect(self.notice.dismiss)
        self.status_bar.reconnect_button.clicked.connect(self.notice.dismiss)
        layout_state.restore(self, self.tabs, self.menus)

    def _lay_out(self) -> None:
        self.tabs.setCornerWidget(self.open_bar)
        self._scroller = scroll_area(
            self.tabs
        )  # On a small screen, the panels scroll if hiding the chart is not enough.
        body = column(self.notice, self.open_bar.queue, (self._scroller, 1), self.memory, self.log, spacing=6)
        body.setContentsMargins(12, 4, 12, 2)
        self.setStatusBar(self.status_bar)
        self.setCentralWidget(as_widget(body))
        self._scroller.installEventFilter(self)
        self.tabs.installEventFilter(self)
        self.resize(self.screen().availableSize().boundedTo(QSize(1280, 860)))
        self.open_bar.address.setFocus()

    def open(self, paths: Sequence[str]) -> None:
        """Open each path or Hub id in its own panel, as soon as the window has been painted."""
        if self._is_painted:
            self.open_bar.open(paths)
        else:
            self._early_paths += paths

    def apply_saved_appearance(self) -> None:
        """Apply the saved appearance again, which matters when it is `system` and the system's colours have changed."""
        theme.change_appearance(self, theme.saved_appearance())

    def _fit_memory_strip(self) -> None:
        self.memory.fit_to(self._scroller.height() - self.tabs.minimumSizeHint().height())

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.Resize, QEvent.Type.LayoutRequest):
            self._layout_timer.start()
        return super().eventFilter(watched, event)

    def focusNextPrevChild(self, forward: bool) -> bool:
        return tab_order.move_focus(self, forward=forward) or super().focusNextPrevChild(forward)

    def resizeEvent(self, event: QResizeEvent) -> None:
        """Resize the address field, leaving enough width for each panel's tab to show an error symbol in its title."""
        character_width = self.fontMetrics().averageCharWidth()
        self.open_bar.address.setFixedWidth(max(self.width() - 166 * character_width, 24 * character_width))
        super().resizeEvent(event)

    def showEvent(self, event: QShowEvent) -> None:
        self.windowHandle().installEventFilter(self.drops)
        super().showEvent(event)

    def paintEvent(self, event: QPaintEvent) -> None:
        if not self._is_painted:
            self._is_painted = True
            QTimer.singleShot(0, self, self._finish_starting)
        super().paintEvent(event)

    def _finish_starting(self) -> None:
        """Bring back what was open last time, and then open the command line's paths, which take its place."""
        self.workspace.restore()
        if self._early_paths:
            self.open_bar.open(self._early_paths)

    def closeEvent(self, event: QCloseEvent) -> None:
        if self.isVisible():
            layout_state.save(self, self.tabs, self.menus)
            self.workspace.save()
        self.hide()  # Hide first, because stopping a busy worker can take most of a second.
        self.engine.stop()
        log.stop()
        super().closeEvent(event)
