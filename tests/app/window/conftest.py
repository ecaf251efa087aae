import os
import shutil
import subprocess
import sys
from unittest.mock import Mock

import psutil
import pytest
from PySide6.QtCore import Qt

from weighbridge.app.window.engine_client import JobHandle
from weighbridge.app.window.launch import show_window
from weighbridge.engine.api.requests import Check


@pytest.fixture(scope="session")
def qapp_args():
    """A real X window on a virtual display: Qt's offscreen platform would hide missing system libraries."""
    if sys.platform != "linux":
        yield ["weighbridge"]
        return
    assert shutil.which("Xvfb"), "These tests need Xvfb, which `make test` installs."
    arguments = ["Xvfb", "-displayfd", "1", "-screen", "0", "1400x900x24", "-nolisten", "tcp", "-terminate"]
    server = subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    os.environ["DISPLAY"] = f":{server.stdout.readline().strip()}"
    yield ["weighbridge", "-platform", "xcb"]  # The server ends when Qt disconnects.


@pytest.fixture
def new_window(qapp, qtbot, tmp_path, monkeypatch):
    def make():
        made.append(window := show_window(qapp))
        qtbot.addWidget(window)
        with qtbot.waitExposed(window):
            return window

    made = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache/hub"))
    yield make
    for window in made:
        window.close()
    assert not [child for child in psutil.Process().children() if "weighbridge.engine.worker" in child.cmdline()]


@pytest.fixture
def window(new_window, request):
    """Comparing a model with its config takes ten seconds, so only the tests marked for it do."""
    made = new_window()
    if not request.node.get_closest_marker("against_config"):
        made.model.check_request = lambda path, checksums: Check(path, False, checksums)
    return made


@pytest.fixture
def wait(qtbot):
    return lambda condition: qtbot.waitUntil(lambda: bool(condition()), timeout=90_000)


@pytest.fixture
def click(qtbot):
    def press(button):
        assert button.isVisible()
        assert button.isEnabled()
        qtbot.mouseClick(button, Qt.MouseButton.LeftButton)

    return press


@pytest.fixture
def held_jobs(window, monkeypatch):
    """Each request and its handle. None reaches the engine, so that the test can play the job's events."""

    def submit(request, **_):
        jobs.append((request, JobHandle(Mock(), len(jobs))))
        return jobs[-1][1]

    jobs = []
    monkeypatch.setattr(window.engine, "submit", submit)
    return jobs
