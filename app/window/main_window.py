"""The window: the ways to open something, the panels, and the memory strip."""

from collections.abc import Sequence
from pathlib import Path

from PySide6.QtCore import QEvent, QObject, QSize, QTimer
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QResizeEvent
from PySide6.QtWidgets import QLineEdit, QMainWindow

from weighbridge.app.present.text import SYMBOLS
from weighbridge.app.state.tensor_index import TensorTable
from weighbridge.app.storage import log, saved_results
from weighbridge.engine.api.findings import has_error
from weighbridge.engine.api.results.checkpoints import CheckReport, Inspection
from weighbridge.engine.util.hub_cache import repo_id

from . import theme
from .engine_client import Engine
from .panels.adapter.panel import AdapterPanel
from .panels.common.checkpoint_panel import CheckpointPanel
from .panels.common.run_buttons import RunButtons
from .panels.diff.panel import DiffPanel
from .panels.fit.panel import FitPanel
from .panels.model.panel import ModelPanel
from .panels.sweep.panel import KernelsPanel
from .shell import layout_state, tab_order
from .shell.export_actions import Sharing
from .shell.log_pane import LogPane
from .shell.memory_strip import MemoryStrip
from .shell.menus import Menus
from .shell.opener import Opener
from .shell.recent_list import Shelf
from .shell.status_bar import EngineBar
from .widgets import path_fields
from .widgets.basic import Tabs, button, column, holder, row, scrolling
from .widgets.empty_page import EmptyPage
from .widgets.notice import Notice

Panel = ModelPanel | AdapterPanel | DiffPanel | FitPanel | KernelsPanel
"""Each can `start` its job, and gives that job's `request` and its results as `sections`."""


