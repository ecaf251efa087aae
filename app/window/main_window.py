"""The window: the ways to open something, the panels, and the memory strip."""

from collections.abc import Sequence

from PySide6.QtCore import QSize
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QKeySequence, QShortcut
from PySide6.QtWidgets import QLineEdit, QMainWindow, QScrollArea, QTabWidget, QWidget

from ...engine.findings import has_error
from ...engine.results import CheckReport, Inspection
from ..tensor_index import TensorTable
from . import theme
from .adapter_panel import AdapterPanel
from .bridge import Engine
from .diff_panel import DiffPanel
from .empty_page import EmptyPage
from .engine_bar import EngineBar
from .findings_view import Notice
from .fit_panel import FitPanel
from .kernels_panel import KernelsPanel
from .memory_strip import MemoryStrip
from .model_panel import ModelPanel
from .opener import Opener
from .paths import choose_file, choose_folder, dropped_paths
from .widgets import button, column, holder, row


class MainWindow(QMainWindow):
    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self.setWindowTitle("Weighbridge")
        self.setAcceptDrops(True)
        self.engine = engine
        self.notice = Notice()
        self.opener = Opener(engine, self.notice.tell)
        self.address = QLineEdit(placeholderText="A path, or a Hub id such as HuggingFaceTB/SmolLM2-135M-Instruct")
        self.address.setAccessibleName("Path or Hub id")
        self.address.setAcceptDrops(False)
        self.open_file_button = button("Open file…", self._choose_file)
        self.sample_button = button("Try the sample", self._try_sample, "primary")
        self.model = ModelPanel(engine, self._welcome(), self.notice.tell)
        self.adapter = AdapterPanel(engine, self._no_adapter())
        self.kernels = KernelsPanel(engine, self.notice.tell)
        self.fit = FitPanel(engine)
        self.diff = DiffPanel(engine, self.notice.tell)
        self.memory = MemoryStrip(engine)
        self.engine_bar, self._host = EngineBar(engine), engine.choice.host
        self.tabs = QTabWidget()
        self._titles: dict[QWidget, str] = {
            self.model: "Model",
            self.adapter: "Adapter",
            self.diff: "Diff",
            self.fit: "Fit",
            self.kernels: "Kernels",
        }
        for panel, title in self._titles.items():
            panel.setContentsMargins(0, 10, 0, 0)
            self.tabs.addTab(panel, title)
        self._bring_to_front = True
        self._lay_out()

        self.address.returnPressed.connect(self._open_address)
        self.opener.opened.connect(self._on_opened)
        for checked in (self.model, self.adapter):
            checked.checked.connect(self._on_checked)
            checked.open_requested.connect(lambda path: self.open([path]))
        engine.trouble.connect(self.notice.tell)
        engine.switched.connect(self._on_switched)
        self.engine_bar.reconnect_button.clicked.connect(self.notice.hide)
        QShortcut(QKeySequence("Ctrl+,"), self, self.engine_bar.open_settings)
        QShortcut(QKeySequence.StandardKey.Open, self, self._choose_folder)
        QShortcut(QKeySequence("Ctrl+L"), self, self.address.setFocus)
        QShortcut(QKeySequence("Ctrl+Q"), self, self.close)

    def _lay_out(self) -> None:
        choosers = (button("Open folder…", self._choose_folder), self.open_file_button)
        top = row(*choosers, (self.address, 1), button("Open", self._open_address))
        scroller = QScrollArea(widgetResizable=True)  # On a small screen the panels give way, never the memory strip.
        scroller.setWidget(self.tabs)
        body = column(top, self.notice, self.opener, (scroller, 1), self.memory)
        body.setContentsMargins(12, 10, 12, 2)
        self.setStatusBar(self.engine_bar)
        self.setCentralWidget(holder(body))
        self.resize(self.screen().availableSize().boundedTo(QSize(1280, 840)))
        self.address.setFocus()

    def _welcome(self) -> EmptyPage:
        return EmptyPage(
            "Will this checkpoint load?",
            "Drop a model or an adapter here: its folder, or any one of its files.\n"
            "The sample is a small model and a broken adapter, made on this machine.",
            self.sample_button,
            button("Open folder…", self._choose_folder),
        )

    def _no_adapter(self) -> EmptyPage:
        return EmptyPage(
            "Is my adapter sound?",
            "Drop a LoRA adapter here, to check, repair or merge it.\n"
            "Or drop a training run, to find its last sound checkpoint.",
            button("Open folder…", self._choose_folder, "primary"),
            button("Try the sample", self._try_sample),
        )

    def open(self, paths: Sequence[str]) -> None:
        """Each goes to the panel for its kind, and the first comes to the front."""
        self._begin_opening()
        self.opener.open(paths)

    def _try_sample(self) -> None:
        self._begin_opening()
        self._bring_to_front = False
        self.opener.open_sample()

    def _begin_opening(self) -> None:
        self.notice.hide()
        self._bring_to_front = True

    def _open_address(self) -> None:
        if self.address.text().strip():
            self.open([self.address.text()])

    def _choose_folder(self) -> None:
        choose_folder(self, "Open a model or an adapter", lambda path: self.open([path]))

    def _choose_file(self) -> None:
        choose_file(self, "Open any one part", lambda path: self.open([path]))

    def _on_opened(self, inspection: Inspection, table: TensorTable) -> None:
        panel = self.model if inspection.kind == "model" else self.adapter
        panel.show_checkpoint(inspection, table)
        self._flag_tab(panel, has_error(inspection.findings))
        if panel is self.model:
            self.kernels.form.take_shapes(inspection)
            self.fit.form.suggest(inspection.path)
            self.diff.suggest(inspection.path)
            self.adapter.offer_model(inspection.path)
        if self._bring_to_front:
            self._bring_to_front = False
            self.tabs.setCurrentWidget(panel)

    def _on_checked(self, report: CheckReport) -> None:
        self._flag_tab(self.model if report.kind == "model" else self.adapter, has_error(report.findings))

    def _flag_tab(self, panel: QWidget, broken: bool) -> None:
        flag = f"  {theme.SYMBOLS['warning']} errors" if broken else ""
        self.tabs.setTabText(self.tabs.indexOf(panel), self._titles[panel] + flag)

    def _on_switched(self) -> None:
        """What is open may not be there on another machine."""
        self.notice.hide()
        host, self._host = self._host, self.engine.choice.host
        for panel in (self.model, self.adapter) if host != self._host else ():
            panel.setCurrentIndex(0)
            self._flag_tab(panel, False)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        is_local_file = any(url.isLocalFile() for url in event.mimeData().urls())
        if dropped_paths(event.mimeData()) and not (is_local_file and self.engine.choice.host):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        self.open(dropped_paths(event.mimeData()))
        event.acceptProposedAction()

    def closeEvent(self, event: QCloseEvent) -> None:
        self.hide()  # Stopping a busy worker can take most of a second.
        self.engine.stop()
        super().closeEvent(event)
