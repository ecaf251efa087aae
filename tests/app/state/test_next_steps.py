"""The remedies and next steps for a model or an adapter, after real checks, with no window."""

import shutil

import pytest

from support.files import cut, shard
from support.models import tiny_lm
from support.panel_states import check, open_in
from weighbridge.app.state.adapter import AdapterState
from weighbridge.app.state.checkpoint import CheckpointState
from weighbridge.app.state.next_steps import for_adapter, for_model
from weighbridge.engine.api.errors import DownloadFailed
from weighbridge.engine.api.events import Cancelled
from weighbridge.engine.api.results.scoring import CheckpointScores, ModelScores, RunScores
from weighbridge.engine.util import hub_cache


def test_nothing_is_offered_until_something_is_open():
    assert for_model(CheckpointState()) == for_adapter(AdapterState()) == ((), None)


def test_a_healthy_model_leads_to_a_plan_and_a_merged_one_to_its_diff(sample):
    state = check(open_in(CheckpointState(), sample / "model"))
    assert (for_model(state).best, for_model(state, has_base=True).best) == ("fit", "diff")
    state.begin_check()
    assert for_model(state) == (("fit",), None)
    state.add_event(Cancelled())
    assert for_model(state).best == "check"


def test_a_cut_shard_can_be_downloaded_again_only_if_it_was_downloaded(model):
    cut(model / shard(2), 100)
    assert for_model(check(open_in(CheckpointState(), model))) == (("check",), None)
    (record := hub_cache.download_record(model / shard(2))).parent.mkdir(parents=True)
    record.write_text(f"{'a' * 40}\n")
    state = check(open_in(CheckpointState(), model))
    assert for_model(state) == (("download", "check"), "download")
    state.begin_download("org/tiny")
    assert for_model(state) == ((), None)
    state.end_download(DownloadFailed("The Hub cannot be reached.").finding)
    assert (state.verdict, for_model(state).best) == (("error", "The Hub cannot be reached."), "download")


def test_a_healthy_adapter_leads_to_its_base_then_a_score_then_a_merge(sample):
    state = check(open_in(AdapterState(), sample / "adapter-sound"))
    assert for_adapter(state).best == "base"
    state.base = str(sample / "model")
    assert (for_adapter(state).best, for_adapter(state, scores_well=True).best) == ("score", "merge")


def test_a_wrong_base_leads_back_to_the_adapters_own(sample, tmp_path):
    state = check(open_in(AdapterState(), sample / "adapter-sound"))
    tiny_lm().save_pretrained(tmp_path)
    state.base = str(tmp_path)
    assert (for_adapter(check(state)).best, state.suggested_base) == ("base", str(sample / "model"))


@pytest.mark.parametrize(("earlier", "best"), [("adapter-sound", "last-healthy"), ("adapter-broken", "repair")])
def test_a_diverged_run_leads_to_a_healthy_checkpoint_if_it_has_one(earlier, best, sample, tmp_path):
    for step, name in ((10, earlier), (20, "adapter-broken")):
        shutil.copytree(sample / name, tmp_path / f"checkpoint-{step}")
    offer = for_adapter(check(open_in(AdapterState(), tmp_path)))
    assert offer.best == best and "merge" not in offer.steps


@pytest.mark.parametrize(("best_step", "step"), [(10, "best"), (20, "merge"), (None, None)])
def test_a_comparison_leads_to_its_best_checkpoint_and_only_then_to_a_merge(best_step, step, sample, tmp_path):
    for number in (10, 20):
        shutil.copytree(sample / "adapter-sound", tmp_path / f"checkpoint-{number}")
    best = best_step and CheckpointScores("best", best_step, str(tmp_path / f"checkpoint-{best_step}"))
    compared = RunScores("model", "run", "a.txt", 9, ModelScores(2, 2, 7.4, ""), 2, best=best)
    assert for_adapter(check(open_in(AdapterState(), tmp_path)), compared=compared).best == step


def test_consolidating_is_not_offered_for_a_broken_config(model):
    (model / "config.json").write_text('{"a":')
    assert for_model(check(open_in(CheckpointState(), model))) == (("check",), None)
