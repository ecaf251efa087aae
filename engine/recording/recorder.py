"""One process's recording: when its stream begins, what it says of failures and of growing memory, and how it ends."""

import itertools
import multiprocessing
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from . import failures, process_memory
from .clipping import ClippingObserver
from .exits import exit_status
from .format import End, Record
from .interception import Call
from .models import live_models
from .stream import Stream
from .timeline import Timeline
from .training import TrainingObserver

LOADING_BYTES = 512 << 20
"""A process that grows by this much is loading something, and is no launcher."""
MIN_SAMPLE_GROWTH_BYTES = 16 << 20
MAX_EARLY_RECORDS = 64


class Recorder:
    """The stream is created at the first sign of a model, so that launchers and data workers leave none."""

    def __init__(
        self, folder: str, is_reserved: bool, optimizers: Iterable[torch.optim.Optimizer], on_open: Callable[[], None]
    ) -> None:
        self.folder, self.is_reserved = folder, is_reserved
        self.is_forked = False
        self._optimizers, self._on_open = optimizers, on_open
        self._stream: Stream | None = None
        self._early: list[Record] = []
        self._initial_bytes = self._sampled_bytes = process_memory.resident_bytes()
        self.timeline = Timeline(self._write)
        self.clipping = ClippingObserver(self.timeline)
        self.training = TrainingObserver(self.timeline, optimizers)

    def loading(self, _call: Call) -> Iterator[None]:
        """Observe a function that builds, loads or moves a model."""
        self._open_if_trainer()
        yield

    def module_call(self, call: Call) -> Iterator[None]:
        if self._stream is None and next(call.args[0].parameters(), None) is not None:
            self._open_if_trainer()
        return self.training.module_call(call)

    def backward(self, call: Call) -> Iterator[None]:
        self._open()
        return self.training.backward(call)

    def saving(self, call: Call, path_of: Callable[[Call], Any]) -> Iterator[None]:
        """Observe a function that saves. The path is written only once it has returned, and the checkpoint is whole."""
        if self._stream is None:
            return
        self.timeline.enter("saving", None)
        self.training.check_all_weights()
        yield
        self.timeline.extend_interlude()
        self.timeline.measure()
        path = path_of(call)
        self.timeline.end_interlude(str(Path(path).absolute()) if isinstance(path, str | Path) else None)

    def poll(self) -> None:
        """Take a reading between the phases' own, and write the steps that have reached the host."""
        resident = process_memory.resident_bytes()
        self.timeline.meter.poll(resident)
        self.timeline.queue.write_arrived()
        if resident - self._sampled_bytes >= max(MIN_SAMPLE_GROWTH_BYTES, self._sampled_bytes // 50):
            self._sampled_bytes, limit = resident, process_memory.limit_bytes()
            if resident - self._initial_bytes >= LOADING_BYTES:
                self._open_if_trainer()
            self._write({"type": "sample", "time": time.time(), "process_bytes": resident, "limit_bytes": limit})

    def note_error(self, error: BaseException) -> None:
        """Record an error at once if memory ran out, since the script may catch it and carry on."""
        cause = failures.out_of_memory_cause(error)
        if cause is not None and not hasattr(cause, "_is_recorded"):
            vars(cause)["_is_recorded"] = True
            self._open_if_trainer()
            self._write_failure(cause, failures.out_of_memory_message(cause))
            self.training.abandon_step()

    def finish(self, error: BaseException | None) -> None:
        """End the stream of a process that is exiting, because of `error` if there is one."""
        if isinstance(error, SystemExit):  # A script, or torch.multiprocessing, may exit while it handles an exception.
            error = (error.__context__ or error) if exit_status(error) else None
        if isinstance(error, Exception):
            if failures.out_of_memory_cause(error):
                self.note_error(error)
            else:
                self._write_failure(error, None)
        self._flush()
        if not failures.out_of_memory_cause(error):
            self._check_last_values(error)
        self.timeline.measure()
        self.timeline.end_interlude()
        self.close(_end_record(error))

    def close(self, end: End | None) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            stream.close(end)

    def _flush(self) -> None:
        with suppress(RuntimeError):  # After a CUDA error, every operation on the device raises it again.
            self.timeline.finish_step()
        self.timeline.queue.write_all()

    def _check_last_values(self, error: BaseException | None) -> None:
        """Look for a NaN or Inf that no finished step has shown."""
        with suppress(RuntimeError):  # As in `_flush`.
            if isinstance(error, Exception | SystemExit):
                self.training.check_unfinished_step(failures.not_finite_loss(error))
            self.training.check_all_weights()
        self.timeline.queue.write_all()

    def _write_failure(self, error: BaseException, out_of_memory_message: str | None) -> None:
        if self._stream is None:
            return
        timeline, held = self.timeline, failures.Held()
        self._flush()
        if out_of_memory_message is not None:
            with suppress(MemoryError):
                held = self._find_holders(out_of_memory_message)
        self._write(
            {
                "type": "failure",
                "time": time.time(),
                "step": timeline.step_number,
                "phase": timeline.phase,
                "batch": timeline.batch,
                "exception": type(error).__name__,
                "is_out_of_memory": out_of_memory_message is not None,
                "message": out_of_memory_message,
                "location": failures.user_location(error),
                "held": held,
            }
        )

    def _find_holders(self, message: str) -> failures.Held:
        """Return what holds the memory. First describe the device, and a model that never reached its first pass."""
        timeline = self.timeline
        kind = "mps" if message.startswith("MPS") else "cuda" if message.startswith(("CUDA", "HIP")) else "cpu"
        timeline.use_device(torch.device(kind), again=True)
        if timeline.phase == "setup":
            for model in itertools.islice(live_models(), 1):
                timeline.settings.note_model(model, timeline.meter.device, self._optimizers)
        return failures.held_bytes(timeline.meter.device, timeline.measure().used_bytes, self._optimizers)

    def _open_if_trainer(self) -> None:
        """Open the stream, unless this is a child process that has not joined a process group, or a data worker."""
        if self._stream is None and torch.utils.data.get_worker_info() is None:
            process = multiprocessing.current_process()
            is_child = self.is_forked or multiprocessing.parent_process() or getattr(process, "_inheriting", False)
            if not is_child or (torch.distributed.is_available() and torch.distributed.is_initialized()):
                self._open()

    def _open(self) -> None:
        if self._stream is None:
            self._stream = Stream(Path(self.folder), is_reserved=self.is_reserved)
            self._on_open()
            if self.timeline.phase == "setup":
                used = self.timeline.measure().used_bytes
                self._write({"type": "phase", "step": 0, "phase": "setup", "batch": None, "used_bytes": used})
            for record in self._early:
                self._write(record)
            self._early.clear()

    def _write(self, record: Record) -> None:
        if self._stream is not None:
            self._stream.write(record)
        elif len(self._early) < MAX_EARLY_RECORDS:
            self._early.append(record)


def _end_record(error: BaseException | None) -> End:
    record: End = {"type": "end", "time": time.time(), "reason": "finished"}
    if isinstance(error, SystemExit):
        record["reason"], record["exit_status"] = "failed", exit_status(error)
    elif error is not None:
        record["reason"] = "failed" if isinstance(error, Exception) else "interrupted"
    return record
