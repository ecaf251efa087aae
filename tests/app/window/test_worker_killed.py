"""Tests that kill the shared worker. This file sorts last, so that no other test has to import torch again."""

import os
import signal

from PySide6.QtGui import QGuiApplication


def test_the_plan_follows_the_controls_and_a_killed_step_is_a_result(window, sample, wait, click):
    panel, form = window.fit, window.fit.form
    window.tabs.setCurrentWidget(panel)
    form["checkpointing"].setChecked(False)
    form["budget_bytes"].setText("1.2 GiB")
    form.model.pick(str(sample / "model"))
    wait(lambda: panel.state.is_complete)
    worker, first = window.engine.worker_pid, panel.state.plan
    form["tokens"].setText("128")  # While the curve is still being traced.
    form["dtype"].setCurrentText("float32")
    wait(lambda: panel.state.plan.tokens == 128)
    assert (panel.state.plan.tokens, window.engine.worker_pid) == (128, worker)
    assert (first.stock.fits, panel.state.plan.stock.fits) == (False, True)
    wait(lambda: len(panel.state.curves[True]) > 2)
    panel.tabs.show_page(panel.tabs.advice)
    click(panel.tabs.advice.cards[0].python_button)
    assert "LoraConfig(r=16" in QGuiApplication.clipboard().text()

    form["tokens"].setText("many")
    wait(lambda: "Length: 'many' is not a whole number" in panel.verdict_bar.text())
    form["tokens"].setText("128")
    panel.tabs.show_page(panel.measure)
    click(panel.measure.run_button)
    wait(lambda: panel.measure.state.measured and "The tiled step" in panel.measure.progress.detail.text())
    os.kill(window.engine.worker_pid, signal.SIGKILL)
    wait(lambda: len(panel.measure.state.measured) == 2)
    assert [each.outcome for each in panel.measure.state.measured] == ["measured", "out-of-memory"]
    assert "out of memory" in panel.measure.figures.toPlainText() and panel.measure.chart.isVisible()


def test_a_worker_killed_during_a_job_leaves_the_window_and_its_results_intact(window, sample, wait, click):
    model, kernels = window.model, window.kernels
    window.open([str(sample / "model")])
    wait(lambda: model.state.report)
    click(model.load_button)
    wait(lambda: model.weights.resident.device)
    window.tabs.setCurrentWidget(kernels)
    kernels.form["dtype"].setCurrentText("float32")
    click(kernels.run_button)
    wait(lambda: kernels.state.record.points)
    killed = window.engine.worker_pid
    os.kill(killed, signal.SIGKILL)

    wait(lambda: "memory ran out" in kernels.verdict_bar.text())
    assert kernels.state.record.points
    assert kernels.run_button.isEnabled()
    assert len(model.browser.table.tensors) == 75
    wait(lambda: "restarted" in model.load_status.text())
    window.tabs.setCurrentWidget(model)
    click(model.load_button)
    wait(lambda: model.weights.resident.device)
    assert window.engine.worker_pid != killed
