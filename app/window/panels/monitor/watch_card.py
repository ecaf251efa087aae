"""The card that follows a run's output folder, and raises the alarm at its first bad checkpoint."""

from collections.abc import Callable
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QApplication, QSizePolicy, QSystemTrayIcon

from weighbridge.app.state.watched_folder import WatchedFolder
from weighbridge.app.window import theme
from weighbridge.app.window.panels.common.panel import PanelContext
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.containers import Card
from weighbridge.app.window.widgets.file_dialogs import choose_folder
from weighbridge.app.window.widgets.findings_view import FindingsView
from weighbridge.app.window.widgets.labels import ElidedLabel, label
from weighbridge.app.window.widgets.layouts import column, row
from weighbridge.engine.api.events import Done, Event, Failed, Status
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import WatchFolder, Writer

from .poller import Poller

_INVITATION = "Choose a run's output folder to have each checkpoint checked as soon as it is saved."


class WatchCard(Card):
    """Watches one folder at a time. `writer_of` says whether the run that saves into a folder is still running."""

    changed = Signal()

    def __init__(self, context: PanelContext, writer_of: Callable[[str], Writer]) -> None:
        super().__init__()
        self._context, self._writer_of = context, writer_of
        self.state: WatchedFolder | None = None
        self.is_users_choice = False
        self._tray: QSystemTrayIcon | None = None
        self._poller = Poller(self, context.engine, self._request, is_brief=False)
        self._poller.received.connect(self._on_event)
        self.detail, self.verdict = ElidedLabel("muted"), FindingsView(max_height=100)
        self.verdict.setAccessibleName("Checkpoints")
        self.choose_button = button("Watch a folder…", self._choose, "small")
        self.open_button, self.stop_button = (
            button("Open the bad one", self._open_bad, "small"),
            button("Stop", self.stop, "small"),
        )
        buttons = (self.open_button, self.stop_button, self.choose_button)
        heading = row(label("Checkpoints", "heading"), None, *buttons, spacing=4)
        self.set_content(column(heading, self.detail, self.verdict, spacing=4))
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Maximum)
        self._show()

    def watch(self, folder: str, *, is_users_choice: bool = True, is_paused: bool = False) -> None:
        self._poller.stop()
        self.state, self.is_users_choice = WatchedFolder(folder, is_paused=is_paused), is_users_choice
        if not is_paused:
            self._poller.start()
        self._show()

    def resume(self) -> None:
        if self.state and self.state.is_paused:
            self.watch(self.state.folder, is_users_choice=self.is_users_choice)

    def saved_state(self) -> dict[str, Any] | None:
        return {"folder": self.state.folder, "is_users_choice": self.is_users_choice} if self.state else None

    def restore_state(self, saved: object) -> None:
        match saved:
            case {"folder": str(folder), "is_users_choice": bool(is_users_choice)}:
                self.watch(folder, is_users_choice=is_users_choice, is_paused=True)

    def stop(self) -> None:
        self._poller.stop()
        self.state, self.is_users_choice = None, False
        self._show()

    def _choose(self) -> None:
        choose_folder(self.window(), self._context.engine, "Watch a run's output folder", self.watch)

    def _open_bad(self) -> None:
        if self.state and self.state.first_bad:
            self._context.open_requested.emit(self.state.first_bad.path)

    def _request(self) -> WatchFolder:
        assert self.state
        return self.state.request(self._writer_of(self.state.folder))

    def _on_event(self, event: Event) -> None:
        match event:
            case Status(text) if text.startswith("Checking"):
                self.detail.setText(text)
            case Failed(finding):
                self.verdict.show_findings([finding])
            case Done(news) if self.state:
                if alarm := self.state.add(news):
                    self._raise_alarm(alarm)
                self._show()

    def _show(self) -> None:
        state = self.state
        self.detail.setText(state.waiting_text or state.folder if state else "")
        self.detail.setVisible(bool(state))
        self.stop_button.setVisible(bool(state))
        self.choose_button.setVisible(not state)
        self.open_button.setVisible(bool(state and state.first_bad))
        if not state:
            self.verdict.show_text(_INVITATION)
        elif state.verdict[1] not in self.verdict.toPlainText():  # Showing it again would clear the user's selection.
            self.verdict.show_findings((), verdict=state.verdict)
        self.changed.emit()

    def _raise_alarm(self, alarm: Finding) -> None:
        """Show the banner, flash the taskbar's entry and, where the desktop has them, send a notification."""
        self._context.notify(alarm)
        QApplication.alert(self.window())
        if QSystemTrayIcon.isSystemTrayAvailable():
            self._tray = self._tray or QSystemTrayIcon(theme.icon(), self)
            self._tray.show()
            # A desktop may read markup in a notification, so it has no text from the checkpoint's files.
            verdict = self.state.verdict[1] if self.state else ""
            self._tray.showMessage("Weighbridge", verdict, QSystemTrayIcon.MessageIcon.Critical)
