"""Fixtures for the tests of the real window. Every test here fails if it leaves a widget behind."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
from PySide6.QtCore import QEvent, Qt
from PySide6.QtWidgets import QApplication

from support import leaks
from weighbridge.app.client.supervisor import Supervisor
from weighbridge.app.window import engine_client
from weighbridge.app.window.charts import plot_widget  # noqa: F401 - so that no test has to wait for `preloading`
from weighbridge.app.window.engine_client import JobHandle
from weighbridge.app.window.launch import show_window
from weighbridge.engine.api.events import Ending
from weighbridge.engine.api.requests import Check, Load, Unload


class SharedSupervisor:
    """One supervisor that consecutive tests' windows borrow, so that its worker imports torch only once.

    To the window it looks like its own. Closing it cancels that window's jobs and unloads its weights, but leaves the
    worker running.
    """

    def __init__(self):
        self._supervisor, self._has_loaded = Supervisor(), False
        self._submitted, self._ended = set(), set()  # A job can end on the engine thread before `submit` returns.
        self.is_needed_next = False

    def __getattr__(self, name):
        return getattr(self._supervisor, name)

    def submit(self, request, **options):
        self._has_loaded |= isinstance(request, Load)
        self._submitted.add(job := self._supervisor.submit(request, **options))
        return job

    def poll(self, timeout_seconds):
        events = self._supervisor.poll(timeout_seconds)
        self._ended |= {job for job, event in events if isinstance(event, Ending)}
        return events

    def close(self):
        for job in self._submitted - self._ended:
            self._supervisor.cancel(job)
        if self._has_loaded:
            self._has_loaded = False
            self.submit(Unload())
        while self._submitted - self._ended:
            self.poll(0.05)

    def stop_worker(self):
        self._supervisor.close()
        self._supervisor, self._submitted, self._ended = Supervisor(), set(), set()


SHARED = SharedSupervisor()
leaks.SHARED_WORKERS.append(lambda: SHARED.worker_pid)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(nextitem):
    """Note whether the next test is outside this folder, so that no other test meets the shared worker."""
    SHARED.is_needed_next = nextitem is not None and nextitem.path.is_relative_to(Path(__file__).parent)


def delete_scheduled_widgets():
    for _ in range(2):  # Deleting a widget can schedule others for deletion.
        QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


def worker_pids():
    return {child.pid for child in psutil.Process().children() if "weighbridge.engine.worker" in child.cmdline()}


@pytest.fixture(scope="session")
def qapp_args():
    """Use a real X server on a virtual display. Qt's offscreen platform would hide missing system libraries."""
    if sys.platform != "linux":
        yield ["weighbridge"]
        return
    assert shutil.which("Xvfb"), "These tests need Xvfb, which `make test` installs."
    arguments = ["Xvfb", "-displayfd", "1", "-screen", "0", "1400x900x24", "-nolisten", "tcp", "-terminate"]
    server = subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    os.environ["DISPLAY"] = f":{server.stdout.readline().strip()}"
    yield ["weighbridge", "-platform", "xcb"]  # The server ends when Qt disconnects.


@pytest.fixture(autouse=True)
def no_leaked_widgets(qapp):
    """Fail the test if a widget outlives the test's windows, as one with no parent does. Yield that check."""

    def check():
        delete_scheduled_widgets()
        leaked = QApplication.topLevelWidgets()
        names = sorted(f"{type(widget).__name__} {widget.accessibleName()}".strip() for widget in leaked)
        for widget in leaked:  # Otherwise every later test would fail too.
            widget.deleteLater()
        delete_scheduled_widgets()
        assert not names, f"These widgets were left behind: {', '.join(names)}"

    yield check
    if not SHARED.is_needed_next:
        SHARED.stop_worker()
    check()


@pytest.fixture
def new_window(no_leaked_widgets, qapp, qtbot, tmp_path, monkeypatch):
    """A function that shows a window with a worker of its own. Each panel is an attribute, such as `window.model`."""

    def show():
        windows.append(window := show_window(qapp))
        for name, panel in window.tabs.panels.items():
            setattr(window, name.lower(), panel)
        with qtbot.waitExposed(window):
            return window

    windows = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache/hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    yield show
    for window in windows:
        window.close()
        window.deleteLater()
    assert worker_pids() <= {SHARED.worker_pid}


@pytest.fixture
def window(new_window, request, monkeypatch):
    """A window on the shared worker. A model is compared with its config only in tests marked `against_config`."""
    with monkeypatch.context() as patch:
        patch.setattr(engine_client, "Supervisor", lambda _launch: SHARED)
        window = new_window()
    if not request.node.get_closest_marker("against_config"):  # That comparison takes ten seconds.
        window.model.state.check_request = lambda path, checksums: Check(
            path, against_config=False, checksums=checksums
        )
    return window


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
    """A list of each submitted request with its handle. None reaches the engine, so the test delivers the events."""

    def submit(request, **_):
        jobs.append((request, JobHandle(Mock(), len(jobs))))
        return jobs[-1][1]

    jobs = []
    monkeypatch.setattr(window.engine, "submit", submit)
    return jobs
