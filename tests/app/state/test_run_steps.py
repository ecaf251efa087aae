"""Which checkpoint the Monitor panel offers, and how it tells the user to record a planned run."""

import os
import subprocess

import pytest

from weighbridge.app.state import run_steps
from weighbridge.app.state.awaited_run import AwaitedRun
from weighbridge.app.state.monitor import MonitorState
from weighbridge.app.state.watched_folder import WatchedFolder
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Done
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import Explain, Fit
from weighbridge.engine.api.results.monitoring import Explanation, RecordedRun
from weighbridge.engine.api.results.training_config import TrainingConfig
from weighbridge.engine.api.results.watching import CheckedCheckpoint, FolderNews

NAN = Finding("error", Code.NAN_VALUES, None, "It holds NaN.", "Go back.")


def state_of(**run):
    state = MonitorState(Explain("run"))
    state.add_event(Done(Explanation("run", "recording", "Fine.", (), run=RecordedRun("finished", 0, (0,), 0, **run))))
    return state


def folder_of(*is_bad):
    folder = WatchedFolder("out")
    for step, bad in enumerate(is_bad, 1):
        folder.add(FolderNews(True, CheckedCheckpoint(f"c{step}", f"out/c{step}", step, str(step), (NAN,) * bad)))
    return folder


def test_a_bad_checkpoint_overrules_a_run_that_looks_well():
    state, folder = state_of(last_checkpoint="out/c4"), folder_of(False, False, True, False)
    assert run_steps.checkpoint_to_open(state, None) == ("out/c4", False)
    assert run_steps.checkpoint_to_open(state, folder) == ("out/c2", True)
    assert run_steps.verdict(state, folder)[0] == "error"


def test_no_checkpoint_is_offered_if_none_is_from_before_the_fault():
    assert run_steps.checkpoint_to_open(state_of(last_checkpoint="out/c1"), folder_of(True)) is None
    assert run_steps.checkpoint_to_open(state_of(has_diverged=True), folder_of(False)) is None


@pytest.mark.parametrize(
    ("checkpoint", "folder"),
    [(("out/checkpoint-8", False), "out"), (("out/checkpoint-8", True), None), (("out/epoch_3.pt", False), None)],
)
def test_a_trainer_run_that_ended_well_is_opened_whole(checkpoint, folder):
    state = state_of(output_folder="out")
    assert run_steps.run_folder_to_open(state, run_steps.CheckpointToOpen(*checkpoint)) == folder


@pytest.mark.skipif(os.name == "nt", reason="It needs a POSIX shell.")
def test_a_shell_expands_the_home_folder_of_the_record_command_and_nothing_else():
    config = TrainingConfig("/a b/$(echo x).yaml", "TRL", {"trainer": "dpo"}, (), ())
    run = AwaitedRun.of(Fit(path="org/it's $(echo x)", tokens=8), is_remote=True)
    script = f"printf '%s\\n' {run.record_command(run.training_command(config))}"
    words = subprocess.check_output(["/bin/sh", "-c", script], env={"HOME": "/home/me"}, text=True).splitlines()
    assert words[3:] == [run.folder.replace("~", "/home/me"), "--", "trl", "dpo", "--config", config.file]
