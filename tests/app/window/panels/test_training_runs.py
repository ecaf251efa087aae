"""A folder of checkpoint-N in the Adapter panel."""

import math
import shutil

import pytest

from weighbridge.app.window.charts.plotting import pg
from weighbridge.engine.api.results.adapters import RunCheckpoint


@pytest.mark.parametrize("inside", ["", "named"])
def test_score_repair_and_merge_act_on_the_selected_checkpoint(inside, window, sample, tmp_path, wait, click):
    panel, box = window.adapter, window.adapter.checkpoints
    first, last = (tmp_path / "run" / f"checkpoint-{step}" / inside for step in (10, 20))
    shutil.copytree(sample / "adapter-sound", first)
    shutil.copytree(sample / "adapter-broken", last)
    window.open([str(tmp_path / "run")])
    wait(lambda: panel.state.report)
    panel.score.text.setText("notes.txt")
    assert (box.currentText(), panel.score.request().adapter) == ("✕ checkpoint-20", str(last))
    click(panel.repair_button)
    wait(lambda: panel.dialog.preview)
    assert panel.dialog.request().path == str(last)
    panel.dialog.reject()

    box.activated.emit(0)
    wait(lambda: panel.state.report and panel.state.report.path == str(first))
    assert (box.currentText(), box.count(), panel.score.request().adapter) == ("✓ checkpoint-10", 2, str(first))
    click(panel.merge_button)
    assert panel.dialog.request().path == str(first)
    panel.dialog.reject()

    window.open([str(sample / "adapter-sound")])
    wait(lambda: panel.state.report and panel.state.report.name == "adapter-sound")
    assert not box.isVisible()


@pytest.mark.parametrize("norms", [[1, 2, 3, 9], [1, 2, 400, 9e4, 3e38], [0, 1e-3, 50, 7e5]])
def test_every_norm_is_drawn_in_view_at_a_height_of_its_own(norms, window):
    steps = [RunCheckpoint(n, f"c{n}", norm, "update-leapt" if n > 1 else None) for n, norm in enumerate(norms)]
    window.adapter.run_chart.show_run([*steps, RunCheckpoint(9, "c9", None, "nan-values")], "c1")
    plot = window.adapter.run_chart.findChild(pg.PlotWidget)
    scatters = [item for item in plot.plotItem.items if isinstance(item, pg.ScatterPlotItem)]
    heights = [y for _, y in sorted(point for item in scatters for point in zip(*item.getData(), strict=True))]
    low, high = plot.viewRange()[1]
    assert len(heights) == len(norms) and heights == sorted(set(heights)) and low < heights[0] < heights[-1] < high
    assert heights[-1] in (norms[-1], math.log10(norms[-1]))
    assert [item.value() for item in plot.plotItem.items if isinstance(item, pg.InfiniteLine)] == [9]
