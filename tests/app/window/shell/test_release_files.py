"""The files in data/release-0.1 were written by the window of release 0.1.0 (commit 6d64265), and are not edited."""

import json
import shutil

from support.files import DATA
from weighbridge.app.client.engine_choice import EngineChoice
from weighbridge.app.storage import recents, saved_results, settings
from weighbridge.app.window import theme

RELEASE = DATA / "release-0.1"


def test_the_releases_settings_are_all_in_use_and_are_kept(new_window, monkeypatch):
    monkeypatch.setenv("WEIGHBRIDGE_SSH", "false")  # So that no connection is attempted.
    settings.path().parent.mkdir(parents=True)
    shutil.copy(RELEASE / "settings.json", settings.path())
    written = settings.load()
    window = new_window()
    assert window.engine.choice == EngineChoice("~/venv", "me@gpu-box", 2222)
    assert window.menus.appearances.checkedAction().text().replace("&", "").startswith("Dark")
    assert theme.colours().window < theme.colours().text
    assert (window.size().toTuple(), window.tabs.current) == ((1180, 740), window.kernels)
    assert (window.model.tree_share, window.adapter.tree_share) == (0.35, 0.45)
    assert (window.memory.isVisible(), window.log.isVisible()) == (False, True)
    assert list(window.open_bar.recent_lists.recent.entries) == ["/data/runs/größe 1", "/data/llama"]
    assert recents.paths(None) == ["/tmp/sample/adapter-sound", "/tmp/sample/model"]
    window.close()
    kept = settings.load()
    kept["layout"]["geometry"] = written["layout"]["geometry"]  # It includes the width of the screen.
    assert {name: kept[name] for name in written} == written


def test_the_releases_saved_runs_show_what_it_showed_and_are_saved_again_unchanged(window, held_jobs):
    sweep, step = RELEASE / "sweep.wbrun.json", RELEASE / "step.wbrun.json"
    window.open([str(sweep), str(step)])
    kernels, measure = window.kernels, window.fit.measure
    for path, comparison in ((sweep, kernels.state.comparison), (step, measure.state.comparison)):
        written = json.loads(path.read_text())
        assert json.loads(saved_results.encode(saved_results.read(path))) == written
        if written["sweep"]:  # The panel words its reason afresh, since the budget can be changed.
            written["sweep"]["recommended"]["reason"] = kernels.state.report.recommended.reason
        assert json.loads(saved_results.encode(comparison.shown)) == written

    assert "Use chunks of 32 tokens: 0.73× the untiled memory, at 0.54× the speed." in kernels.verdict_bar.text()
    assert "Gated MLP 384 → 1,536, gelu, float32, trained, 256 tokens, on cpu" in kernels.verdict_bar.detail.text()
    assert (kernels.budget.text(), kernels.code.text()) == ("9.00 MiB", "patch(model, mlp_chunk_tokens=32)")
    assert (kernels.charts.memory.dots.getData()[1] * 2**20).tolist() == [8847360, 9830400, 11796480, 14671872]
    figures = ("87.2 MiB", "85.5 MiB", "14.3 MiB", "12.5 MiB", "233", "218", "7.7118")
    assert [each for each in figures if each not in measure.figures.toPlainText()] == []
    stages = [stage for each in json.loads(step.read_text())["measured"] for stage in each["stages"]]
    assert [row[-2] for row in measure.chart.plot.table().rows] == [stage["peak_bytes"] for stage in stages]
