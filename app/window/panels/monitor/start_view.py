"""What the Monitor panel offers while nothing is open in it: how to record a run, and a box for a traceback."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QPlainTextEdit, QWidget

from weighbridge.app.window.panels.common.panel import PanelContext
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.clipboard import copy_text
from weighbridge.app.window.widgets.labels import label
from weighbridge.app.window.widgets.layouts import column, row


class StartView(QWidget):
    text_submitted = Signal(str)

    def __init__(self, context: PanelContext) -> None:
        super().__init__()
        command = label("weighbridge record -- python train.py", "code")
        command.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.copy_button = button("Copy", lambda: copy_text(command.text()))
        self.text = QPlainTextEdit(placeholderText="Or paste an out-of-memory message here", tabChangesFocus=True)
        self.text.setAccessibleName("An out-of-memory message")
        self.text.setProperty("role", "field")
        self.text.setAcceptDrops(False)  # The window opens a dropped file.
        self.text.setMinimumHeight(3 * self.fontMetrics().height())
        self.explain_button = button("Explain", lambda: self.text_submitted.emit(self.text.toPlainText()))
        self.explain_button.setEnabled(False)
        self.text.textChanged.connect(lambda: self.explain_button.setEnabled(not self.text.document().isEmpty()))
        open_button = button("Open a recording…", context.choose_folder_requested.emit, "primary")
        self.sample_button = button("Try the sample", context.sample_requested.emit)
        self.setLayout(
            column(
                label("What is my run doing?", "title"),
                label("Start your training like this. It runs unchanged.", "muted", wrap=True),
                row((command, 1), self.copy_button),
                label("Then open its recording, or drop a CUDA memory snapshot or a log here.", "muted", wrap=True),
                row(open_button, self.sample_button, None),
                (self.text, 1),
                row(None, self.explain_button),
            )
        )
