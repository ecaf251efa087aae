"""The file dialog for a remote engine, which lists folders by running jobs on its host."""

from collections.abc import Callable

from PySide6.QtWidgets import QDialog, QLineEdit, QListWidget, QListWidgetItem, QStyle, QWidget

from weighbridge.app.present.text import printable
from weighbridge.app.present.window_wording import for_window
from weighbridge.app.window.engine_client import EngineClient, JobHandle
from weighbridge.engine.api.requests import ListFolder
from weighbridge.engine.api.results.machine import FolderListing

from .buttons import button
from .labels import ElidedLabel
from .layouts import column, row


class RemotePicker(QDialog):
    """A dialog that calls `on_chosen` with a folder or, if `files` is true, with a file or a folder."""

    def __init__(
        self, parent: QWidget, engine: EngineClient, title: str, on_chosen: Callable[[str], object], *, files: bool
    ) -> None:
        super().__init__(parent)
        self._engine, self._on_chosen, self._allows_files = engine, on_chosen, files
        self._job: JobHandle | None = None
        self._listed: list[tuple[str, bool]] = []
        self.listing: FolderListing | None = None
        self.setWindowTitle(f"{title}, on {engine.choice.host}")
        self.address, self.entries, self.status = QLineEdit(), QListWidget(), ElidedLabel("muted")
        self.address.setAccessibleName("Folder")
        self.entries.setAccessibleName("Entries")
        self.choose_button = button("Choose", self._choose, "primary")
        up, cancel = (
            button("Up", lambda: self.go_to(self.listing.parent if self.listing else "~")),
            button("Cancel", self.reject),
        )
        for each in (up, cancel, self.choose_button):
            each.setAutoDefault(False)
        body = column(row(up, (self.address, 1)), (self.entries, 1), row((self.status, 1), cancel, self.choose_button))
        body.setContentsMargins(14, 14, 14, 14)
        self.setLayout(body)
        self.resize(640, 440)
        self.address.returnPressed.connect(lambda: self.go_to(self.address.text()))
        self.entries.activated.connect(lambda index: self._activate(index.row()))
        self.finished.connect(self._abandon)
        self.finished.connect(self.deleteLater)
        self.entries.setFocus()
        self.go_to(engine.last_folder)

    def _abandon(self) -> None:
        if self._job:
            self._job.abandon()

    def go_to(self, path: str) -> None:
        self._abandon()
        self.status.setText("Listing…")
        self._job = self._engine.submit(ListFolder(path))
        self._job.status.connect(lambda event: self.status.setText(event.text))
        self._job.done.connect(self._show_listing)
        self._job.failed.connect(lambda finding: self.status.setText(for_window(finding.message)))

    def _show_listing(self, listing: FolderListing) -> None:
        self.listing, self._engine.last_folder = listing, listing.path
        self._listed = [*((name, True) for name in listing.folders), *((name, False) for name in listing.files)]
        typed = self.address.text().strip().rpartition("/")[2]
        self.address.setText(listing.path)
        self.status.setText("" if listing.is_complete else "This folder is too large to list. Type the full path.")
        icons = {True: QStyle.StandardPixmap.SP_DirIcon, False: QStyle.StandardPixmap.SP_FileIcon}
        icons_by_kind = {is_folder: self.style().standardIcon(icon) for is_folder, icon in icons.items()}
        self.entries.clear()
        for name, is_folder in self._listed:
            self.entries.addItem(QListWidgetItem(icons_by_kind[is_folder], printable(name)))
        if (typed, False) in self._listed and not listing.path.endswith(typed):
            self.entries.setCurrentRow(self._listed.index((typed, False)))

    def _path_at(self, number: int) -> str:
        assert self.listing
        return f"{self.listing.path.rstrip('/')}/{self._listed[number][0]}"

    def _activate(self, number: int) -> None:
        if self._listed[number][1]:
            self.go_to(self._path_at(number))
        elif self._allows_files:
            self._choose()

    def _choose(self) -> None:
        """Choose the typed path, or else the selected entry, or else the folder that is listed."""
        if self.listing and (typed := self.address.text().strip()) not in ("", self.listing.path):
            self._on_chosen(typed)
            self.accept()
        elif self.listing:
            selected = [index.row() for index in self.entries.selectedIndexes()]
            usable = [number for number in selected if self._allows_files or self._listed[number][1]]
            self._on_chosen(self._path_at(usable[0]) if usable else self.listing.path)
            self.accept()
