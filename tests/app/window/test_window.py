import hashlib
import json

import pytest
import torch
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QApplication, QFileDialog, QLineEdit
from safetensors.torch import save_file

from support.drops import drop
from support.fake_gpus import GIB, install_cuda, install_nvml
from support.files import cut, shard, write_sparse
from support.llamas import meta_weights, write_ggml
from weighbridge.engine.api.events import Peak, Phase
from weighbridge.engine.api.requests import Inspect
from weighbridge.engine.memory.monitor import MemoryMonitor

LEFT = Qt.MouseButton.LeftButton


def selected_name(panel):
    return panel.browser.table.tensors[panel.browser.selected_row].name


def ram_bytes(window):
    return window.memory.history.samples[-1].devices[-1].used_bytes


def drag_budget_to(qtbot, charts, size_bytes):
    plot = charts.memory.plot

    def pixel(mebibytes):
        return plot.mapFromScene(plot.getViewBox().mapViewToScene(QPointF(7.5, mebibytes)))

    start, end = pixel(charts.budget.value()), pixel(size_bytes / 2**20)
    qtbot.mouseMove(plot.viewport(), start)
    qtbot.wait(50)
    qtbot.mousePress(plot.viewport(), LEFT, pos=start)
    for point in ((start + end) / 2, end):
        qtbot.wait(50)
        qtbot.mouseMove(plot.viewport(), point)
    qtbot.mouseRelease(plot.viewport(), LEFT, pos=end)


@pytest.mark.against_config
def test_a_newcomer_goes_from_the_sample_to_a_chunk_size(window, qtbot, wait, click):
    model, adapter, kernels = window.model, window.adapter, window.kernels
    click(window.model.sample_button)
    wait(lambda: model.state.report and adapter.state.report)

    assert model.facts.values["Architecture"] == "LlamaForCausalLM"
    assert model.facts.values["Size"] == "36.0 MiB bfloat16"
    assert "No errors in 75 tensors" in model.verdict_bar.text()
    assert model.check_progress.state.shard_outcomes == dict.fromkeys(range(4), True)
    qtbot.keyClicks(model.browser.search, "gate")
    wait(lambda: model.browser.total.text() == "8 of 75 tensors · 4.7M parameters · 9.00 MiB")

    wait(lambda: model.device_box.device != "auto")
    model.device_box.setCurrentText("CPU")
    click(model.load_button)
    wait(lambda: model.load_status.text() == "36.0 MiB on cpu")
    assert model.load_progress.heading.text() == "Loaded 4 shards"
    qtbot.wait(300)
    loaded_bytes = ram_bytes(window)
    click(model.unload_button)
    wait(lambda: model.load_status.text() == "Not loaded" and ram_bytes(window) < loaded_bytes - (30 << 20))

    window.tabs.setCurrentWidget(adapter)
    assert window.tabs.tabText(1).endswith("errors")
    assert "layers.5.mlp.down_proj.lora_B.weight (12 NaN, first at [0, 5])" in adapter.findings.toPlainText()
    cell = adapter.module_map.cell_rect((6, "self_attn.v_proj")).center().toPoint()
    qtbot.mouseClick(adapter.module_map, LEFT, pos=cell)
    assert selected_name(adapter) == "base_model.model.model.layers.6.self_attn.v_proj.lora_A.weight"
    assert adapter.browser.detail.text().startswith("1 Inf, first at [3, 17]")

    window.tabs.setCurrentWidget(kernels)
    assert (kernels.form["hidden"].text(), kernels.form["intermediate"].text()) == ("384", "1536")
    wait(lambda: kernels.form["device"].device != "auto")
    kernels.form["device"].setCurrentText("CPU")
    kernels.form["tokens"].setText("1k")
    kernels.form["dtype"].setCurrentText("float32")  # Without bfloat16 instructions, the untiled pass takes a minute.
    click(kernels.run_button)
    wait(lambda: kernels.progress.heading.text() == "Done")
    peaks = [point.peak_bytes for point in kernels.state.record.points.values()]
    assert list(kernels.state.record.points) == [32, 64, 128, 256, 512, 1024]
    assert kernels.charts.memory.dots.getData()[1].tolist() == [peak / 2**20 for peak in peaks]
    assert (
        kernels.charts.memory.baseline.value()
        == kernels.state.record.baseline.peak_bytes / 2**20
        > 2 * peaks[0] / 2**20
    )

    drag_budget_to(qtbot, kernels.charts, (peaks[2] + peaks[3]) / 2)
    assert peaks[2] < kernels.budget.value() < peaks[3]
    assert kernels.state.report.recommended.chunk_tokens <= 128
    click(kernels.copy_button)
    assert (
        f"patch(model, mlp_chunk_tokens={kernels.state.report.recommended.chunk_tokens})"
        in QGuiApplication.clipboard().text()
    )

    assert window.memory.title.text().startswith("RAM")
    assert {"forward", "backward"} <= {phase.name for phase in window.memory.history.phases}
    assert len(window.memory.chart.peaks.data) >= len(peaks)
    assert not window.notice.isVisible()


