import os
import signal

from PySide6.QtGui import QGuiApplication


def test_the_plan_follows_the_controls_and_a_killed_step_is_a_result(window, sample, wait, click):
    panel, form = window.fit, window.fit.form
    window.tabs.setCurrentWidget(panel)
    form.checkpointing.setChecked(False)
    form.budget.setCurrentText("1.5 GiB")
    form.model.pick(str(sample / "model"))
    wait(lambda: panel.plan)
    worker, first = window.engine.worker_pid, panel.plan
    form.tokens.setText("128")  # While the curve is still being traced.
    form.dtype.setCurrentText("float32")
    wait(lambda: panel.plan is not first)
    assert (panel.plan.tokens, window.engine.worker_pid) == (128, worker)
    assert (first.stock.fits, panel.plan.stock.fits) == (False, True)
    wait(lambda: len(panel.curves[True]) > 2)
    panel.tabs.setCurrentIndex(2)
    click(panel.copy_button)
    assert "LoraConfig(r=16" in QGuiApplication.clipboard().text()

    form.tokens.setText("many")
    wait(lambda: "Length: 'many' is not a whole number" in panel.verdict.toPlainText())
    form.tokens.setText("128")
    panel.tabs.setCurrentIndex(3)
    click(panel.measure.run_button)
    wait(lambda: panel.measure.measured and "The tiled step" in panel.measure.progress.detail.text())
    os.kill(window.engine.worker_pid, signal.SIGKILL)
    wait(lambda: len(panel.measure.measured) == 2)
    assert [each.outcome for each in panel.measure.measured] == ["measured", "out-of-memory"]
    assert "out of memory" in panel.measure.figures.toPlainText() and panel.measure.chart.isVisible()
