"""What was open and typed comes back in the next window."""

import shutil

import pytest

from support.written_runs import write_run
from weighbridge.app.client.engine_choice import EngineChoice
from weighbridge.app.storage import log, panel_states, settings


def states_of(window):
    return {name: panel.saved_state() for name, panel in window.tabs.panels.items()}


def subcommands(window):
    return {command.split()[1] for command in window.engine.recent_commands}


def with_values(saved, value):
    """Return a state with the same keys, and this value for each."""
    return {key: with_values(each, value) for key, each in saved.items()} if isinstance(saved, dict) else value


@pytest.fixture
def restarted(new_window):
    def start():
        window = new_window()
        window.workspace.restore()  # The first paint would do so a moment later.
        return window

    return start


def test_open_items_and_forms_are_back_and_nothing_heavy_starts(window, restarted, sample, tmp_path, wait, qtbot):
    window.open([str(sample / "model"), str(sample / "adapter-broken"), str(write_run(tmp_path / "run", 5))])
    wait(lambda: window.model.state.inspection and window.adapter.state.inspection and window.monitor.state.run)
    for field in (window.fit.form["tokens"], window.kernels.form["tokens"], window.kernels.form["hidden"]):
        field.setText("777")
    window.diff.b.setText("org/größe")
    window.adapter.score.text.setText("held-out.txt")
    window.tabs.setCurrentWidget(window.fit)
    before = states_of(window)
    window.close()

    second = restarted()
    wait(lambda: second.model.state.inspection and second.adapter.state.inspection and second.monitor.state.run)
    assert states_of(second) == before
    assert (second.tabs.current, second.fit.form["tokens"].text()) == (second.fit, "777")
    qtbot.wait(600)  # Longer than the pause after which the Fit panel plans.
    for panel in second.tabs.panels.values():
        second.tabs.setCurrentWidget(panel)
    assert subcommands(second) == {"inspect", "explain"} and not second.notice.isVisible()


def test_paths_that_are_gone_raise_no_alarm_and_give_way_to_the_command_lines(restarted, sample, tmp_path, wait):
    gone = {"path": str(tmp_path / "gone")}
    monitor = {"open": gone | {"rank": None, "kind": "recording"}}
    panel_states.save(None, {"Model": gone, "Adapter": {"path": str(sample / "adapter-broken")}, "Monitor": monitor})
    window = restarted()
    window.open([str(adapter := shutil.copytree(sample / "adapter-sound", tmp_path / "adapter"))])
    wait(lambda: window.adapter.state.inspection and window.monitor.state.problem)
    wait(lambda: not window.model.saved_state()["path"])
    assert window.model.state.inspection is None and not window.notice.isVisible()
    assert window.adapter.state.inspection.path == str(adapter)


@pytest.mark.slow
@pytest.mark.parametrize("value", [None, -1.5, ["a"], "<b>\ud800\0"], ids=["null", "number", "list", "text"])
def test_no_value_that_was_edited_by_hand_stops_a_panel_from_being_restored(value, window, restarted, qtbot):
    states = states_of(window)
    window.close()
    states["Monitor"] = {"open": {"path": "", "rank": 0, "kind": ""}, "watch": {"folder": "", "is_users_choice": 0}}
    states["Fit"]["config"] = {"file": "", "settings": {"tokens": 0}}
    settings.save(panels={"": with_values(states, value) | {"A later panel": {"x": 1}, "Other": 3}})
    second = restarted()
    for panel in second.tabs.panels.values():
        second.tabs.setCurrentWidget(panel)
        qtbot.wait(10)
    second.close()
    assert "was not restored" not in log.path().read_text()
    assert panel_states.load(None)["A later panel"] == {"x": 1}


def test_each_host_has_its_own_items_and_keeps_them_while_it_is_unreachable(restarted, monkeypatch, wait):
    monkeypatch.setenv("WEIGHBRIDGE_SSH", "false")  # So that no connection is attempted.
    panel_states.save("gpu-box", {"Model": {"path": "/data/llama"}, "Diff": {"a": "/data/llama", "b": "/data/tuned"}})
    window = restarted()
    assert window.diff.b.text() == ""
    window.diff.b.setText("/home/me/tuned")
    window.engine.switch(EngineChoice(host="gpu-box"))
    assert window.diff.b.text() == "/data/tuned"
    wait(window.status_bar.reconnect_button.isVisible)
    window.engine.switch(EngineChoice())
    assert window.diff.b.text() == "/home/me/tuned"
    assert panel_states.load("gpu-box")["Model"]["path"] == "/data/llama"
