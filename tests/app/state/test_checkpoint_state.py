"""An open model or adapter, fed with the events of real jobs, with no window."""

import shutil
from dataclasses import replace

import pytest

from support.files import cut, shard
from support.panel_states import check, open_in
from weighbridge.app.present import text
from weighbridge.app.state.adapter import AdapterState
from weighbridge.app.state.checkpoint import CheckpointState
from weighbridge.engine.api.errors import InternalError
from weighbridge.engine.api.events import Cancelled, Failed, ValuesScanned
from weighbridge.engine.api.requests import Inspect


def test_a_check_marks_the_tensors_that_hold_nan_or_inf(sample):
    state = open_in(CheckpointState(), sample / "adapter-broken")
    assert not state.has_errors
    check(state)
    marked = {state.table.tensors[row].name for row in state.table.non_finite}
    assert "base_model.model.model.layers.5.mlp.down_proj.lora_B.weight" in marked and len(marked) == 3
    assert (state.has_errors, state.verdict[0]) == (True, "error")


def test_a_model_with_no_readable_shard_is_not_said_to_have_no_parameters(model):
    for file in model.glob("*.safetensors"):
        cut(file, 100)
    facts = dict(text.summary(open_in(CheckpointState(), model).inspection))
    assert "Layers" in facts and not {"Parameters", "Tensors"} & facts.keys()


def test_a_truncated_shard_is_broken_and_makes_the_model_unreadable(model):
    cut(model / shard(2), 100)
    state = check(open_in(CheckpointState(), model))
    assert ([each.file for each in state.broken_shards()], state.is_readable) == ([shard(2)], False)


def test_a_cancelled_check_says_how_far_it_got(sample):
    state = check(open_in(CheckpointState(), sample / "model"))
    report = state.report
    for events, expected in (([], "values are unchecked"), ([ValuesScanned(report)], "config did not finish")):
        state.begin_check()
        for event in (*events, Cancelled()):
            state.add_event(event)
        assert state.report is None and state.verdict[0] == "warning" and expected in state.verdict[1]


def test_checksums_are_verified_again_only_for_the_same_checkpoint(sample):
    state = open_in(CheckpointState(), sample / "model")
    state.begin_check(checksums=True)
    assert open_in(state, sample / "model").last_check_verified_checksums
    assert not open_in(state, sample / "adapter-sound").last_check_verified_checksums


def test_a_model_on_the_hub_is_local_only_after_a_check(sample):
    state = open_in(CheckpointState(), sample / "model", on_hub=True)
    assert (state.is_local, state.last_request()) == (False, Inspect(str(sample / "model")))
    assert check(state).is_local


def test_a_closed_checkpoint_leaves_nothing_to_report(sample):
    state = check(open_in(CheckpointState(), sample / "adapter-broken"))
    state.close()
    assert (state.sections(), state.table.tensors, state.has_errors) == ([], [], False)
    with pytest.raises(ValueError, match="No checkpoint is open"):
        state.last_request()


def test_a_run_stays_listed_while_one_of_its_checkpoints_is_open(sample, tmp_path):
    first = shutil.copytree(sample / "adapter-sound", tmp_path / "checkpoint-10")
    last = shutil.copytree(sample / "adapter-broken", tmp_path / "checkpoint-20")
    state = check(open_in(AdapterState(), tmp_path))
    assert (state.run.selected, state.run.last_healthy, state.run.final_adapter) == (str(last), str(first), None)
    assert (state.selected_adapter().path, state.selected_adapter().name) == (str(last), "checkpoint-20")
    check(open_in(state, first))
    assert (state.run.selected, [step.step for step in state.run.steps]) == (str(first), [10, 20])
    assert open_in(state, sample / "adapter-sound").run.steps == ()


def test_the_users_base_is_kept_only_for_an_adapter_of_the_same_base_model(sample):
    state = open_in(AdapterState(), sample / "adapter-sound")
    state.base = "my/base"
    assert state.has_unchecked_base and state.begin_check().base == "my/base" and not state.has_unchecked_base
    assert open_in(state, sample / "adapter-broken").base == "my/base"
    other_settings = replace(state.inspection.adapter, base_model="org/other")
    assert open_in(state, sample / "adapter-sound", adapter=other_settings).base == ""
    assert (state.base_for_scoring, state.base_for_merging) == ("", "org/other")
    state.open_model = "open/model"
    assert state.base_for_scoring == state.base_for_merging == "open/model"


def test_a_check_that_fails_after_its_scan_gives_the_cause(sample):
    state = check(open_in(CheckpointState(), sample / "model"))
    scanned, cause = ValuesScanned(state.report), InternalError("The helper process died.").finding
    state.begin_check()
    for event in (scanned, Failed(cause)):
        state.add_event(event)
    assert state.findings[0] == cause
