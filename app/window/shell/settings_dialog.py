"""Settings: where the jobs run."""

import re
import threading
from contextlib import suppress

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QDialog, QFormLayout, QLineEdit, QRadioButton, QWidget

from weighbridge.app.client import environments
from weighbridge.app.client.engine_choice import EngineChoice
from weighbridge.app.present.text import printable
from weighbridge.app.storage import settings
from weighbridge.app.window.engine_client import Engine
from weighbridge.app.window.widgets.basic import button, column, label, row
from weighbridge.engine.api.errors import CannotWrite

_INDENT = 24


class SettingsDialog(QDialog):
    _found = Signal(object)

    def __init__(self, parent: QWidget, engine: Engine) -> None:
        super().__init__(parent)
        self._engine, now = engine, engine.choice
        self.setWindowTitle("Settings")
        self.built_in, self.own = QRadioButton("Built in"), QRadioButton("My own Python environment")
        self.remote = QRadioButton("A remote host, through ssh")
        self.environment = QComboBox(editable=True, insertPolicy=QComboBox.InsertPolicy.NoInsert)
        self.environment.setEditText("" if now.host else now.python or "")
        self.host = QLineEdit(
            f"{now.host or ''}{f':{now.port}' if now.port else ''}", placeholderText="user@host, or an alias"
        )
        self.python = QLineEdit(
            now.python or "" if now.host else "", placeholderText="python3, or a path such as ~/venv"
        )
        self.problem, self.save_button = (
            label(role="error", wrap=True),
            button("Use this engine", self._save, "primary"),
        )
        self.save_button.setDefault(True)
        body = column(
            label("Run the jobs in", "heading"),
            self.built_in,
            self.own,
            self._part(
                self.own, "For your CUDA build of torch. Nothing is installed there.", Environment=self.environment
            ),
            self.remote,
            self._part(
                self.remote,
                "With your own ssh config and keys. Paths are then the host's.",
                Host=self.host,
                Python=self.python,
            ),
            self.problem,
            row(None, button("Cancel", self.reject), self.save_button),
        )
        body.setContentsMargins(16, 14, 16, 14)
        self.problem.setMinimumHeight(2 * self.fontMetrics().height())
        self.setLayout(body)
        self.setMinimumWidth(80 * self.fontMetrics().averageCharWidth())
        (self.remote if now.host else self.own if now.python else self.built_in).setChecked(True)
        self._found.connect(self._offer)
        self.finished.connect(self.deleteLater)
        threading.Thread(target=self._search, daemon=True).start()

    def _part(self, owner: QRadioButton, purpose: str, **fields: QWidget) -> QWidget:
        part = QWidget(enabled=False)
        form = QFormLayout(part, verticalSpacing=6)
        form.setContentsMargins(_INDENT, 0, 0, 6)
        form.addRow(label(purpose, "muted"))
        for name, field in fields.items():
            form.addRow(caption := label(name), field)
            caption.setFixedWidth(14 * self.fontMetrics().averageCharWidth())
            caption.setBuddy(field)
        owner.toggled.connect(part.setEnabled)
        return part

    def _search(self) -> None:
        found = environments.find_with_torch()
        with suppress(RuntimeError):  # The dialog has closed.
            self._found.emit(found)

    def _offer(self, found: dict[str, str]) -> None:
        typed = self.environment.currentText()
        for folder, version in found.items():
            self.environment.addItem(f"{printable(folder)}  (torch {version})", folder)
        if typed:
            self.environment.setEditText(typed)

    def _typed(self) -> str:
        if self.remote.isChecked():
            host, python = re.sub(r"^ssh(:/*| +)", "", self.host.text().strip()), self.python.text().strip()
            if not host:
                raise ValueError("Give a host, such as user@gpu-box.")
            is_in_home = python[:1] not in ("", "/", "~") and not re.fullmatch("python[0-9.]*", python)
            return f"ssh://{host}{':' if python else ''}{'~/' if is_in_home else ''}{python}"
        if self.built_in.isChecked():
            return "builtin"
        if not (typed := self.environment.currentText().strip()):
            raise ValueError("Give the environment's folder, or its Python.")
        return str(self.environment.itemData(self.environment.findText(typed)) or typed)

    def _save(self) -> None:
        try:
            choice = EngineChoice.parse(self._typed())
            self._engine.switch(choice)
            settings.save(engine=str(choice))
        except ValueError as error:
            self.problem.setText(printable(str(error)))
        except CannotWrite as error:
            self.problem.setText(printable(f"It is in use now, but {error}"))
        else:
            self.accept()
