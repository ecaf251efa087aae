import math

import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import QApplication

from support.files import shared_sample
from support.written_runs import GIB, append, end_record, step_record, write_checkpoint, write_run
from weighbridge.engine.api.events import DeviceMemory, MemorySample, ProcessMemory

MESSAGE = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 23.68 GiB "
    "of which 1.10 GiB is free. Including non-PyTorch memory, this process has 22.50 GiB memory in use. Of the "
    "allocated memory 15.00 GiB is allocated by PyTorch, and 7.10 GiB is reserved by PyTorch but unallocated."
)


def drawn(strip, name):
    return strip.series[name].getData()[1]


def turn_wheel(plot, notches):
    at, no_keys = QPointF(plot.rect().center()), (Qt.MouseButton.NoButton, Qt.KeyboardModifier.NoModifier)
    turn = QPoint(0, 120 * notches)
    event = QWheelEvent(at, plot.mapToGlobal(at), QPoint(), turn, *no_keys, Qt.ScrollPhase.NoScrollPhase, False)
    QApplication.sendEvent(plot.viewport(), event)


def test_a_running_recording_is_followed_quietly_until_it_ends(window, tmp_path, wait):
    monitor, run = window.monitor, write_run(tmp_path / "run", 5, is_finished=False)
    window.open([str(run)])
    wait(lambda: monitor.state.run)
    assert window.tabs.current is monitor and "following" in monitor.verdict_bar.detail.text()
    commands = list(window.engine.recent_commands)
    append(run, [step_record(6, 9 * GIB), end_record()])
    wait(lambda: not monitor.state.is_followed)
    assert drawn(monitor.steps.memory, "backward").tolist() == [3] * 5 + [9]
    assert monitor.state.verdict[0] == "ok" and list(window.engine.recent_commands) == commands


def test_the_charts_zoom_together_and_show_a_peak_of_one_step_from_afar(window, tmp_path, qtbot, wait, click):
    monitor, run = window.monitor, write_run(tmp_path / "run", 3000, is_finished=False)
    append(run, [step_record(step, (9 if step == 3001 else 3) * GIB) for step in range(3001, 20_001)] + [end_record()])
    window.open([str(run)])
    wait(lambda: monitor.state.run)
    charts = monitor.steps
    assert drawn(charts.memory, "backward").max() == 9 and len(drawn(charts.memory, "backward")) < 2000
    qtbot.keyClick(charts.loss.plot, Qt.Key.Key_Plus)
    wait(lambda: drawn(charts.memory, "backward").max() == 3)
    assert charts.speed.plot.viewRange()[0] == charts.memory.plot.viewRange()[0]
    click(charts.reset_button)
    wait(lambda: drawn(charts.memory, "backward").max() == 9)
    turn_wheel(charts.speed.plot, notches=8)
    wait(lambda: drawn(charts.memory, "backward").max() == 3)


def test_another_rank_can_be_chosen(window, tmp_path, qtbot, wait):
    for rank, steps in enumerate((4, 3)):
        write_run(tmp_path / "run", steps, rank=rank, ranks=2)
    window.open([str(tmp_path / "run")])
    wait(window.monitor.verdict_bar.chooser.isVisible)
    qtbot.keyClick(window.monitor.verdict_bar.chooser, Qt.Key.Key_Down)
    wait(lambda: window.monitor.state.run.rank == 1)
    assert len(drawn(window.monitor.steps.loss, "loss")) == 3


def test_the_first_bad_checkpoint_of_a_recorded_run_is_announced_in_any_panel(window, tmp_path, wait, click):
    window.open([str(write_run(tmp_path / "run", 5, output_folder=tmp_path / "out", is_finished=False))])
    wait(lambda: "does not exist" in window.monitor.watch.verdict.toPlainText())
    window.tabs.setCurrentWidget(window.diff)
    write_checkpoint(tmp_path / "out", 2)
    write_checkpoint(tmp_path / "out", 4, math.nan)
    wait(lambda: window.notice.finding)
    assert window.notice.finding.message.startswith("checkpoint-4") and "checkpoint-2" in window.notice.finding.remedy
    assert "errors" in window.tabs.tabText(window.tabs.indexOf(window.monitor))
    window.tabs.setCurrentWidget(window.monitor)
    click(window.monitor.watch.open_button)
    wait(lambda: window.model.title.text() == "checkpoint-4")


