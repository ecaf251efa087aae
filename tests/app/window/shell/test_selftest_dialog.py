import pytest
from PySide6.QtGui import QAction, QGuiApplication

from support.selftests import FAILED_REPORT
from weighbridge.app.window.shell.selftest_dialog import SelftestDialog
from weighbridge.engine.api.events import Done


@pytest.fixture
def dialog(window):
    next(action for action in window.findChildren(QAction) if action.text() == "&Self-test…").trigger()
    return window.findChild(SelftestDialog)


def test_the_self_test_shows_progress_and_can_be_cancelled(dialog, click, wait):
    click(dialog.run_button)
    wait(lambda: dialog.progress.bar.value() > 0)
    click(dialog.progress.cancel_button)
    wait(lambda: dialog.verdict.text() == "Cancelled")
    assert dialog.run_button.isEnabled()
    assert not dialog.copy_button.isEnabled()


def test_a_failure_is_shown_and_copied_as_plain_text(dialog, click):
    click(dialog.run_button)
    job = dialog.progress.job
    job.deliver(Done(FAILED_REPORT))
    job.abandon()
    click(dialog.copy_button)
    assert dialog.verdict.text() == "✕ Self-test on cuda:0: 1 failed, 1 skipped"
    for words in ("A <b>GPU</b>", "| FAILED", "selftest-failed"):
        assert words in QGuiApplication.clipboard().text()
