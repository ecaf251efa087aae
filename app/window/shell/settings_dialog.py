"""The Settings dialog, which chooses the engine: built in, another Python environment, or a remote host."""

import re
import threading
from contextlib import suppress

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QDialog, QFormLayout, QLineEdit, QRadioButton, QWidget

from weighbridge.app.client import environments
from weighbridge.app.client.engine_choice import EngineChoice
from weighbridge.app.present.text import printable
from weighbridge.app.storage import settings
from weighbridge.app.window.engine_client import EngineClient
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.labels import label
from weighbridge.app.window.widgets.layouts import column, row
from weighbridge.engine.api.errors import CannotWrite

_INDENT = 24


class SettingsDialog(QDialog):
    _environments_found = Signal(object)

    def __init__(self, parent: QWidget, engine: EngineClient) -> None:
        super().__init__(parent)
        self._engine, current = engine, engine.choice
        self.setWindowTitle("Settings")
        self.built_in, self.own_python = QRadioButton("Built in"), QRadioButton("My own Python environment")
        self.remote = QRadioButton("A remote host, through ssh")
        self.environment = QComboBox(editable=True, insertPolicy=QComboBox.InsertPolicy.NoInsert)
        self.environment.setEditText("" if current.host else current.python or "")
        self.host = QLineEdit(
            f"{current.host or ''}{f':{current.port}' if current.port else ''}",
            placeholderText="user@host, or an alias",
        )
        self.python = QLineEdit(
            current.python or "" if current.host else "", placeholderText="python3, or a path such as ~/venv"
        )
        self.problem, self.save_button = (
            label(role="error", wrap=True),
            button("Use this engine", self._save, "primary"),
        )
        self.save_button.setDefault(True)
        body = column(
            label("Run the jobs in", "heading"),
            self.built_in,
            self.own_python,
            self._fields_for(
                self.own_python,
                "Uses your own build of torch, such as one for CUDA. Nothing is installed there.",
                Environment=self.environment,
            ),
            self.remote,
            self._fields_for(
                self.remote,
                "Uses your own ssh config and keys. All paths then refer to that host.",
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
        (self.remote if current.host else self.own_python if current.python else self.built_in).setChecked(True)
        self._environments_found.connect(self._list_environments)
        self.finished.connect(self.deleteLater)
        threading.Thread(target=self._find_environments, daemon=True).start()

    def _fields_for(self, choice: QRadioButton, explanation: str, **fields: QWidget) -> QWidget:
        """Build the indented fields of one choice. They are enabled only while its radio button is selected."""
        group = QWidget(enabled=False)
        form = QFormLayout(group, verticalSpacing=6)
        form.setContentsMargins(_INDENT, 0, 0, 6)
        form.addRow(label(explanation, "muted"))
        for name, field in fields.items():
            form.addRow(caption := label(name), field)
            caption.setFixedWidth(14 * self.fontMetrics().averageCharWidth())
            caption.setBuddy(field)
        choice.toggled.connect(group.setEnabled)
        return group

    def _find_environments(self) -> None:
        """Look for Python environments that have torch. This runs in a thread, because it reads many folders."""
        found = environments.find_with_torch()
        with suppress(RuntimeError):  # The dialog has closed.
            self._environments_found.emit(found)

    def _list_environments(self, found: dict[str, str]) -> None:
        typed = self.environment.currentText()
        for folder, version in found.items():
            self.environment.addItem(f"{printable(folder)}  (torch {version})", folder)
        if typed:
            self.environment.setEditText(typed)

    def _engine_text(self) -> str:
        """Return the selected engine as a value for `--engine`, or raise a ValueError if a required field is blank."""
        if self.remote.isChecked():
            host, python = re.sub(r"^ssh(:/*| +)", "", self.host.text().strip()), self.python.text().strip()
            if not host:
                raise ValueError("Enter a host, such as user@gpu-box.")
            is_in_home = python[:1] not in ("", "/", "~") and not re.fullmatch("python[0-9.]*", python)
            return f"ssh://{host}{':' if python else ''}{'~/' if is_in_home else ''}{python}"
        if self.built_in.isChecked():
            return "builtin"
        if not (typed := self.environment.currentText().strip()):
            raise ValueError("Enter the environment's folder, or the path of its Python.")
        return str(self.environment.itemData(self.environment.findText(typed)) or typed)

    def _save(self) -> None:
        try:
            choice = EngineChoice.parse(self._engine_text())
            self._engine.switch(choice)
            settings.save(engine=str(choice))
        except ValueError as error:
            self.problem.setText(printable(str(error)))
        except CannotWrite as error:
            self.problem.setText(printable(f"This engine is now in use, but the choice was not saved. {error}"))
        else:
            self.accept()
