from PySide6.QtWidgets import QFileDialog, QLineEdit, QMessageBox

from weighbridge.engine.api.requests import Inspect


def test_an_export_is_refused_where_it_would_overwrite_an_input(window, model, tmp_path):
    (link := tmp_path / "report.html").symlink_to(model / "config.json")
    before = link.read_bytes()
    window.engine.submit(Inspect(str(model)))
    window.exports.export_report()
    dialog = window.findChild(QFileDialog)
    dialog.findChild(QLineEdit).setText(str(link))
    dialog.accept()
    assert "would overwrite an input" in window.findChild(QMessageBox).text()
    assert link.read_bytes() == before
