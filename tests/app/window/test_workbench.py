"""What surrounds the panels: menus, memory between runs, the look, and what can be taken away."""

import csv
import gc
import io
import json
import shutil
from xml.etree import ElementTree

import pytest
from PySide6.QtCore import QObject, Qt
from PySide6.QtGui import QAccessible, QGuiApplication, QImage, QKeySequence
from PySide6.QtWidgets import QAbstractButton, QAbstractItemView, QComboBox, QFileDialog, QLineEdit, QTextEdit, QWidget

from support.files import SAVED_STEP, SAVED_SWEEP, cut, shard
from weighbridge.app import log, saved_runs, settings
from weighbridge.app.window import chart_export, theme
from weighbridge.app.window.bridge import JobHandle
from weighbridge.app.window.charts import Plot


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


def titles(menu):
    menu.aboutToShow.emit()
    return [action.text() for action in menu.actions()]


def test_a_bad_shard_is_found_replaced_and_checked_again_from_the_keyboard(window, sample, model, qtbot, wait, press):
    cut(model / shard(2), 100)
    press("Ctrl+L")
    qtbot.keyClicks(window.focusWidget(), f"{model}/\r")
    wait(lambda: window.model.report)
    press("Ctrl+Shift+M")
    assert f"{shard(2)} is cut short by 100 bytes" in QGuiApplication.clipboard().text()
    shutil.copy(sample / "model" / shard(2), model)
    press("F5")
    wait(lambda: "No errors in 75 tensors" in window.model.findings.toPlainText())
    assert (window.tabs.tabText(0), window.model.load_button.isEnabled()) == ("Model", True)
    press("Ctrl+Shift+C")
    assert QGuiApplication.clipboard().text() == f"weighbridge check {model}"
    assert "file-truncated" in window.log.lines.toPlainText() and "file-truncated" in log.path().read_text()
    press("Ctrl+W")
    assert window.sample_button.isVisible()


def test_the_next_window_has_the_layout_the_recent_paths_and_the_hub_cache(new_window, sample, tmp_path, wait):
    snapshot = tmp_path / "cache/hub/models--me--tuned/snapshots" / ("a" * 40)
    shutil.copytree(sample / "adapter-sound", snapshot)
    first = new_window()
    first.open([str(odd := shutil.copytree(snapshot, tmp_path / "a&b"))])
    wait(lambda: first.adapter.report)
    first.resize(1100, 700)
    first.adapter.set_share(0.4)
    first.menus.log.trigger()
    first.close()

    second = new_window()
    assert (second.size().toTuple(), second.panel, second.adapter.share) == ((1100, 700), second.adapter, 0.4)
    assert second.log.isVisible() and titles(second.menus.recent)[0].endswith("a&&b")
    wait(lambda: second.shelf.cached.entries)
    assert (list(second.shelf.recent.entries), titles(second.menus.cached)) == ([str(odd)], ["me/tuned · 2.05 MiB"])
    second.menus.cached.actions()[0].trigger()
    wait(lambda: second.adapter.report and second.adapter.report.name == "me/tuned")


@pytest.mark.parametrize("content", ["{", json.dumps({"layout": {"panel": 3}, "recent": {"": [1]}, "appearance": []})])
def test_damaged_settings_are_as_none(content, new_window):
    settings.path().parent.mkdir(parents=True, exist_ok=True)
    settings.path().write_text(content)
    window = new_window()
    assert (window.panel, window.shelf.recent.entries) == (window.model, {})
    assert ("settings-damaged" in window.notice.view.toPlainText()) == (content == "{")


def test_sweeps_are_opened_overlaid_saved_and_exported(window, tmp_path, press):
    other = tmp_path / "<b>slow.wbrun.json"
    other.write_text(SAVED_SWEEP.read_text().replace('"tokens": 1024', '"tokens": 512'))
    window.open([str(SAVED_SWEEP), str(other)])
    kernels, plot = window.kernels, window.kernels.charts.speed.plot
    assert kernels.verdict.text() == "Use chunks of 256 tokens: 0.25× the untiled memory, at 0.80× the speed."
    assert "&lt;b&gt;slow" in plot.legend.text()
    rows = list(csv.DictReader(io.StringIO(chart_export.as_csv(plot).decode())))
    assert [(row["run"], row["peak_bytes"]) for row in rows[1::4]] == [("this sweep", "786432"), ("<b>slow", "786432")]
    drawing = ElementTree.fromstring(chart_export.as_svg(plot))
    assert "Chunk size, tokens" in "".join(drawing.itertext()) and not drawing.findall(".//{*}image")
    picture = QImage.fromData(chart_export.as_png(plot))
    inks = {picture.pixelColor(picture.width() // 3, y).name() for y in range(picture.height())}
    assert theme.colours().accent in inks

    press("Ctrl+S")
    answer_dialog(window, tmp_path / "again")
    assert saved_runs.read(tmp_path / "again.wbrun.json").sweep.points == saved_runs.read(SAVED_SWEEP).sweep.points
    press("Ctrl+Shift+R")
    answer_dialog(window, tmp_path / "report")
    assert (tmp_path / "report.html").read_text().count("data:image/png") == 2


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
    for panel in window.panels.values():
        window.tabs.setCurrentWidget(panel)
        qtbot.wait(250)
        picture = window.grab().toImage()
        pixels = bytes(picture.constBits())
        inks = (light.window, light.text, light.muted, light.error, light.ok, light.second, light.warning)
        runs = dict.fromkeys(inks, 1) | {light.border: 8}  # The edge of a pale letter can have that one.
        assert not [ink for ink, length in runs.items() if (bytes.fromhex(ink[1:])[::-1] + b"\xff") * length in pixels]


def test_every_control_has_a_name_and_is_reached_by_tab(window, sample, wait):
    window.open([str(SAVED_STEP), str(sample / "model"), str(sample / "adapter-broken")])
    wait(lambda: window.adapter.tensor_view.result)
    kinds = (QAbstractButton, QLineEdit, QComboBox, QAbstractItemView, QTextEdit, Plot)
    inner = (QComboBox, QAbstractItemView, QLineEdit)
    for title, panel in window.panels.items():
        window.tabs.setCurrentWidget(panel)
        shown = [each for each in window.findChildren(QWidget) if each.isVisible() and each.isEnabled()]
        for control in (each for each in shown if isinstance(each, kinds) and not isinstance(each.parent(), inner)):
            name = QAccessible.queryAccessibleInterface(control).text(QAccessible.Text.Name)
            assert name and control.focusPolicy() & Qt.FocusPolicy.TabFocus, (title, control)


def test_at_1280_by_720_no_panel_has_to_scroll(window, sample, qtbot, wait):
    window.resize(1280, 720)
    window.open([str(SAVED_SWEEP), str(SAVED_STEP), str(sample / "model"), str(sample / "adapter-broken")])
    wait(lambda: window.adapter.tensor_view.result)
    qtbot.wait(100)
    assert window.tabs.size() == window.tabs.parentWidget().size()


def test_rounds_of_open_check_and_close_leave_nothing_behind(window, sample, qtbot, wait):
    def census(rounds):
        for _ in range(rounds):
            window.open([str(sample / "adapter-broken")])
            wait(lambda: window.adapter.tensor_view.result)
            window.close_checkpoint()
        qtbot.wait(100)
        gc.collect()
        return len(window.findChildren(QObject)), sum(isinstance(each, JobHandle) for each in gc.get_objects())

    wait(lambda: window.engine_bar.identity)
    assert census(3) == census(5)
