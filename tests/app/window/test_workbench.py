"""The shell around the panels: menus and keys, the stored layout, colours, and exports."""

import csv
import gc
import io
import json
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from PySide6.QtCore import QObject, Qt
from PySide6.QtGui import QAccessible, QAction, QGuiApplication, QImage, QKeySequence
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QAbstractButton, QAbstractItemView, QComboBox, QFileDialog, QLineEdit, QTextEdit, QWidget

from support.files import SAVED_STEP, SAVED_SWEEP, cut, shard, write_sparse
from support.written_runs import write_run
from weighbridge.app.state.sweep import with_recommendation
from weighbridge.app.storage import log, saved_results, settings
from weighbridge.app.window import theme
from weighbridge.app.window.charts import chart_export
from weighbridge.app.window.engine_client import JobHandle
from weighbridge.engine.api.errors import WorkerDied


@pytest.fixture
def press(window, qtbot):
    def shortcut(keys):
        qtbot.wait(50)  # With no window manager, the focus takes a moment to leave a dialog that has closed.
        window.activateWindow()
        qtbot.waitUntil(window.isActiveWindow)
        qtbot.keySequence(window.focusWidget() or window, QKeySequence(keys))

    return shortcut


def answer_dialog(window, path):
    dialog = next(each for each in window.findChildren(QFileDialog) if each.isVisible())
    dialog.findChild(QLineEdit).setText(str(path))
    dialog.accept()


def name_of(control):
    return QAccessible.queryAccessibleInterface(control).text(QAccessible.Text.Name)


def titles(menu):
    menu.aboutToShow.emit()
    return [action.text() for action in menu.actions()]


def test_a_bad_shard_is_found_replaced_and_checked_again_from_the_keyboard(window, sample, model, qtbot, wait, press):
    cut(model / shard(2), 100)
    press("Ctrl+L")
    qtbot.keyClicks(window.focusWidget(), f"{model}/\r")
    wait(lambda: window.model.state.report)
    press("Ctrl+Shift+M")
    assert f"{shard(2)} is cut short by 100 bytes" in QGuiApplication.clipboard().text()
    shutil.copy(sample / "model" / shard(2), model)
    press("F5")
    wait(lambda: "No errors in 75 tensors" in window.model.verdict_bar.text())
    assert (window.tabs.tabText(0), window.model.load_button.isEnabled()) == ("Model", True)
    press("Ctrl+Shift+C")
    assert QGuiApplication.clipboard().text() == f"weighbridge check {model} --no-config"
    assert "file-truncated" in window.log.lines.toPlainText() and "file-truncated" in log.path().read_text()
    press("Ctrl+W")
    assert window.model.sample_button.isVisible()


def test_a_recording_is_closed_from_the_keyboard(window, tmp_path, wait, press):
    window.open([str(write_run(tmp_path / "run", 5))])
    wait(lambda: window.monitor.state.run)
    press("Ctrl+W")
    assert window.monitor.start_view.isVisible()


def test_the_next_window_has_the_layout_the_recent_paths_and_the_hub_cache(new_window, sample, tmp_path, wait):
    snapshot = tmp_path / "cache/hub/models--me--tuned/snapshots" / ("a" * 40)
    shutil.copytree(sample / "adapter-sound", snapshot)
    first = new_window()
    first.open([str(odd := shutil.copytree(snapshot, tmp_path / "a&b"))])
    wait(lambda: first.adapter.state.report)
    first.resize(1100, 700)
    first.adapter.set_tree_share(0.4)
    first.menus.show_log.trigger()
    first.close()

    second = new_window()
    assert (second.size().toTuple(), second.tabs.current, second.adapter.tree_share) == (
        (1100, 700),
        second.adapter,
        0.4,
    )
    assert second.log.isVisible() and titles(second.menus.recent)[0].endswith("a&&b")
    wait(lambda: second.open_bar.recent_lists.cached.entries)
    assert (list(second.open_bar.recent_lists.recent.entries), titles(second.menus.cached)) == (
        [str(odd)],
        ["me/tuned · 2.05 MiB"],
    )
    second.menus.cached.actions()[0].trigger()
    wait(lambda: second.adapter.state.report and second.adapter.state.report.name == "me/tuned")


@pytest.mark.parametrize("content", ["{", json.dumps({"layout": {"panel": 3}, "recent": {"": [1]}, "appearance": []})])
def test_damaged_settings_are_replaced_by_the_defaults(content, new_window):
    settings.path().parent.mkdir(parents=True, exist_ok=True)
    settings.path().write_text(content)
    window = new_window()
    assert (window.tabs.current, window.open_bar.recent_lists.recent.entries) == (window.model, {})
    assert ("settings-damaged" in window.notice.view.toPlainText()) == (content == "{")


