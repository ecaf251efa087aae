"""Opens paths one after another, and shows the progress of each."""

from collections import deque
from collections.abc import Iterable

import platformdirs
from PySide6.QtCore import QTimer, Signal

from weighbridge.app.state.tensor_index import TensorTable
from weighbridge.app.window.engine_client import Engine, JobHandle
from weighbridge.app.window.widgets.basic import Card, column
from weighbridge.app.window.widgets.notice import Tell
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.engine.api.requests import Inspect, WriteSample
from weighbridge.engine.api.results.checkpoints import SamplePaths

_QUIET_MS = 400  # Most paths open sooner than this, and need no flash of a progress bar.
_MOST_PARTS_IN_VIEW = 4


class Opener(Card):
    opened = Signal(object, object)
    """The `Inspection`, and its `TensorTable`."""
    sample_written = Signal(SamplePaths)

    def __init__(self, engine: Engine, tell: Tell) -> None:
        super().__init__()
        self._engine, self._tell = engine, tell
        self._waiting: deque[str] = deque()
        self.progress = ProgressView(parts=True)
        self.progress.planned.connect(self._fit_parts)
        self.fill(column(self.progress))
        self._quiet = QTimer(self, singleShot=True, interval=_QUIET_MS)
        self._quiet.timeout.connect(self.show)
        self.hide()

    def open(self, paths: Iterable[str]) -> None:
        """These replace any that are still opening."""
        self._waiting = deque(paths)
        self._open_next()

    def open_sample(self) -> None:
        cache = "~/.cache/weighbridge" if self._engine.choice.host else platformdirs.user_cache_dir("weighbridge")
        self._waiting.clear()
        job = self._engine.submit(WriteSample(f"{cache}/sample", force=True))
        self._follow(job, "Making the sample")
        job.done.connect(self._open_written_sample)

    def _open_written_sample(self, paths: SamplePaths) -> None:
        self.sample_written.emit(paths)
        self.open((paths.model, paths.broken_adapter))

    def _open_next(self) -> None:
        if not self._waiting:
            return
        path, table = self._waiting.popleft(), TensorTable()
        job = self._engine.submit(Inspect(path))
        self._follow(job, f"Opening {path}")
        job.tensors_listed.connect(lambda event: table.extend(event.tensors))
        job.done.connect(lambda inspection: self.opened.emit(inspection, table))
        job.done.connect(self._open_next)
        job.failed.connect(self._open_next)

    def _follow(self, job: JobHandle, heading: str) -> None:
        self.progress.follow(job, heading)
        self._fit_parts()
        self._quiet.start()
        job.ended.connect(self._quiet.stop)
        job.ended.connect(self.hide)
        job.failed.connect(self._tell)

    def _fit_parts(self) -> None:
        bars = self.progress.part_bars
        bars.setFixedHeight(min(bars.count(), _MOST_PARTS_IN_VIEW) * max(bars.sizeHintForRow(0), 0))
