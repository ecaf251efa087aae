"""The Monitor panel: what is my run doing, and why did it die?"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from PySide6.QtWidgets import QWidget

from weighbridge.app.present.blocks import Section
from weighbridge.app.present.text import escape_html
from weighbridge.app.present.window_wording import for_window
from weighbridge.app.state.monitor import PASTED_NAME, MonitorState
from weighbridge.app.window.charts.chart_export import Exportable, charts_in
from weighbridge.app.window.engine_client import JobHandle
from weighbridge.app.window.panels.common.panel import Panel, PanelContext
from weighbridge.app.window.widgets.containers import Card, Pages
from weighbridge.app.window.widgets.findings_view import FindingsView
from weighbridge.app.window.widgets.labels import label
from weighbridge.app.window.widgets.layouts import as_widget, column, row
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.engine.api.events import Done, Ending, Event
from weighbridge.engine.api.requests import Explain, Fit, Writer

from .device_charts import DeviceCharts
from .header import MonitorBar
from .poller import Poller
from .record_view import RecordView
from .snapshot_view import SnapshotView
from .start_view import StartView
from .step_charts import StepCharts
from .watch_card import WatchCard


class MonitorPanel(Panel):
    """The panel that explains a recording, a snapshot or a log. It follows a running recording even while hidden."""

    name = "Monitor"

    def __init__(self, context: PanelContext) -> None:
        super().__init__(context)
        self.state = MonitorState()
        self.verdict_bar = MonitorBar(context, on_read=self.start, on_close=self._close)
        self.start_view, self.record = StartView(context), RecordView(self.engine)
        self.devices = DeviceCharts(self.engine)
        self.findings, self.progress = FindingsView(), ProgressView()
        self.watch = WatchCard(context, self._writer_of)
        self._poller = Poller(self, self.engine, lambda: self.state.next_reading(), is_brief=True)
        self._plan_job: JobHandle | None = None
        self._shown_text: object = None
        self._offered_folder: str | None = None
        self._lay_out()
        self._poller.received.connect(self._on_event)
        self.start_view.text_submitted.connect(self.explain_text)
        self.verdict_bar.chooser.activated.connect(self._choose)
        self.record.appeared.connect(self._follow)
        self.watch.changed.connect(self._show_verdict)
        context.monitor_requested.connect(self._await)
        self.engine.host_changed.connect(self._close)  # The paths may not exist on the other machine.
        self.engine.host_changed.connect(self.watch.stop)

    def _lay_out(self) -> None:
        self._sides, self._charts = Pages(), Pages()
        self._results = as_widget(column(label("Findings", "heading"), (self.findings, 1), self.progress, spacing=4))
        for page in (self.record, self._results, self.start_view):
            self._sides.show_page(page)
        self._charts.addWidget(self.devices)
        side = column((Card(column(self._sides)), 1), self.watch)
        self.setLayout(column(self.verdict_bar, (row((side, 3), (Card(column(self._charts)), 5)), 1)))
        self._show_verdict()

    @cached_property
    def steps(self) -> StepCharts:
        """The charts of a recording. They are made when first needed, because charts are slow to make."""
        self._charts.addWidget(charts := StepCharts())
        return charts

    @cached_property
    def snapshot(self) -> SnapshotView:
        return SnapshotView()

    def start(self) -> None:
        self.watch.resume()
        if self.state.source:
            self._open(self.state.source, self.state.expected)
        else:
            self.start_view.explain_button.click()

    def request(self) -> Explain:
        if not self.state.source:
            raise ValueError("Open a recording, a snapshot or a log first.")
        return self.state.source

    def sections(self) -> list[Section]:
        return (self.watch.state.sections() if self.watch.state else []) + self.state.sections()

    def report_charts(self) -> list[Exportable]:
        """Return the charts of what is open. The hidden pages still have those of what was open earlier."""
        page = self._charts.currentWidget()
        return charts_in(page) if page and page is not self.devices else []

    def close_action(self) -> Callable[[], None] | None:
        return self._close if self.state.source or self.record.awaited else None

    def saved_state(self) -> dict[str, Any]:
        return {"open": self.state.saved_state(), "watch": self.watch.saved_state(), "wait": self.record.saved_state()}

    def restore_state(self, saved: dict[str, Any]) -> None:
        self.state = MonitorState.restored(saved.get("open"))
        self.watch.restore_state(saved.get("watch"))
        self.record.restore_state(None if self.state.source else saved.get("wait"))
        self._read()

    def offer_run(self, path: str) -> bool:
        self._open(Explain(path))
        return True

    def explain_text(self, text: str) -> None:
        self._open(Explain(PASTED_NAME, text=text))

    def _await(self, plan: Fit) -> None:
        self._close()
        self.record.expect(plan)
        self._show()
        self.context.panel_requested.emit(self.name)

    def _follow(self, path: str, plan: Fit | None) -> None:
        """Open the awaited run's recording. It has no plan if the wait was restored, and so it starts paused."""
        self.context.recent_lists.add_recent(path)
        self._open(Explain(path), plan)
        self.state.is_paused = plan is None

    def _close(self) -> None:
        self._open(None)

    def _open(self, source: Explain | None, expected: Fit | None = None) -> None:
        """Show this in place of whatever is open, or close that."""
        self.record.stop()
        if self._plan_job:
            self._plan_job.abandon()
        is_read_again = source is not None and source is self.state.source
        if not is_read_again:
            self._offered_folder = None
            if not self.watch.is_users_choice:
                self.watch.stop()
        self.state, self._plan_job = MonitorState(source, expected), None
        self._read()

    def _choose(self, number: int) -> None:
        if run := self.state.run:
            self.state.choose_rank(run.ranks[number])
            self._read()
        else:
            self._show_charts()

    def _read(self) -> None:
        self._poller.stop()
        self.progress.abandon()
        if self.state.source and not self.state.is_unread:
            self._track(self.engine.submit(self.state.next_reading()), "Reading")
            self.steps.prepare()
        self._show()

    def _track(self, job: JobHandle, heading: str) -> None:
        self.progress.track(job, heading)
        job.received.connect(self._on_event)

    def _on_event(self, event: Event) -> None:
        self.state.add_event(event)
        if isinstance(event, Done):
            self._continue()
        if isinstance(event, Ending):
            self._show()

    def _continue(self) -> None:
        """Start what the latest reading calls for: following, watching the checkpoints, the plan, the search."""
        state = self.state
        if state.is_followed:
            self._poller.start()
        else:
            self._poller.stop()
        if state.run and not state.is_paused and state.run.output_folder not in (None, self._offered_folder):
            self._offered_folder = state.run.output_folder
            if self._offered_folder and not self.watch.is_users_choice:
                self.watch.watch(self._offered_folder, is_users_choice=False)
        if not self._plan_job and (fit := state.take_plan()):
            self._plan_job = self.engine.submit(fit, background=True)
            self._plan_job.received.connect(self._on_plan_event)
        if search := state.take_search():
            self._track(self.engine.submit(search, background=True), "Looking for settings that would fit")

    def _on_plan_event(self, event: Event) -> None:
        if isinstance(event, Ending):
            self._plan_job = None
            self.state.end_plan(event)
            self._show()
            if not self.progress.job:
                self._continue()  # The run's largest batch may have grown meanwhile.

    def _writer_of(self, folder: str) -> Writer:
        return self.state.writer if self.state.run and self.state.run.output_folder == folder else "unknown"

    def _show(self) -> None:
        state = self.state
        self._show_verdict()
        self.progress.setVisible(bool(self.progress.job))
        self._sides.show_page(
            self._results if state.source else self.record if self.record.awaited else self.start_view
        )
        if (text := (state.findings, state.remarks)) != self._shown_text:  # Showing it again would clear a selection.
            self._shown_text = text
            self.findings.show_findings(
                state.findings, footer=[escape_html(for_window(each)) for each in state.remarks]
            )
        self._show_charts()

    def _show_charts(self) -> None:
        page: QWidget = self.devices
        if self.state.run:
            page = self.steps
            self.steps.show_state(self.state)
        elif devices := self.state.snapshot_devices:
            page = self.snapshot
            self.snapshot.show_device(devices[self.verdict_bar.chooser.currentIndex()])
        self._charts.show_page(page)

    def _show_verdict(self) -> None:
        self.verdict_bar.show_state(self.state, self.watch.state, self.record.awaited)
        self.errors_changed.emit(self.state.has_errors or bool(self.watch.state and self.watch.state.first_bad))