def test_sweeps_are_opened_overlaid_saved_and_exported(window, tmp_path, press):
    other = tmp_path / "<b>slow.wbrun.json"
    other.write_text(SAVED_SWEEP.read_text().replace('"tokens": 1024', '"tokens": 512'))
    window.open([str(SAVED_SWEEP), str(other)])
    kernels, plot = window.kernels, window.kernels.charts.speed.plot
    assert "Use chunks of 256 tokens: 0.25× the untiled memory, at 0.80× the speed." in kernels.verdict_bar.text()
    assert "&lt;b&gt;slow" in plot.legend.text()
    rows = list(csv.DictReader(io.StringIO(chart_export.csv_of(plot).decode())))
    assert [(row["run"], row["peak_bytes"]) for row in rows[1::4]] == [
        ("this sweep", "786432"),
        ("<b>slow (512 tokens)", "786432"),
    ]
    drawing = ElementTree.fromstring(chart_export.svg_of(plot))
    assert "Chunk size, tokens" in "".join(drawing.itertext()) and not drawing.findall(".//{*}image")
    picture = QImage.fromData(chart_export.png_of(plot))
    colours = {picture.pixelColor(picture.width() // 3, y).name() for y in range(picture.height())}
    assert theme.colours().accent in colours

    press("Ctrl+S")
    answer_dialog(window, tmp_path / "llama-3.1")
    assert (
        saved_results.read(tmp_path / "llama-3.1.wbrun.json").sweep.points
        == saved_results.read(SAVED_SWEEP).sweep.points
    )
    press("Ctrl+Shift+R")
    answer_dialog(window, tmp_path / "report")
    assert (tmp_path / "report.html").read_text().count("data:image/png") == 2


def test_a_saved_sweep_keeps_its_budget_and_its_error_and_is_overlaid_on_the_next(window, tmp_path, wait, click):
    run, death = saved_results.read(SAVED_SWEEP), WorkerDied("It died.").finding
    run = replace(run, sweep=with_recommendation(replace(run.sweep, findings=(death,)), 2 * 10**9))
    (path := tmp_path / "before.wbrun.json").write_bytes(saved_results.encode(run))
    window.open([str(path)])
    kernels, form = window.kernels, window.kernels.form
    assert kernels.state.comparison.shown == run and "Incomplete" in kernels.verdict_bar.detail.text()
    for field in (form["tokens"], form["hidden"], form["intermediate"]):
        field.setText("64")
    click(kernels.run_button)
    wait(lambda: kernels.progress.heading.text() == "Done")
    assert (kernels.state.report.setup.tokens, kernels.state.comparison.overlays) == (64, {"before": run})
    for _ in ("the overlay", "the sweep"):
        click(kernels.saved.clear_button)
    assert not window.tabs.has_results()


def test_a_wrong_checksum_is_verified_again_and_a_failed_check_withdraws_the_verdict(window, tmp_path, wait, click):
    (folder := tmp_path / "model").mkdir()
    (folder / "SHA256SUMS").write_text(f"{'0' * 64}  {write_sparse(folder / 'model.safetensors', 64).name}\n")
    window.open([str(folder)])
    for pressed in (window.model.verify_button, window.model.recheck_button):
        wait(lambda: window.model.state.report)
        before = window.model.state.report
        click(pressed)
        wait(lambda before=before: window.model.state.report and window.model.state.report is not before)
        assert window.model.state.report.findings[0].code == "checksum-mismatch"
    shutil.rmtree(folder)
    click(window.model.recheck_button)
    wait(window.notice.isVisible)
    assert "The new check has not run" in window.model.verdict_bar.text()
    assert "The new check has not run" in window.exports.html_report()


def test_the_run_menu_offers_a_panels_buttons_once_a_checkpoint_is_open(window, sample, wait):
    action = next(each for each in window.findChildren(QAction) if each.text() == "Co&nsolidate…")
    action.trigger()
    assert window.model.dialog is None
    window.open([str(sample / "model")])
    wait(lambda: window.model.state.report)
    window.tabs.setCurrentWidget(window.diff)
    action.trigger()
    assert window.model.dialog.isVisible() and window.tabs.current is window.model


def test_escape_cancels_from_any_panel(window, tmp_path, wait, press):
    window.open([str(write_sparse(tmp_path / "huge.safetensors", 1 << 40))])
    wait(lambda: window.model.check_progress.job)
    press("Ctrl+3")
    press("Esc")
    wait(lambda: window.model.check_progress.heading.text() == "Cancelled")


def test_the_module_map_is_navigated_with_the_arrow_keys_and_exported(window, sample, qtbot, wait):
    window.open([str(sample / "adapter-broken")])
    wait(lambda: window.adapter.state.report)
    for key in (Qt.Key.Key_Left, Qt.Key.Key_Down):
        qtbot.keyClick(window.adapter.module_map, key)
    assert ".layers.4.mlp.gate_proj." in window.adapter.tensor_view.title.text()
    assert len(chart_export.csv_of(window.adapter.module_map).splitlines()) == 1 + 53
    assert b"mlp.gate_proj" in chart_export.svg_of(window.adapter.module_map)
    assert [command.split()[1] for command in window.engine.recent_commands].count("stats") == 1


def test_measured_steps_are_opened_and_overlaid(window):
    window.open([str(SAVED_STEP), str(SAVED_STEP)])
    measure = window.fit.measure
    assert measure.chart.isVisible() and measure.figures.toPlainText().count("9.00 MiB") == 2
    assert measure.chart.plot.table().rows[5] == ("step-1, stock", "loss", None, 9 << 20, 9 << 20)


def test_a_change_of_colours_leaves_none_of_the_old_ones(window, sample, qtbot, wait):
    window.open([str(SAVED_SWEEP), str(SAVED_STEP), str(sample / "adapter-broken")])
    wait(lambda: window.adapter.tensor_view.result)
    light = theme.colours()
    window.menus.appearances.actions()[2].trigger()
    assert theme.colours().surface < light.surface and settings.load()["appearance"] == "dark"
    for panel in window.tabs.panels.values():
        window.tabs.setCurrentWidget(panel)
        qtbot.wait(250)
        picture = window.grab().toImage()
        pixels = bytes(picture.constBits())
        colours = (light.window, light.text, light.muted, light.error, light.ok, light.warning)
        runs = dict.fromkeys(colours, 1) | {light.border: 8}  # A pale letter's edge can match the border.
        assert not [
            colour for colour, length in runs.items() if (bytes.fromhex(colour[1:])[::-1] + b"\xff") * length in pixels
        ]


def test_every_control_has_a_name_and_is_reached_by_tab(window, sample, wait, press):
    window.open([str(SAVED_STEP), str(sample / "model"), str(sample / "adapter-broken")])
    wait(lambda: window.adapter.tensor_view.result)
    kinds = (QAbstractButton, QLineEdit, QComboBox, QAbstractItemView, QTextEdit, chart_export.Exportable)
    inner = (QComboBox, QAbstractItemView, QLineEdit)
    for number in range(1, len(window.tabs.panels) + 1):
        press(f"Ctrl+{number}")
        window.tabs.tabBar().setFocus()
        reached = []
        while window.focusWidget() not in reached[:1] and len(reached) < 60:  # Tab also stops at each link.
            reached.append(window.focusWidget())
            QTest.keyClick(reached[-1], Qt.Key.Key_Tab)
        shown = [each for each in window.findChildren(QWidget) if each.isVisible() and each.isEnabled()]
        controls = [each for each in shown if isinstance(each, kinds) and not isinstance(each.parent(), inner)]
        assert [name_of(each) for each in controls if each not in reached] == []
        assert all(map(name_of, controls))
        assert reached[-2:] == [window.memory.plot, window.status_bar.settings_button]


def test_at_1280_by_720_no_panel_has_to_scroll(window, sample, qtbot, wait):
    window.resize(1280, 720)
    items = [sample / name for name in ("model", "adapter-broken", "run-died")]
    window.open(list(map(str, (SAVED_SWEEP, SAVED_STEP, *items))))
    wait(lambda: window.model.state.report and window.adapter.tensor_view.result and window.monitor.state.run)
    window.diff.b.setText(str(sample / "model"))
    window.diff.start()
    wait(lambda: window.diff.state.result)
    for panel in reversed(window.tabs.panels.values()):
        window.tabs.setCurrentWidget(panel)
        qtbot.wait(100)
        qtbot.waitUntil(lambda: window.tabs.size() == window.tabs.parentWidget().size())
        assert window.size().toTuple() == (1280, 720)
        # The memory chart may give way to an adapter's module map with a tensor's view below it.
        assert window.memory.plot.isVisible() or panel is window.adapter, panel.name
    window.tabs.setCurrentWidget(window.fit)
    window.menus.show_log.trigger()
    wait(lambda: not window.memory.plot.isVisible() and window.tabs.size() == window.tabs.parentWidget().size())
    window.menus.show_log.trigger()
    wait(window.memory.plot.isVisible)


def test_at_1280_by_720_the_budgets_label_is_inside_its_chart(window, qtbot):
    window.resize(1280, 720)
    window.open([str(SAVED_SWEEP)])
    charts = window.kernels.charts
    for budget in ("", "1 MiB", "1023 GiB"):
        window.kernels.budget.setText(budget)
        qtbot.wait(50)
        assert charts.memory.plot.getViewBox().sceneBoundingRect().contains(charts.budget.label.sceneBoundingRect())


def test_rounds_of_open_check_and_close_leave_nothing_behind(window, sample, qtbot, wait):
    def count_objects_after(rounds):
        for _ in range(rounds):
            window.open([str(sample / "adapter-broken")])
            wait(lambda: window.adapter.tensor_view.result)
            window.adapter.close_checkpoint()
        qtbot.wait(100)
        gc.collect()
        return len(window.findChildren(QObject)), sum(isinstance(each, JobHandle) for each in gc.get_objects())

    wait(lambda: window.status_bar.identity)
    assert count_objects_after(3) == count_objects_after(5)
