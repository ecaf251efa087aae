"""The controls beside the tabs that open checkpoints and saved results, and the routing of each to its panel."""

import re
from collections.abc import Sequence

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QLineEdit, QWidget

from weighbridge.app.client import inputs
from weighbridge.app.state import dropped_text
from weighbridge.app.state.fit_settings import Settings
from weighbridge.app.state.tensor_index import TensorTable
from weighbridge.app.storage import saved_results
from weighbridge.app.window.panels.adapter.panel import AdapterPanel
from weighbridge.app.window.panels.common.checkpoint_panel import CheckpointPanel
from weighbridge.app.window.panels.common.panel import Panel, PanelContext
from weighbridge.app.window.panels.fit.panel import FitPanel
from weighbridge.app.window.panels.monitor.panel import MonitorPanel
from weighbridge.app.window.widgets import file_dialogs
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.layouts import row
from weighbridge.app.window.widgets.notice import Notice
from weighbridge.engine.api.errors import WeighbridgeError, from_os_error
from weighbridge.engine.api.paths import is_training_config, local_path
from weighbridge.engine.api.results.checkpoints import Inspection

from .open_queue import OpenQueue
from .panel_tabs import PanelTabs

_JSON_NAME = re.compile(r"\.json\W*$", re.IGNORECASE)


class OpenBar(QWidget):
    """The Open buttons, and the address field for a path or a Hub id.

    `queue` shows the progress of opening. It is not in this bar's layout: the main window places it.
    """

    about_to_open = Signal()
    remarked = Signal(str)
    """Carries a sentence for the status bar."""

    def __init__(self, context: PanelContext, tabs: PanelTabs, notice: Notice) -> None:
        super().__init__()
        self._engine, self._tabs, self._notice = context.engine, tabs, notice
        self._switch_to_next_panel = True
        self.recent_lists, self.queue = context.recent_lists, OpenQueue(context.engine, context.notify)
        self.address = QLineEdit(placeholderText="A path, or a Hub id such as org/model")
        self.address.setAccessibleName("Path or Hub id")
        self.address.setAcceptDrops(False)
        self.file_button = button("Open file…", self.choose_file)
        folder_button, open_button = button("Open folder…", self.choose_folder), button("Open", self._open_address)
        self.setLayout(row(folder_button, self.file_button, (self.address, 1), open_button))
        self.setContentsMargins(0, 0, 0, 3)

        self.address.returnPressed.connect(self._open_address)
        self.queue.opened.connect(self._show_checkpoint)
        self.queue.run_found.connect(self._show_run)
        self.queue.config_found.connect(self._open_training_config)
        self.queue.dataset_found.connect(self._use_dataset)
        self.queue.sample_written.connect(context.sample_written)
        self.recent_lists.chosen.connect(self.open_path)
        context.open_requested.connect(self.open_path)
        context.fit_requested.connect(self._plan_run)
        context.choose_folder_requested.connect(self.choose_folder)
        context.choose_saved_results_requested.connect(self.choose_saved_results)
        context.sample_requested.connect(self.open_sample)

    def open(self, paths: Sequence[str]) -> None:
        """Open checkpoints, runs, snapshots, logs, saved results, a config and a dataset, each in its own panel.

        The window switches to one of those panels. Of several items for one panel, the last one stays open.
        """
        self._begin(switch_panel=True)
        for_engine = []
        for path in paths:
            if refusal := dropped_text.refusal_of_link(path):
                self._notice.show_finding(refusal.finding)
            elif saved_results.is_results_file(path):
                self._open_saved_results(path)
            elif is_training_config(path) and not _JSON_NAME.search(path):  # JSON may be a dataset or a model's.
                self._open_training_config(path)
            else:
                for_engine.append(path)
        self.queue.open(for_engine)

    def explain_text(self, text: str) -> None:
        """Show the Monitor panel, explaining an out-of-memory message or a traceback."""
        self._begin(switch_panel=False)
        self._tabs.setCurrentWidget(monitor := self._tabs.panel_of(MonitorPanel))
        monitor.explain_text(text)

    def open_path(self, path: str) -> None:
        self.open([path])

    def open_sample(self) -> None:
        self._begin(switch_panel=not isinstance(self._tabs.current, CheckpointPanel | MonitorPanel))
        self.queue.open_sample()

    def choose_folder(self) -> None:
        file_dialogs.choose_folder(
            self.window(), self._engine, "Open a model, an adapter or a recording", self.open_path
        )

    def choose_file(self) -> None:
        title = "Open any file of a checkpoint, a training config, a dataset, a memory snapshot or a log"
        file_dialogs.choose_file(self.window(), self._engine, title, self.open_path, file_dialogs.OPEN_FILTER)

    def choose_saved_results(self) -> None:
        name_filter = f"Saved results (*{saved_results.SUFFIX});;All files (*)"
        file_dialogs.choose_local_files(self.window(), "Open saved results", self._open_saved_results, name_filter)

    def _begin(self, *, switch_panel: bool) -> None:
        self.about_to_open.emit()
        self._notice.dismiss()
        self._switch_to_next_panel = switch_panel

    def _open_address(self) -> None:
        if self.address.text().strip():
            self.open_path(self.address.text())

    def _show_checkpoint(self, inspection: Inspection, table: TensorTable) -> None:
        panel = next(each for each in self._tabs.panels.values() if each.offer_checkpoint(inspection, table))
        self._note_opened(panel, inspection.path)

    def _show_run(self, path: str) -> None:
        self._note_opened(next(each for each in self._tabs.panels.values() if each.offer_run(path)), path)

    def _plan_run(self, settings: Settings) -> None:
        panels = self._tabs.panels.values()
        self._tabs.setCurrentWidget(next(each for each in panels if each.offer_fit_settings(settings)))

    def _note_opened(self, panel: Panel, path: str) -> None:
        self.recent_lists.add_recent(path)
        self.address.clear()
        if self._switch_to_next_panel:
            self._switch_to_next_panel = False
            self._tabs.setCurrentWidget(panel)

    def _open_training_config(self, path: str) -> None:
        self._switch_to_next_panel = False
        self.address.clear()
        self._tabs.setCurrentWidget(
            next(each for each in self._tabs.panels.values() if each.offer_training_config(path))
        )

    def _use_dataset(self, path: str) -> None:
        """Make a file the text to score if an open adapter is in front, and otherwise the dataset to plan for."""
        adapter, fit = self._tabs.panel_of(AdapterPanel), self._tabs.panel_of(FitPanel)
        self.address.clear()
        if self._tabs.current_checkpoint_panel() is adapter:
            adapter.use_text(path)
            self.remarked.emit("The file is now the text to score. Drop it on the Fit panel to plan a run on it.")
        else:
            self._tabs.setCurrentWidget(fit)
            fit.use_dataset(path)
            self.remarked.emit("The file is now the plan's dataset. Drop it on an open adapter to score that on it.")

    def _open_saved_results(self, typed_path: str) -> None:
        try:
            path = local_path(typed_path)
            results = saved_results.read(path)
        except (OSError, WeighbridgeError) as error:
            self._notice.show_finding((from_os_error(error) if isinstance(error, OSError) else error).finding)
            return
        inputs.remember_file(file=str(path))
        name, panels = saved_results.name_of(path), self._tabs.panels.values()
        self._tabs.setCurrentWidget(next(each for each in panels if each.offer_saved_results(name, results)))
