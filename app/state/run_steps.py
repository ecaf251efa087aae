"""What the Monitor panel leads with: one verdict on a run and its checkpoints, and what to do next."""

import re
from typing import NamedTuple

from weighbridge.engine.api import cards

from .checkpoint import Verdict
from .fit_settings import Settings
from .monitor import MonitorState
from .watched_folder import WatchedFolder


class CheckpointToOpen(NamedTuple):
    """`is_fallback` means that the run went wrong after this checkpoint, which is the last healthy one."""

    path: str
    is_fallback: bool


def verdict(state: MonitorState, watched: WatchedFolder | None) -> Verdict | None:
    """Return the run's verdict, or its checkpoints' if that is worse or no run is open. Return None with neither."""
    if watched and (not state.source or (watched.first_bad and state.verdict[0] != "error")):
        return watched.verdict
    return state.verdict if state.source else None


def checkpoint_to_open(state: MonitorState, watched: WatchedFolder | None) -> CheckpointToOpen | None:
    """Return the run's latest checkpoint that nothing is known against, if it has one."""
    run, healthy = state.run, watched.last_healthy if watched else None
    if watched and watched.first_bad:
        return CheckpointToOpen(healthy.path, is_fallback=True) if healthy else None
    if run and (run.has_diverged or run.last_checkpoint):
        return CheckpointToOpen(run.last_checkpoint, run.has_diverged) if run.last_checkpoint else None
    return CheckpointToOpen(healthy.path, is_fallback=False) if healthy else None


def run_folder_to_open(state: MonitorState, checkpoint: CheckpointToOpen) -> str | None:
    """Return the output folder of a Trainer run that has ended well. Opening that lets its checkpoints be compared."""
    run = state.run
    if not (run and run.output_folder) or run.status == "running" or checkpoint.is_fallback:
        return None
    is_trainers = re.fullmatch(rf"{re.escape(run.output_folder)}[/\\]checkpoint-[0-9]+", checkpoint.path)
    return run.output_folder if is_trainers else None


def settings_for_fit(state: MonitorState) -> Settings | None:
    """Return what is known of the run for the Fit form, with the change that would fit if one was found.

    A log or a snapshot tells only the GPU's memory. Return None if there is neither a run to plan nor a reason to.
    """
    if (run := state.run) and run.fit_settings:
        settings = run.fit_settings | {"tiled": run.is_tiled} | (run.changes_that_fit or {})
        return settings | {"budget_bytes": _in_whole_mib(settings.get("budget_bytes"))}
    if not (state.explanation and state.ran_out_of_memory):
        return None
    for device in state.explanation.devices:
        names = cards.matching_names(device.name) if device.name else ()
        if len(names) == 1:
            return {"device": "auto", "card": names[0], "budget_bytes": _in_whole_mib(device.total_bytes)}
        if device.total_bytes and not run:  # A recording's unlisted device may be a CPU.
            return {"device": "cuda", "card": None, "budget_bytes": _in_whole_mib(device.total_bytes)}
    return {}


def _in_whole_mib(size_bytes: int | None) -> int | None:
    """Round a budget down, so that the form shows `1371MiB` and not ten digits."""
    return (size_bytes >> 20 << 20 or size_bytes) if size_bytes else None