def test_the_loss_is_swept_from_the_same_panel(window, wait, click):
    kernels, form = window.kernels, window.kernels.form
    window.tabs.setCurrentWidget(kernels)
    form["kernel"].setCurrentText("Fused loss")
    assert (form["vocabulary"].isVisible(), form["intermediate"].isVisible()) == (True, False)
    for field, typed in ((form["tokens"], "256"), (form["hidden"], "64"), (form["vocabulary"], "8k")):
        field.setText(typed)
    click(kernels.run_button)
    wait(lambda: kernels.progress.heading.text() == "Done")
    assert kernels.verdict_bar.detail.text().startswith("Output layer and loss 64 → 8,192")
    assert kernels.code.text() == f"patch(model, loss_chunk_tokens={kernels.state.report.recommended.chunk_tokens})"


def test_progress_arrives_as_signals_in_order(window, sample, qtbot):
    job, seen = window.engine.submit(Inspect(str(sample / "model"))), []
    for name in ("hyperparameters_read", "shard_started", "bytes_done", "shard_finished", "done"):
        getattr(job, name).connect(lambda _, name=name: seen.append(name))
    qtbot.waitUntil(lambda: "done" in seen, timeout=30_000)
    assert seen == ["hyperparameters_read", *["shard_started", "bytes_done", "shard_finished"] * 4, "done"]


def test_a_long_scan_shows_rate_and_time_left_and_can_be_cancelled(window, tmp_path, wait, click):
    window.open([str(write_sparse(tmp_path / "huge.safetensors", 1 << 40))])
    progress = window.model.check_progress
    wait(lambda: "of 1.00 TiB" in progress.detail.text() and "/s" in progress.detail.text())
    assert progress.detail.text().endswith("left")
    click(progress.cancel_button)
    wait(lambda: "values are unchecked" in window.model.verdict_bar.text())
    assert window.model.recheck_button.isVisible()


def test_events_of_an_abandoned_scan_never_reach_the_next_models_view(window, tmp_path, sample, wait):
    window.open([str(write_sparse(tmp_path / "huge.safetensors", 1 << 40)), str(sample / "model")])
    wait(lambda: window.model.state.report)
    assert "No errors in 75 tensors" in window.model.verdict_bar.text()
    assert window.model.check_progress.heading.text() == "Scanned 4 shards"


def test_dropping_one_shard_opens_the_checkpoint_and_names_the_broken_shard(window, model, wait):
    cut(model / shard(2), 100)
    drop(window, model / shard(4))
    wait(lambda: window.model.state.report)
    assert f"{shard(2)} is cut short by 100 bytes" in window.model.findings.toPlainText()
    assert window.model.check_progress.state.shard_outcomes == {0: True, 1: False, 2: True, 3: True}
    assert not window.model.load_button.isEnabled()


def test_the_file_dialog_opens_an_adapter_in_its_panel(window, sample, wait, click):
    click(window.open_bar.file_button)
    dialog = window.findChild(QFileDialog)
    dialog.findChild(QLineEdit).setText(str(sample / "adapter-sound" / "adapter_model.safetensors"))
    dialog.accept()
    wait(lambda: window.adapter.state.report)
    assert window.tabs.currentWidget() is window.adapter


def test_a_bad_path_is_reported_and_the_open_model_stays(window, sample, qtbot, wait):
    window.open([str(sample / "model")])
    wait(lambda: window.model.state.report)
    qtbot.keyClicks(window.open_bar.address, "/no/<b>such</b>")
    qtbot.keyClick(window.open_bar.address, Qt.Key.Key_Return)
    wait(window.notice.isVisible)
    assert "/no/<b>such</b> cannot be read" in window.notice.view.toPlainText()
    assert window.model.title.text() == "model"


def test_names_from_a_file_stay_text(window, tmp_path, wait):
    save_file({"<h1>big</h1>": torch.tensor([float("nan")])}, tmp_path / "x.safetensors")
    window.open([str(tmp_path)])
    wait(lambda: window.model.state.report)
    assert "<h1>big</h1>" in window.model.findings.toPlainText()
    assert "&lt;h1&gt;" in window.model.browser.tree.currentItem().toolTip(0)


def test_on_a_small_screen_the_window_never_grows(window, sample, qtbot, wait):
    window.resize(1280, 720)
    window.open([str(sample / "adapter-broken"), "/no/such"])
    wait(lambda: window.adapter.state.report and window.notice.isVisible())
    window.open_bar.queue.show()
    qtbot.wait(100)
    assert (window.width(), window.height()) == (1280, 720)


