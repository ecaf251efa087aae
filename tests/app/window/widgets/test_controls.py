"""Enter, the tabs' labels and the Open dialog's filter."""

import pytest
from PySide6.QtCore import QDir, Qt
from PySide6.QtGui import QFont, QFontMetrics
from PySide6.QtWidgets import (
    QCheckBox,
    QComboBox,
    QFileDialog,
    QFileSystemModel,
    QLineEdit,
    QPushButton,
    QTabBar,
    QToolButton,
    QWidget,
)

from support.panel_states import headers_of
from weighbridge.app.window.engine_client import JobHandle
from weighbridge.app.window.widgets.labels import ElidedLabel
from weighbridge.engine.api import requests
from weighbridge.engine.api.events import Cancelled
from weighbridge.engine.api.paths import WEIGHT_SUFFIXES


def fields_of(form):
    return [each for kind in (QLineEdit, QComboBox, QCheckBox) for each in form.findChildren(kind) if each.isVisible()]


@pytest.mark.parametrize("key", [Qt.Key.Key_Return, Qt.Key.Key_Enter])
def test_enter_presses_any_button_once(key, window, qtbot):
    buttons, pressed = [each for each in window.findChildren(QPushButton) if each.isEnabled()], []
    for button in buttons:
        button.pressed.connect(lambda button=button: pressed.append(button))
        button.clicked.connect(print)  # So that there is something to disconnect.
        button.clicked.disconnect()
        qtbot.keyClick(button, key)
    assert pressed == buttons and len(buttons) > 20


@pytest.mark.parametrize(
    ("name", "kind"), [("fit", requests.Fit), ("kernels", requests.Sweep), ("diff", requests.Diff)]
)
def test_enter_in_any_field_of_a_form_starts_its_job_once(name, kind, window, held_jobs, qtbot):
    panel = getattr(window, name)
    window.tabs.setCurrentWidget(panel)
    for field in (window.fit.form.model, window.diff.a, window.diff.b):
        field.setText("org/name")
    fields = fields_of(getattr(panel, "form", panel))
    for field in fields:
        held_jobs.clear()
        qtbot.keyClick(field, Qt.Key.Key_Return)
        [job] = [job for request, job in held_jobs if isinstance(request, kind)]
        job.deliver(Cancelled())
    assert fields


def test_a_text_is_scored_in_the_chosen_or_typed_encoding(window, sample, qtbot, wait, monkeypatch):
    window.open([str(sample / "adapter-sound")])
    wait(lambda: window.adapter.state.report)
    score, asked = window.adapter.score, []
    score.text.setText("notes.txt")
    assert score.request().encoding is None
    score.encoding.setCurrentIndex(score.encoding.findText("koi8-r (Russian)"))
    assert score.request().encoding == "koi8-r"
    monkeypatch.setattr(window.engine, "submit", lambda request: asked.append(request) or JobHandle(None, 0))
    score.encoding.setEditText("cp866")
    qtbot.keyClick(score.encoding, Qt.Key.Key_Return)
    assert [request.encoding for request in asked] == ["cp866"]


@pytest.mark.parametrize("size", [(1280, 720), (800, 600)])
def test_every_tab_has_room_for_its_label(size, window, sample, model, qtbot, wait):
    window.resize(*size)
    next(model.glob("*.safetensors")).unlink()
    window.open([str(model), str(sample / "adapter-broken")])
    wait(lambda: window.model.state.report and window.adapter.state.report)
    window.tabs.setCurrentWidget(window.adapter)
    window.adapter.check()  # The Runtimes tab is laid out while it is disabled.
    window.resize(size[0] + 1, size[1])
    window.adapter.side_tabs.setTabText(0, "Findings")
    window.adapter.side_tabs.tabBar().tabRect(0)
    wait(lambda: window.adapter.state.report)
    for panel in (window.adapter, window.model):
        window.tabs.setCurrentWidget(panel)
        qtbot.wait(50)
        for bar in filter(QTabBar.isVisible, window.findChildren(QTabBar)):
            (font := QFont(bar.font())).setWeight(QFont.Weight.DemiBold)
            assert not any(arrow.isVisible() for arrow in bar.findChildren(QToolButton))
            for number in filter(bar.isTabVisible, range(bar.count())):
                words, area = bar.tabText(number), bar.tabRect(number)
                assert area.width() - 2 * 18 >= QFontMetrics(font).horizontalAdvance(words), words  # Its padding.
                assert area.right() < bar.width(), words


def test_the_open_dialog_shows_every_kind_of_file_that_can_be_opened(window, click):
    click(window.open_bar.file_button)
    dialog = window.findChild(QFileDialog)
    names = [f"x{suffix}" for suffix in WEIGHT_SUFFIXES]
    names += ["x.ggml.1", "x.bin.2", "x.gguf.part1of2", "x.gguf-split-a", "__0_0.distcp", "config.json"]
    patterns = dialog.findChild(QFileSystemModel).nameFilters()
    assert [name for name in (*names, "photo.png") if QDir.match(patterns, name)] == names
    dialog.reject()


def test_enter_moves_to_the_tensors_only_from_their_search_field(window, sample, held_jobs, qtbot):
    window.model.offer_checkpoint(*headers_of(sample / "model"))
    address, browser = window.open_bar.address, window.model.browser
    window.activateWindow()
    address.setFocus()
    qtbot.waitUntil(address.hasFocus)
    address.setText("org/other")
    qtbot.keyClick(address, Qt.Key.Key_Return)
    assert held_jobs[-1][0] == requests.RecognisePath("org/other") and address.hasFocus()
    browser.search.setFocus()
    qtbot.keyClick(browser.search, Qt.Key.Key_Return)
    assert browser.tree.hasFocus()


def test_no_tooltip_names_a_flag(window):
    assert [each.toolTip() for each in window.findChildren(QWidget) if "--" in each.toolTip()] == []


def test_a_sentence_is_shortened_at_its_end_and_a_path_in_its_middle(qtbot):
    qtbot.addWidget(widget := ElidedLabel())
    widget.resize(200, 20)
    for text, end in (("Use the last healthy checkpoint. " * 3 + "Retrain.", "…"), ("/folder" * 20 + "/run", "/run")):
        widget.setText(text)
        assert "…" in widget.shown_text() and widget.shown_text().endswith(end)
