"""A job's progress bar, with its rate, the time left and a Cancel button."""

from collections.abc import Iterable

from PySide6.QtWidgets import QProgressBar, QWidget

from weighbridge.app.state.progress import JobProgress
from weighbridge.app.window.engine_client import JobHandle
from weighbridge.engine.api.events import Event
from weighbridge.engine.api.results.checkpoints import ShardInfo

from .buttons import button
from .labels import ElidedLabel
from .layouts import column, row
from .shard_bars import ShardBars

_BAR_STEPS = 1000


class ProgressView(QWidget):
    """The progress of one job at a time. `job` is that job while it runs. With `per_shard`, each shard has a bar too.

    Given a `start_button`, the view is visible only while a job runs, and that button is disabled meanwhile.
    """

    def __init__(self, *, per_shard: bool = False, start_button: QWidget | None = None) -> None:
        super().__init__()
        self.job: JobHandle | None = None
        self.state = JobProgress()
        self.heading, self.detail = ElidedLabel("heading"), ElidedLabel("muted")
        self.bar = QProgressBar(textVisible=False, maximum=_BAR_STEPS)
        self.cancel_button = button("Cancel", self._cancel, "small")
        self.shard_bars = ShardBars()
        top = column(row((self.heading, 1), self.cancel_button), self.detail, spacing=1)
        self.setLayout(column(top, self.bar, (self.shard_bars, 1), spacing=5))
        self.shard_bars.setVisible(per_shard)
        self._start_button = start_button
        self._set_running(False)

    def track(self, job: JobHandle, heading: str) -> None:
        """Show this job's progress. Abandon the previous job if it is still running."""
        self.abandon()
        self.job, self.state = job, JobProgress(heading)
        self.cancel_button.setEnabled(True)
        self._set_running(True)
        self._refresh()
        job.ended.connect(self._on_ended)
        job.received.connect(self._on_event)

    def show_idle(self, heading: str, shards: tuple[ShardInfo, ...] = ()) -> None:
        """Abandon any running job, and list these shards with empty bars."""
        self.abandon()
        self.state = JobProgress(heading, shards)
        self._refresh()

    def mark_broken(self, shards: Iterable[ShardInfo]) -> None:
        self.state.mark_broken(shards)
        self._refresh()

    def abandon(self) -> None:
        """Cancel the running job, if there is one, and ignore its remaining events."""
        if self.job:
            self.job.abandon()
            self._on_ended()

    def _cancel(self) -> None:
        if self.job:
            self.job.cancel()
            self.cancel_button.setEnabled(False)

    def _on_event(self, event: Event) -> None:
        self.state.add_event(event)
        self._refresh()

    def _on_ended(self) -> None:
        self.job = None
        self._set_running(False)
        self._refresh()

    def _set_running(self, running: bool) -> None:
        self.cancel_button.setVisible(running)
        if self._start_button:
            self._start_button.setEnabled(not running)
            self.setVisible(running)

    def _refresh(self) -> None:
        self.shard_bars.show_progress(self.state)
        self.heading.setText(self.state.heading)
        self.detail.setText(self.state.detail)
        is_indeterminate = self.job is not None and self.state.fraction is None
        self.bar.setUpdatesEnabled(False)  # A new value would otherwise repaint at once, with all else that is due.
        self.bar.setRange(0, 0 if is_indeterminate else _BAR_STEPS)
        self.bar.setValue(round(min(self.state.fraction or 0, 1) * _BAR_STEPS))
        self.bar.setUpdatesEnabled(True)
