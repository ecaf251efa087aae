"""The jobs that watch a training run from outside: its output folder, and the machine's RAM."""

from functools import lru_cache
from pathlib import Path

from weighbridge.engine.api.codes import Trait
from weighbridge.engine.api.errors import CannotOpen, WeighbridgeError, reporting_read_errors
from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.api.findings import Finding, errors_in
from weighbridge.engine.api.paths import local_path
from weighbridge.engine.api.requests import Check, WatchFolder, WatchRam
from weighbridge.engine.api.results.watching import FolderNews, RamUse
from weighbridge.engine.checkpoints.watching import FolderWatch
from weighbridge.engine.runtime.progress import in_thread, with_single_status

from .check import check
from .workspace import Workspace


def watch_folder(request: WatchFolder, _: Workspace) -> Job[FolderNews]:
    folder = local_path(request.folder)
    with reporting_read_errors(folder):
        return (yield from _watch_of(folder).look(set(request.known), request.writer))


def watch_ram(request: WatchRam, _: Workspace) -> Job[RamUse]:
    from weighbridge.engine.memory.processes import ram_use  # It needs psutil, which watching a folder does not.

    return (yield from in_thread(ram_use, lambda: None))


@lru_cache(maxsize=1)
def _watch_of(folder: Path) -> FolderWatch:
    """Return the folder's watch, which outlives the job. A fresh worker only has to wait for the files again."""
    return FolderWatch(folder, find_errors)


def find_errors(path: Path) -> Job[tuple[Finding, ...]]:
    """Check one checkpoint. The comparison with the config is left out, since it takes seconds and imports torch."""
    job = check(Check(str(path), against_config=False), Workspace())
    try:
        report = yield from with_single_status(job, Status(f"Checking {path.name}…"))
    except CannotOpen as error:
        if not (inner := _weights_folders(path)):
            return (error.finding,)
        return (yield from find_errors(inner[0]))
    except WeighbridgeError as error:
        return (error.finding,)
    except FileNotFoundError:  # The trainer is deleting it, which the watch will notice.
        return ()
    return tuple(each for each in errors_in(report.findings) if not each.has(Trait.NORMAL_EARLY_IN_A_RUN))


def _weights_folders(checkpoint: Path) -> list[Path]:
    """Return the subfolders that hold the weights, where FSDP, DeepSpeed and a named adapter put them."""
    patterns = ("*model*/.metadata", "*/*model_states.pt", "*/*model*.safetensors", "*/*model*.bin")
    return [file.parent for pattern in patterns for file in sorted(checkpoint.glob(pattern))]