class MainWindow(QMainWindow):
    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self.setWindowTitle("Weighbridge")
        self.setAcceptDrops(True)
        self.engine, self._host, self._bring_to_front = engine, engine.choice.host, True
        self.notice, self.shelf, self.sharing = Notice(), Shelf(engine), Sharing(self)
        self.opener = Opener(engine, self.notice.tell)
        self.address = QLineEdit(placeholderText="A path, or a Hub id such as HuggingFaceTB/SmolLM2-135M-Instruct")
        self.address.setAccessibleName("Path or Hub id")
        self.address.setAcceptDrops(False)
        self.open_file_button = button("Open file…", self.choose_file)
        self.sample_button = button("Try the sample", self.try_sample, "primary")
        self.model = ModelPanel(engine, self._welcome(), self.notice.tell)
        self.adapter = AdapterPanel(engine, self._no_adapter())
        self.diff = DiffPanel(engine, self.notice.tell)
        self.fit = FitPanel(engine)
        self.kernels = KernelsPanel(engine, self.notice.tell)
        self.panels: dict[str, Panel] = {
            "Model": self.model,
            "Adapter": self.adapter,
            "Diff": self.diff,
            "Fit": self.fit,
            "Kernels": self.kernels,
        }
        self.tabs, self.engine_bar = Tabs("Panels"), EngineBar(engine)
        self.memory, self.log = MemoryStrip(engine), LogPane()
        self._settle = QTimer(self, singleShot=True, interval=20)
        self._settle.timeout.connect(self._make_room)
        self._lay_out()
        self.menus = Menus(self)
        self._connect()
        layout_state.restore(self)

    def _lay_out(self) -> None:
        for title, panel in self.panels.items():
            panel.setContentsMargins(0, 8, 0, 0)
            self.tabs.addTab(panel, title)
        choosers = (button("Open folder…", self.choose_folder), self.open_file_button)
        self.tabs.setCornerWidget(
            corner := holder(row(*choosers, (self.address, 1), button("Open", self._open_address)))
        )
        corner.setContentsMargins(0, 0, 0, 3)
        scroller = scrolling(self.tabs)  # The last resort on a small screen, after the memory chart.
        body = column(self.notice, self.opener, (scroller, 1), self.memory, self.log, spacing=6)
        body.setContentsMargins(12, 4, 12, 2)
        self.setStatusBar(self.engine_bar)
        self.setCentralWidget(holder(body))
        scroller.installEventFilter(self)
        self.tabs.installEventFilter(self)
        self._scroller = scroller
        self.resize(self.screen().availableSize().boundedTo(QSize(1280, 860)))
        self.address.setFocus()

    def _connect(self) -> None:
        self.address.returnPressed.connect(self._open_address)
        self.opener.opened.connect(self._on_opened)
        self.opener.sample_written.connect(lambda sample: self.adapter.score.text.setText(sample.text))
        for checked in (self.model, self.adapter):
            checked.checked.connect(self._on_checked)
        for signal in (self.model.open_requested, self.adapter.open_requested, self.shelf.chosen):
            signal.connect(lambda path: self.open([path]))
        for runs in (self.kernels.runs, self.fit.measure.runs):
            runs.open_requested.connect(self.sharing.choose_runs)
        self.engine.trouble.connect(self.notice.tell)
        self.engine.switched.connect(self._on_switched)
        self.engine_bar.reconnect_button.clicked.connect(self.notice.dismiss)

    def _welcome(self) -> EmptyPage:
        return EmptyPage(
            "Will this checkpoint load?",
            "Open a model or an adapter: its folder, or any one of its files.\n"
            "The sample is a small model and a broken adapter, made with no download.",
            self.sample_button,
            button("Open folder…", self.choose_folder),
            below=self.shelf,
        )

    def _no_adapter(self) -> EmptyPage:
        return EmptyPage(
            "Is my adapter sound?",
            "Open a LoRA adapter, to check, repair or merge it.\n"
            "Or open a training run, to find its last sound checkpoint.",
            button("Open folder…", self.choose_folder, "primary"),
            button("Try the sample", self.try_sample),
        )

    @property
    def panel(self) -> Panel:
        return list(self.panels.values())[self.tabs.currentIndex()]

    @property
    def open_panel(self) -> CheckpointPanel | None:
        """The one in front, if a checkpoint is open in it."""
        return self.panel if isinstance(self.panel, CheckpointPanel) and self.panel.inspection else None

    @property
    def runs(self) -> RunButtons | None:
        """Those of the panel in front, if it has a run to save."""
        runs = self.panel.findChild(RunButtons)
        return runs if runs and runs.can_save else None

    def has_results(self) -> bool:
        return any(panel.sections() for panel in self.panels.values())

    def open(self, typed: Sequence[str]) -> None:
        """Each goes to the panel for its kind, and the first comes to the front."""
        self._begin_opening(bring_to_front=True)
        runs = list(filter(saved_results.is_results_file, typed))
        for path in runs:
            self.sharing.open_run(path)
        self.opener.open(path for path in typed if path not in runs)

    def try_sample(self) -> None:
        self._begin_opening(bring_to_front=not isinstance(self.panel, CheckpointPanel))
        self.opener.open_sample()

    def choose_folder(self) -> None:
        path_fields.choose_folder(self, "Open a model or an adapter", lambda path: self.open([path]))

    def choose_file(self) -> None:
        path_fields.choose_file(self, "Open any one part", lambda path: self.open([path]))

    def close_checkpoint(self, panel: CheckpointPanel | None = None) -> None:
        if panel := panel or self.open_panel:
            panel.close_checkpoint()
            self._flag_tab(panel, broken=False)
            self.adapter.offer_model(self.model.inspection.path if self.model.inspection else "")

    def follow_system(self) -> None:
        theme.follow(self, theme.appearance())

    def _begin_opening(self, *, bring_to_front: bool) -> None:
        self.notice.dismiss()
        self._bring_to_front = bring_to_front

    def _open_address(self) -> None:
        if self.address.text().strip():
            self.open([self.address.text()])

    def _on_opened(self, inspection: Inspection, table: TensorTable) -> None:
        panel = self.model if inspection.kind == "model" else self.adapter
        panel.show_checkpoint(inspection, table)
        self._flag_tab(panel, broken=has_error(inspection.findings))
        self.shelf.remember(inspection.path)
        self.address.clear()
        if panel is self.model:
            self.kernels.form.take_shapes(inspection)
            self.fit.form.model.suggest(inspection.name if repo_id(Path(inspection.path)) else inspection.path)
            self.diff.a.suggest(inspection.path)
            self.adapter.offer_model(inspection.path)
        if self._bring_to_front:
            self._bring_to_front = False
            self.tabs.setCurrentWidget(panel)

    def _on_checked(self, report: CheckReport) -> None:
        self._flag_tab(self.model if report.kind == "model" else self.adapter, broken=has_error(report.findings))

    def _flag_tab(self, panel: CheckpointPanel, *, broken: bool) -> None:
        number = self.tabs.indexOf(panel)
        flag = f"  {SYMBOLS['error']} errors" if broken else ""
        self.tabs.setTabText(number, list(self.panels)[number] + flag)

    def _on_switched(self) -> None:
        """What is open may not be there on another machine."""
        self.notice.dismiss()
        host, self._host = self._host, self.engine.choice.host
        for panel in (self.model, self.adapter) if host != self._host else ():
            self.close_checkpoint(panel)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.Resize, QEvent.Type.LayoutRequest):
            self._settle.start()
        return super().eventFilter(watched, event)

    def _make_room(self) -> None:
        self.memory.give_way(self._scroller.height() - self.tabs.minimumSizeHint().height())

    def focusNextPrevChild(self, forward: bool) -> bool:
        return tab_order.move_focus(self, forward=forward) or super().focusNextPrevChild(forward)

    def resizeEvent(self, event: QResizeEvent) -> None:
        """The address field has all the room that the tabs, with their flags, can never need."""
        character = self.fontMetrics().averageCharWidth()
        self.address.setFixedWidth(max(self.width() - 140 * character, 24 * character))
        super().resizeEvent(event)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        local = [path for url in event.mimeData().urls() if (path := url.toLocalFile())]
        is_out_of_reach = self.engine.choice.host and not all(map(saved_results.is_results_file, local))
        if path_fields.dropped_paths(event.mimeData()) and not is_out_of_reach:
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        self.open(path_fields.dropped_paths(event.mimeData()))
        event.acceptProposedAction()

    def closeEvent(self, event: QCloseEvent) -> None:
        if self.isVisible():
            layout_state.keep(self)
        self.hide()  # Stopping a busy worker can take most of a second.
        self.engine.stop()
        log.stop()
        super().closeEvent(event)
