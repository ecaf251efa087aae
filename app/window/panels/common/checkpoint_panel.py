"""The base class of the Model and Adapter panels: a summary, the tensor tree, and the check with its findings."""

from collections.abc import Callable
from typing import Any, ClassVar

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QLayout, QSplitter, QStackedWidget, QWidget

from weighbridge.app.present import text
from weighbridge.app.present.blocks import Section
from weighbridge.app.state.checkpoint import CheckpointState
from weighbridge.app.state.tensor_index import TensorTable
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.facts import Facts
from weighbridge.app.window.widgets.findings_view import FindingsView
from weighbridge.app.window.widgets.labels import ElidedLabel
from weighbridge.app.window.widgets.layouts import as_widget, column, row
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.engine.api.events import Ending, Event, ValuesScanned
from weighbridge.engine.api.requests import Request
from weighbridge.engine.api.results.checkpoints import Inspection, Kind, NonFinite
from weighbridge.engine.util.units import format_size

from .panel import Panel, PanelContext
from .tensor_browser import TensorBrowser
from .tensor_view import TensorView
from .write_dialog import WriteDialog


class CheckpointPanel(Panel):
    """A panel for one open checkpoint of the given `kind`. A subclass calls `lay_out` with its own widgets."""

    kind: ClassVar[Kind]
    checks_in_background: ClassVar[bool] = True
    check_started = Signal()
    check_finished = Signal()

    def __init__(self, context: PanelContext, state: CheckpointState) -> None:
        super().__init__(context)
        self.state = state
        self.dialog: WriteDialog | None = None
        self.title, self.path, self.facts = ElidedLabel("title"), ElidedLabel("muted"), Facts()
        self.browser, self.findings = TensorBrowser(), FindingsView()
        self.check_progress = ProgressView(per_shard=self.checks_in_background)
        self.tensor_view = TensorView(self.engine)
        self.recheck_button = button("Check again", self.check_again)
        self._pages = QStackedWidget()
        self._splitter = QSplitter(Qt.Orientation.Horizontal, childrenCollapsible=False, handleWidth=10)
        self._splitter.splitterMoved.connect(lambda position: self.set_tree_share(position / self._splitter.width()))
        self.browser.row_selected.connect(self._show_statistics)
        self.findings.tensor_clicked.connect(self._select_non_finite)
        self.engine.host_changed.connect(self.close_checkpoint)  # The path may not exist on the other machine.

    def lay_out(
        self,
        empty_page: QWidget,
        actions: QLayout,
        side: QWidget,
        *,
        above_tree: QLayout | None = None,
        tree_share: float = 0.6,
    ) -> None:
        """Put `actions` beside the title and `side` to the right of the tree. `empty_page` shows if nothing is open."""
        tree_column = column(
            *([] if above_tree is None else [above_tree]), (self.browser, 1), self.tensor_view, spacing=10
        )
        self._splitter.addWidget(as_widget(tree_column))
        self._splitter.addWidget(side)
        self.set_tree_share(tree_share)
        header = row((column(self.title, self.path, spacing=0), 1), self.recheck_button, actions)
        self._pages.addWidget(empty_page)
        self._pages.addWidget(as_widget(column(header, self.facts, (self._splitter, 1))))
        self.setLayout(column(self._pages))

    def set_tree_share(self, share: float) -> None:
        """Give the tensor tree this fraction of the panel's width."""
        self.tree_share = share
        self._splitter.setSizes([round(10_000 * share), round(10_000 * (1 - share))])

    def start(self) -> None:
        self.check_again()

    def request(self) -> Request[Any]:
        return self.state.last_request()

    def sections(self) -> list[Section]:
        return self.state.sections()

    def offer_checkpoint(self, inspection: Inspection, table: TensorTable) -> bool:
        if inspection.kind != self.kind:
            return False
        self.state.open(inspection, table)
        self.show_checkpoint(inspection)
        return True

    def show_checkpoint(self, inspection: Inspection) -> None:
        """Show the checkpoint that `state` has just opened, and start its check unless that needs a download."""
        self.title.setText(inspection.name)
        self.path.setText(inspection.path)
        self.facts.show_facts(text.summary(inspection))
        self.browser.show_table(self.state.table)
        self.tensor_view.dismiss()
        self._pages.setCurrentIndex(1)
        self.errors_changed.emit(self.state.has_errors)
        if inspection.on_hub:
            self._offer_download(inspection)
        else:
            self.check(checksums=self.state.last_check_verified_checksums)

    def close_action(self) -> Callable[[], None] | None:
        return self.close_checkpoint if self.state.inspection else None

    def close_checkpoint(self) -> None:
        self.state.close()
        self.check_progress.abandon()
        self.tensor_view.dismiss()
        self.browser.show_table(self.state.table)
        self._pages.setCurrentIndex(0)
        self.errors_changed.emit(False)

    def check(self, *, checksums: bool = False) -> None:
        """Start a check of the open checkpoint, in place of any that is still running."""
        job = self.engine.submit(self.state.begin_check(checksums=checksums), background=self.checks_in_background)
        self.recheck_button.hide()
        self.recheck_button.setText("Check again")
        self.check_progress.track(job, "Scanning")
        self._show_findings()
        job.received.connect(self._on_check_event)
        job.done.connect(self.check_finished)
        self.check_started.emit()

    def check_again(self) -> None:
        """Reopen the checkpoint and check it again, since a file may have been replaced.

        For a model that is only on the Hub, start the check at once, which downloads the weights.
        """
        if self.state.inspection and not self.state.is_local:
            self.check()
        elif self.state.inspection:
            self.state.mark_outdated()
            self._show_findings()
            self.context.open_requested.emit(self.state.inspection.path)

    def open_dialog(self, dialog: WriteDialog) -> None:
        """Show a dialog that writes a new checkpoint, and delete the previous one."""
        if self.dialog:
            self.dialog.deleteLater()
        self.dialog = dialog
        dialog.open_requested.connect(self.context.open_requested)
        dialog.open()

    def select_tensor(self, name: str) -> None:
        if (table_row := self.state.table.row_named(name)) is not None:
            self.browser.select_row(table_row)

    def _offer_download(self, inspection: Inspection) -> None:
        self.check_progress.show_idle("Not downloaded", inspection.parts)
        size = format_size(sum(shard.size_bytes for shard in inspection.parts))
        self.recheck_button.setText(f"Download {size} and scan")
        self.recheck_button.show()
        self._show_findings()

    def _on_check_event(self, event: Event) -> None:
        self.state.add_event(event)
        if not isinstance(event, ValuesScanned | Ending):
            return
        self.recheck_button.setVisible(isinstance(event, Ending))
        self._show_findings()
        self.browser.show_scan()
        self.errors_changed.emit(self.state.has_errors)
        if self.state.non_finite and self.browser.selected_row is None and not self.browser.search.text():
            self._select_non_finite(self.state.non_finite[0])

    def _show_findings(self) -> None:
        self.findings.show_findings(self.state.findings, verdict=self.state.verdict, non_finite=self.state.non_finite)
        if not self.check_progress.job:
            self.check_progress.mark_broken(self.state.broken_shards())

    def _show_statistics(self, table_row: int) -> None:
        if self.state.inspection and self.state.is_local:
            self.tensor_view.show_tensor(self.state.inspection.path, self.state.table.tensors[table_row])

    def _select_non_finite(self, tensor: NonFinite) -> None:
        if (table_row := self.state.table.row_of(tensor)) is not None:
            self.browser.select_row(table_row)