def test_a_mistyped_shape_is_explained_and_starts_nothing(window, click):
    window.tabs.setCurrentWidget(window.kernels)
    window.kernels.form["hidden"].setText("wide")
    click(window.kernels.run_button)
    assert "Hidden: 'wide' is not a whole number" in window.kernels.verdict_bar.text()
    assert window.kernels.progress.job is None


def test_the_memory_strip_shows_each_gpu_and_selects_the_busy_one(window, monkeypatch):
    engine, strip = window.engine, window.memory
    engine.stop()
    QApplication.processEvents()
    install_nvml(monkeypatch)
    install_cuda(monkeypatch, "GPU-2222")
    engine.memory_sampled.emit(sample := MemoryMonitor().sample())
    engine.phase_marked.emit(Phase("forward", "cuda:0", sample.at_seconds - 1, sample.at_seconds))
    engine.peak_measured.emit(Peak("cuda:0", sample.at_seconds, 12 * GIB, 8 * GIB))
    engine.memory_sampled.emit(MemoryMonitor().sample())
    assert strip.devices.item(0).text() == "GPU 0   1.00 GiB of 16.0 GiB"
    assert strip.title.text() == "GPU 1 (cuda:0) · NVIDIA H100 · 50.0 GiB of 80.0 GiB"
    latest = {name: line.getData()[1][-1] for name, line in strip.chart.lines.items()}
    assert latest == {"used_bytes": 50, "reserved_bytes": 25, "allocated_bytes": 12.5}
    assert strip.chart.peaks.getData()[1].tolist() == [20]
    assert strip.processes.item(0).text().startswith("40.0 GiB")


def test_a_legacy_checkpoint_is_charted_consolidated_and_compared(window, tmp_path, wait, click):
    weights, model, diff = meta_weights(), window.model, window.diff
    weights["layers.1.attention.wv.weight"][40, 3] = 900
    window.open([str(write_ggml(tmp_path / "x.bin", weights, 2))])
    wait(lambda: model.state.report)
    assert (model.facts.values["Format"], model.check_progress.state.shard_outcomes) == (
        "ggml, 2 shards",
        {0: True, 1: True},
    )

    model.side_tabs.setCurrentWidget(model.layers)
    click(model.layers.run_button)
    wait(lambda: model.layers.result)
    model.layers.chart.tensor_clicked.emit(max(model.layers.chart.points, key=lambda point: point.value).tensor)
    wait(lambda: model.tensor_view.result)
    assert (model.tensor_view.result.name, model.tensor_view.result.max) == ("layers.1.attention.wv.weight", 900)

    click(model.consolidate_button)
    dialog = model.dialog
    dialog.assumed["rms_norm_eps"].setText("1e-5")
    click(dialog.run_button)
    wait(lambda: dialog.written)
    assert json.loads((tmp_path / "x-hf" / "config.json").read_text())["rms_norm_eps"] == 1e-5
    dialog.reject()

    window.tabs.setCurrentWidget(diff)
    diff.a.setText(str(write_ggml(tmp_path / "y.bin", meta_weights())))
    diff.b.setText(dialog.written)
    click(diff.run_button)
    wait(lambda: diff.state.result)
    assert diff.verdict_bar.detail.text() == "Of 21 tensors: 1 changed, 20 same."
    assert [point.tensor for point in diff.chart.points] == ["model.layers.1.self_attn.v_proj.weight"]


def test_a_file_that_vanishes_during_a_scan_is_reported(window, tmp_path, wait):
    path = write_sparse(tmp_path / "huge.safetensors", 1 << 40)
    window.open([str(path)])
    wait(lambda: "of 1.00 TiB" in window.model.check_progress.detail.text())
    path.unlink()
    wait(lambda: window.model.state.report)
    assert [(each.code, each.file) for each in window.model.state.report.findings] == [("cannot-open", path.name)]


def test_a_truncated_shard_stays_marked_as_broken_when_checksums_are_verified(window, model, wait, click):
    sums = (f"{hashlib.sha256((model / shard(n)).read_bytes()).hexdigest()}  {shard(n)}\n" for n in range(1, 5))
    (model / "SHA256SUMS").write_text("".join(sums))
    window.open([str(model)])
    wait(lambda: window.model.state.report)
    cut(model / shard(2), 100)
    progress = window.model.check_progress
    for button in (window.model.verify_button, window.model.recheck_button):
        earlier = window.model.state.report
        click(button)
        wait(lambda earlier=earlier: window.model.state.report and window.model.state.report is not earlier)
        outcomes = {progress.state.shards[n].file: ok for n, ok in progress.state.shard_outcomes.items()}
        assert outcomes == {shard(n): n != 2 for n in range(1, 5)}
