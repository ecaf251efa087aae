"""The base class of the Model and Adapter panels: the verdict, a summary, the tensor tree and the check."""

from collections.abc import Callable
from typing import Any, ClassVar

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QLineEdit, QPushButton, QSplitter, QStackedWidget, QWidget

from weighbridge.app.present import text
from weighbridge.app.present.blocks import Section
from weighbridge.app.state.checkpoint import CheckpointState, Verdict
from weighbridge.app.state.next_steps import Offer, Step
from weighbridge.app.state.saved_fields import saved_text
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
from .redownloader import Redownloader
from .reopener import Reopener
from .step_bar import StepBar
from .tensor_browser import TensorBrowser
from .tensor_view import TensorView
from .write_dialog import WriteDialog

_TREE_SHARE = 0.56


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
        self.title, self.path, self.facts = ElidedLabel("heading"), ElidedLabel("muted"), Facts()
        self.browser, self.findings = TensorBrowser(), FindingsView()
        self.check_progress = ProgressView(per_shard=self.checks_in_background)
        self.tensor_view = TensorView(self.engine)
        self.tensors = as_widget(column((self.browser, 1), self.tensor_view, spacing=10))
        self.recheck_button = button("Check again", self.check_again)
        redownloader = Redownloader(self, self.engine, state, self.check_progress)
        redownloader.state_changed.connect(self._show_findings)
        redownloader.downloaded.connect(self.check_again)
        self.download_button = button("Download again", redownloader.start)
        self.last_healthy_button = button("Open the last healthy checkpoint", self._open_last_healthy)
        self._reopener = Reopener(self, self.engine)
        self._reopener.opened.connect(self._on_reopened)
        self._pages = QStackedWidget()
        self._splitter = QSplitter(Qt.Orientation.Horizontal, childrenCollapsible=False, handleWidth=10)
        self._splitter.splitterMoved.connect(lambda position: self.set_tree_share(position / self._splitter.width()))
        self.browser.row_selected.connect(self._show_statistics)
        self.findings.tensor_clicked.connect(self._select_non_finite)
        self.engine.host_changed.connect(self.close_checkpoint)  # The path may not exist on the other machine.

    def lay_out(
        self,
        empty_page: QWidget,
        steps: dict[Step, QPushButton],
        contents: QWidget,
        side: QWidget,
    ) -> None:
        """Put `steps` in the verdict bar, and `side` to the right of `contents`, which includes `tensors`.

        `empty_page` shows if nothing is open.
        """
        self.verdict_bar = StepBar(
            {
                "check": self.recheck_button,
                **steps,
                "last-healthy": self.last_healthy_button,
                "download": self.download_button,
            }
        )
        self._splitter.addWidget(contents)
        self._splitter.addWidget(side)
        self.set_tree_share(_TREE_SHARE)
        header = row((column(self.path, self.title, spacing=0), 1), (self.facts, 3), spacing=26)
        header.setContentsMargins(13, 0, 0, 0)
        self._pages.addWidget(empty_page)
        self._pages.addWidget(as_widget(column(self.verdict_bar, header, (self._splitter, 1))))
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

    def next_steps(self) -> Offer:
        """Return the remedies and next steps that the verdict bar should offer now."""
        raise NotImplementedError

    def headline(self) -> tuple[Verdict, str]:
        """Return the verdict that the panel should lead with now, and the line of detail below it."""
        return self.state.verdict, self.state.detail

    def saved_state(self) -> dict[str, Any]:
        return {"path": self.state.path_to_reopen or self._reopener.path}

    def restore_state(self, saved: dict[str, Any]) -> None:
        if (path := saved_text(saved, "path")) and not self.state.inspection:
            self._reopener.open(path)

    def offer_checkpoint(self, inspection: Inspection, table: TensorTable) -> bool:
        if inspection.kind != self.kind:
            return False
        self._reopener.abandon()
        self.state.open(inspection, table)
        self.show_checkpoint(inspection)
        return True

    def show_checkpoint(self, inspection: Inspection) -> None:
        """Show the checkpoint that `state` has just opened, and check it unless it is restored or not downloaded."""
        self.title.setText(inspection.name)
        self.path.setText(inspection.path)
        self.facts.show_facts(text.summary(inspection))
        self.browser.show_table(self.state.table)
        self.tensor_view.dismiss()
        self._pages.setCurrentIndex(1)
        self.errors_changed.emit(self.state.has_errors)
        if inspection.on_hub or self.state.is_restored:
            self._offer_check(inspection)
        else:
            self.check(checksums=self.state.last_check_verified_checksums)

    def close_action(self) -> Callable[[], None] | None:
        return self.close_checkpoint if self.state.inspection else None

    def close_checkpoint(self) -> None:
        self._reopener.abandon()
        self.state.close()
        self.check_progress.abandon()
        self.tensor_view.dismiss()
        self.browser.show_table(self.state.table)
        self._pages.setCurrentIndex(0)
        self.errors_changed.emit(False)

    def check(self, *, checksums: bool = False) -> None:
        """Start a check of the open checkpoint, in place of any that is still running."""
        job = self.engine.submit(self.state.begin_check(checksums=checksums), background=self.checks_in_background)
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
            if not self.state.is_restored:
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

    def reveal_search(self) -> QLineEdit:
        """Return the search box that Ctrl+F should focus, after bringing it into view."""
        return self.browser.search

    def select_tensor(self, name: str) -> None:
        if (table_row := self.state.table.row_named(name)) is not None:
            self.browser.select_row(table_row)

    def _open_last_healthy(self) -> None:
        self.context.open_requested.emit(self.state.last_healthy)

    def _on_reopened(self, inspection: Inspection, table: TensorTable) -> None:
        if inspection.kind == self.kind:
            self.state.restore(inspection, table)
            self.show_checkpoint(inspection)

    def _offer_check(self, inspection: Inspection) -> None:
        self.check_progress.show_idle("Not downloaded" if inspection.on_hub else "Not scanned", inspection.parts)
        size = format_size(sum(shard.size_bytes for shard in inspection.parts))
        self.recheck_button.setText(f"Download {size} and scan" if inspection.on_hub else "Check")
        self._show_findings()

    def _on_check_event(self, event: Event) -> None:
        self.state.add_event(event)
        if not isinstance(event, ValuesScanned | Ending):
            return
        self._show_findings()
        self.browser.show_scan()
        self.errors_changed.emit(self.state.has_errors)
        if self.state.non_finite and self.browser.selected_row is None and not self.browser.search.text():
            self._select_non_finite(self.state.non_finite[0])

    def _show_verdict(self) -> None:
        self.verdict_bar.show_verdict(*self.headline())
        self.verdict_bar.show_offer(self.next_steps())

    def _show_findings(self) -> None:
        state = self.state
        self._show_verdict()
        if state.findings:
            self.findings.show_findings(state.findings, non_finite=state.non_finite)
        else:
            self.findings.show_text("The check found nothing to report." if state.report else "Nothing found so far.")
        if not self.check_progress.job:
            self.check_progress.mark_broken(self.state.broken_shards())

    def _show_statistics(self, table_row: int) -> None:
        if self.state.inspection and self.state.is_local:
            self.tensor_view.show_tensor(self.state.inspection.path, self.state.table.tensors[table_row])

    def _select_non_finite(self, tensor: NonFinite) -> None:
        if (table_row := self.state.table.row_of(tensor)) is not None:
            self.browser.select_row(table_row)