def test_a_pasted_message_and_a_log_get_the_same_finding(window, tmp_path, wait, click):
    monitor = window.monitor
    window.tabs.setCurrentWidget(monitor)
    monitor.start_view.text.setPlainText(MESSAGE)
    click(monitor.start_view.explain_button)
    wait(lambda: "oom-fragmentation" in monitor.findings.toPlainText())
    window.exports.copy_command()
    assert QApplication.clipboard().text() == window.engine.recent_commands[-1] == "weighbridge explain -- -"
    click(monitor.verdict_bar.close_button)
    assert monitor.start_view.isVisible() and not monitor.sections()
    (log := tmp_path / "<b>train.log").write_text(f"step 1\n{MESSAGE}\n")
    window.open([str(log)])
    wait(lambda: "oom-fragmentation" in monitor.findings.toPlainText())
    assert "<b>train.log" in monitor.verdict_bar.detail.text()


def test_a_snapshot_opens_as_a_timeline_with_its_holders(window, wait):
    window.open([str(shared_sample("cuda-snapshots/attention_tiny.pickle"))])
    wait(lambda: window.monitor.state.explanation)
    view, (device,) = window.monitor.snapshot, window.monitor.state.snapshot_devices
    assert view.timeline.isVisible() and ".py:" in view.holders.toPlainText()
    assert max(row[2] for row in view.timeline.plot.table().rows) == device.peak_allocated_bytes


def test_a_report_has_no_chart_of_a_recording_that_is_no_longer_open(window, tmp_path, wait):
    window.open([str(write_run(tmp_path / "run", 5))])
    wait(lambda: window.monitor.state.run)
    assert window.exports.html_report().count("<img") == 4
    (log := tmp_path / "train.log").write_text(MESSAGE)
    window.open([str(log)])
    wait(lambda: "oom-fragmentation" in window.monitor.findings.toPlainText())
    assert "<img" not in window.exports.html_report()


def test_a_phase_has_the_same_colour_as_in_the_memory_strip(window, tmp_path, wait):
    window.open([str(write_run(tmp_path / "run", 5))])
    wait(lambda: window.monitor.state.run)
    for phase in ("forward", "backward"):
        line, band = window.monitor.steps.memory.series[phase], window.memory.chart.bands[phase]
        assert line.opts["pen"].color().name() == band.opts["brush"].name()


def test_a_recording_that_cannot_be_read_says_why(window, tmp_path, wait):
    window.monitor.offer_run(str(tmp_path / "gone"))
    wait(lambda: window.monitor.state.problem)
    assert "cannot-open" in window.monitor.findings.toPlainText()


def test_with_nothing_open_every_gpu_is_charted_with_its_processes(window):
    processes = (ProcessMemory(7, "<i>python", 5 * GIB),)
    gpus = [DeviceMemory(f"GPU {n}", "A100", None, 6 * GIB, 40 * GIB, processes=processes[:n]) for n in range(2)]
    window.engine.memory_sampled.emit(MemorySample(0, tuple(gpus)))
    window.tabs.setCurrentWidget(window.monitor)
    idle, busy = window.monitor.devices.strips
    assert list(idle.series) == ["all"] and drawn(busy, "<i>python (7)").tolist() == [5 / 40]
    assert "&lt;i&gt;python" in busy.plot.legend.text()


def test_with_no_gpu_the_machines_ram_is_charted(window, wait):
    wait(lambda: window.memory.history.samples)
    if window.monitor.devices.history.gpus:
        pytest.skip("This machine has a GPU.")
    window.tabs.setCurrentWidget(window.monitor)
    wait(lambda: window.monitor.devices.strips)
    (ram,) = window.monitor.devices.strips
    assert ram.title.text().startswith("RAM") and len(ram.series) > 1


@pytest.mark.slow
def test_the_samples_dead_run_is_marked_planned_and_handed_to_fit(window, wait, click):
    monitor = window.monitor
    window.tabs.setCurrentWidget(monitor)
    click(monitor.start_view.sample_button)
    wait(lambda: monitor.state.plan and not monitor.progress.job)
    assert window.tabs.current is monitor and monitor.state.has_errors
    assert monitor.steps.memory.marks and "plan" in monitor.steps.memory.plot.legend.text()
    click(monitor.verdict_bar.fit_button)
    wait(lambda: window.fit.state.plan)
    assert window.fit.state.plan.stock.total_bytes == monitor.state.planned_bytes


@pytest.mark.slow
def test_a_recording_on_an_ssh_host_is_followed(new_window, sshd, other_python, monkeypatch, wait):
    run = write_run(sshd.folder / "home/my run", 5, is_finished=False)
    monkeypatch.setenv("WEIGHBRIDGE_ENGINE", f"ssh://box{other_python}")
    window = new_window()
    window.open(["~/my run"])
    wait(lambda: window.monitor.state.run)
    append(run, [step_record(6), end_record()])
    wait(lambda: len(window.monitor.state.series) == 6)
    assert window.engine.choice.host and not window.monitor.state.problem
