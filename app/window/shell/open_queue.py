"""The queue of paths that are being opened, with a progress bar for the current one."""

from collections import deque
from collections.abc import Iterable

import platformdirs
from PySide6.QtCore import QTimer, Signal

from weighbridge.app.state.tensor_index import TensorTable
from weighbridge.app.window.engine_client import EngineClient, JobHandle
from weighbridge.app.window.widgets.containers import Card
from weighbridge.app.window.widgets.layouts import column
from weighbridge.app.window.widgets.notice import Notify
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.engine.api.requests import Inspect, RecognisePath, WriteSample
from weighbridge.engine.api.results.checkpoints import SamplePaths
from weighbridge.engine.api.results.watching import PathContents

_SHOW_AFTER_MS = 400  # Most checkpoints open sooner than this, and a progress bar would only flash.
_MAX_VISIBLE_SHARDS = 4


class OpenQueue(Card):
    """A card that reads checkpoints' headers one after another. It is visible only while that takes a while."""

    opened = Signal(object, object)
    """Carries the checkpoint's `Inspection` and its `TensorTable`."""
    run_found = Signal(str)
    """Carries the path of a recording, a snapshot or a log, which is for a panel to read."""
    config_found = Signal(str)
    dataset_found = Signal(str)
    """Comes after all the other paths have been opened, since which panel uses a dataset depends on them."""
    sample_written = Signal(object)

    def __init__(self, engine: EngineClient, notify: Notify) -> None:
        super().__init__()
        self._engine, self._notify = engine, notify
        self._waiting: deque[str] = deque()
        self._dataset: str | None = None
        self.progress = ProgressView(per_shard=True)
        self.set_content(column(self.progress))
        self._show_timer = QTimer(self, singleShot=True, interval=_SHOW_AFTER_MS)
        self._show_timer.timeout.connect(self.show)
        self.hide()

    def open(self, paths: Iterable[str]) -> None:
        """Open these paths in order, in place of any that are still waiting or opening."""
        self._waiting, self._dataset = deque(paths), None
        self._open_next()

    def open_sample(self) -> None:
        """Write the sample to the engine's cache folder, and then open its model, broken adapter and dead run."""
        cache = "~/.cache/weighbridge" if self._engine.choice.host else platformdirs.user_cache_dir("weighbridge")
        self._waiting.clear()
        job = self._engine.submit(WriteSample(f"{cache}/sample", force=True))
        self._track(job, "Writing the sample")
        job.done.connect(self._open_written_sample)

    def _open_written_sample(self, paths: SamplePaths) -> None:
        self.sample_written.emit(paths)
        self.open((paths.model, paths.broken_adapter, paths.recording))

    def _open_next(self) -> None:
        if not self._waiting:
            if dataset := self._dataset:
                self._dataset = None
                self.dataset_found.emit(dataset)
            return
        path = self._waiting.popleft()
        job = self._engine.submit(RecognisePath(path))
        self._track(job, f"Opening {path}")
        job.done.connect(lambda contents: self._route(path, contents))
        job.failed.connect(self._open_next)

    def _route(self, path: str, contents: PathContents) -> None:
        if contents.is_for_explain:
            self.run_found.emit(contents.path)
        if contents.is_dataset:
            self._dataset = contents.path
        elif contents.is_training_config:
            self.config_found.emit(contents.path)
        elif contents.is_for_inspect:
            self._inspect(path)
            return
        self._open_next()

    def _inspect(self, path: str) -> None:
        job, table = self._engine.submit(Inspect(path)), TensorTable()
        self._track(job, f"Opening {path}")
        job.tensors_listed.connect(lambda event: table.extend(event.tensors))
        job.done.connect(lambda inspection: self.opened.emit(inspection, table))
        job.done.connect(self._open_next)
        job.failed.connect(self._open_next)

    def _track(self, job: JobHandle, heading: str) -> None:
        self.progress.track(job, heading)
        self._resize_shard_list()
        self._show_timer.start()
        job.shards_planned.connect(self._resize_shard_list)
        job.ended.connect(self._show_timer.stop)
        job.ended.connect(self.hide)
        job.failed.connect(self._notify)

    def _resize_shard_list(self) -> None:
        bars = self.progress.shard_bars
        bars.setFixedHeight(min(bars.count(), _MAX_VISIBLE_SHARDS) * max(bars.sizeHintForRow(0), 0))
