import math
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.files import cut
from support.jobs import result_of, returned
from support.written_runs import write_checkpoint
from weighbridge.engine.api.requests import WatchFolder
from weighbridge.engine.checkpoints.watching import FolderWatch
from weighbridge.engine.jobs.watch import find_errors

HOUR = 3600


class Watcher:
    """A watch on a clock that the test moves. `during_check` is called as each check begins."""

    def __init__(self, folder):
        self.now, self.known, self.during_check = time.time(), set(), lambda path: None
        self._watch = FolderWatch(folder, self._find_errors, lambda: self.now)

    def _find_errors(self, path):
        self.during_check(path)
        return find_errors(path)

    def after(self, seconds, writer="running"):
        """Look now and again after a time. Return the name and the error codes of what was reported, if anything."""
        for pause in (0, seconds):
            self.now += pause
            if checked := returned(self._watch.look(self.known, writer)).checked:
                self.known.add(checked.fingerprint)
                return checked.name, [error.code for error in checked.errors]
        return None


@pytest.fixture
def watcher(tmp_path):
    return Watcher(tmp_path)


def cut_short(folder, step):
    cut(weights := write_checkpoint(folder, step, is_finished=False) / "model.safetensors", 1000)
    return weights


def test_finished_checkpoints_are_reported_once_each_in_the_order_of_their_steps(watcher, tmp_path):
    write_checkpoint(tmp_path, 100, math.nan)
    write_checkpoint(tmp_path, 20)
    assert watcher.after(0) is None
    assert [watcher.after(5) for _ in range(3)] == [("checkpoint-20", []), ("checkpoint-100", ["nan-values"]), None]


def test_no_stage_of_a_slow_save_is_reported(watcher, tmp_path):
    (tmp_path / "checkpoint-5").mkdir()
    assert watcher.after(HOUR) is None
    (tmp_path / "checkpoint-5/config.json").write_text("{}")
    assert watcher.after(HOUR) is None
    cut_short(tmp_path, 5)
    assert watcher.after(HOUR) is None
    (tmp_path / "checkpoint-5/trainer_state.json").write_text('{"global_st')
    assert watcher.after(HOUR) is None
    write_checkpoint(tmp_path, 5)
    assert watcher.after(5) == ("checkpoint-5", [])


def test_weights_that_a_network_disk_shows_after_the_last_file_are_not_reported_as_damaged(watcher, tmp_path):
    cut(write_checkpoint(tmp_path, 5) / "model.safetensors", 1000)
    assert watcher.after(30) is None
    write_checkpoint(tmp_path, 5)
    assert watcher.after(5) == ("checkpoint-5", [])


@pytest.mark.parametrize(("writer", "seconds"), [("ended", 15), ("unknown", HOUR)])
def test_a_checkpoint_that_a_dead_run_cut_short_is_reported(watcher, tmp_path, writer, seconds):
    cut_short(tmp_path, 5)
    assert watcher.after(120, "unknown") is None
    assert watcher.after(seconds, writer) == ("checkpoint-5", ["file-truncated"])


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells which files are open.")
def test_a_file_that_is_open_for_writing_is_not_reported_however_long_it_stalls(watcher, tmp_path):
    with (weights := cut_short(tmp_path, 5)).open("ab"):
        assert watcher.after(HOUR, "ended") is None
    with weights.open("rb"):
        assert watcher.after(15, "ended") == ("checkpoint-5", ["file-truncated"])


def test_a_bare_loops_checkpoint_with_nan_is_reported_without_trainers_last_file(watcher, tmp_path):
    write_checkpoint(tmp_path, 5, math.nan, is_finished=False)
    assert watcher.after(5) is None
    assert watcher.after(90) == ("checkpoint-5", ["nan-values"])


@pytest.mark.parametrize("delete", [shutil.rmtree, lambda path: (path / "model.safetensors").unlink()])
def test_a_checkpoint_that_is_rotated_away_in_mid_check_is_not_reported(watcher, tmp_path, delete):
    write_checkpoint(tmp_path, 5)
    watcher.during_check = delete
    assert watcher.after(HOUR) is None


def test_an_earlier_checkpoint_that_a_resumed_run_is_writing_again_is_not_reported(watcher, tmp_path):
    write_checkpoint(tmp_path, 10)
    assert watcher.after(5) == ("checkpoint-10", [])
    cut_short(tmp_path, 5)
    assert watcher.after(HOUR) is None


def test_a_run_that_is_started_again_is_not_taken_for_the_dead_one(watcher, tmp_path):
    assert watcher.after(5, "ended") is None
    cut_short(tmp_path, 5)
    assert watcher.after(120, "ended") is None


def test_weights_in_a_subfolder_are_checked(watcher, tmp_path):
    (tmp_path / "checkpoint-5").mkdir()
    write_checkpoint(tmp_path, 1, math.nan).rename(tmp_path / "checkpoint-5/policy")
    assert watcher.after(90) == ("checkpoint-5", ["nan-values"])


@pytest.mark.slow
@pytest.mark.parametrize("is_lora", [False, True])
def test_a_real_trainer_that_rotates_its_checkpoints_raises_no_alarm(watcher, tmp_path, is_lora):
    from transformers import Trainer, TrainingArguments

    from support.models import as_peft, tiny_lm

    model, tokens = as_peft(tiny_lm()) if is_lora else tiny_lm(), list(range(1, 9))
    arguments = TrainingArguments(tmp_path, max_steps=30, save_steps=1, save_total_limit=2, use_cpu=True, report_to=[])
    trainer = Trainer(model, arguments, train_dataset=[{"input_ids": tokens, "labels": tokens}] * 8)
    reports = []
    with ThreadPoolExecutor() as pool:
        training = pool.submit(trainer.train)
        while not training.done():
            reports.append(watcher.after(5))
        training.result()
    reports = dict(filter(None, [*reports, watcher.after(5), watcher.after(5)]))
    assert "checkpoint-30" in reports and not any(reports.values())


def test_a_folder_that_the_run_has_not_created_yet_is_not_a_failure(tmp_path):
    assert not result_of(WatchFolder(str(tmp_path / "later"))).exists
