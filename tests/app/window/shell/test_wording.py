"""The shell shows the engine's findings in the window's terms."""

from weighbridge.app.window.shell.selftest_dialog import SelftestDialog
from weighbridge.engine.api.errors import EngineUnavailable
from weighbridge.engine.api.events import Failed


def test_the_banner_the_status_bar_a_verdict_and_the_self_test_name_no_command(window, held_jobs):
    sentence = "Plan it with `weighbridge fit`."
    finding = EngineUnavailable(sentence, remedy=sentence).finding
    window.engine.worker_failed.emit(finding)
    (bar := window.kernels.verdict_bar).show_verdict(("error", sentence), sentence)
    (dialog := SelftestDialog(window, window.engine)).start()
    held_jobs[-1][1].deliver(Failed(finding))
    shown = [window.notice.view.toPlainText(), window.status_bar.summary.text(), bar.text(), bar.detail.text()]
    for text in (*shown, dialog.report.toPlainText()):
        assert "Plan it in the Fit panel." in text and "`" not in text
