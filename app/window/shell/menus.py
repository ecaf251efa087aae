"""The menu bar, and with it every shortcut."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QActionGroup, QKeySequence
from PySide6.QtWidgets import QLineEdit, QMenu, QMessageBox, QPushButton

from weighbridge.app.present import text
from weighbridge.app.storage import settings
from weighbridge.app.window import theme
from weighbridge.app.window.charts.chart_export import charts_in, fill_export_menu
from weighbridge.app.window.panels.common.checkpoint_panel import CheckpointPanel
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.engine.api.errors import CannotWrite

from . import log_pane
from .selftest_dialog import SelftestDialog

if TYPE_CHECKING:
    from weighbridge.app.window.main_window import MainWindow

_MOST_CHARACTERS = 90
_MOST_ENTRIES = 30


class Menus:
    def __init__(self, window: "MainWindow") -> None:
        self._window = window
        self._conditions: dict[QAction, Callable[[], object]] = {}
        for title, fill in {
            "&File": self._file,
            "&Edit": self._edit,
            "&View": self._view,
            "&Run": self._run,
            "&Help": self._help,
        }.items():
            fill(menu := window.menuBar().addMenu(title))
            menu.aboutToShow.connect(self._grey_out)
            menu.aboutToHide.connect(self._arm)

    def _add(
        self,
        menu: QMenu,
        title: str,
        act: Callable[[], object],
        keys: str = "",
        when: Callable[[], object] = lambda: True,
    ) -> QAction:
        action = menu.addAction(title, QKeySequence(keys), lambda: when() and act())
        self._conditions[action] = when
        return action

    def _grey_out(self) -> None:
        for action, when in self._conditions.items():
            action.setEnabled(bool(when()))

    def _arm(self) -> None:
        """While the menus are shut, a shortcut asks its condition for itself."""
        for action in self._conditions:
            action.setEnabled(True)

    def _add_fresh(self, menu: QMenu, title: str, fill: Callable[[QMenu], None]) -> QMenu:
        """A submenu that is filled each time that it opens."""

        def refill() -> None:
            for inner in made.findChildren(QMenu):
                inner.deleteLater()
            made.clear()
            fill(made)
            if made.isEmpty():
                made.addAction("None").setEnabled(False)

        made = menu.addMenu(title)
        made.aboutToShow.connect(refill)
        return made

    def _file(self, menu: QMenu) -> None:
        window, sharing = self._window, self._window.sharing
        menu.aboutToShow.connect(window.shelf.look_in_cache)
        self._add(menu, "Open &folder…", window.choose_folder, "Ctrl+O")
        self._add(menu, "Open f&ile…", window.choose_file, "Ctrl+Shift+O")
        self._add(menu, "Open a path or a Hub i&d", lambda: _take_focus(window.address), "Ctrl+L")
        self.recent = self._add_fresh(menu, "Open &recent", self._fill_recent)
        self.cached = self._add_fresh(menu, "Open from the &Hub cache", self._fill_cached)
        self._add(menu, "&Try the sample", window.try_sample)
        self._add(menu, "&Close", window.close_checkpoint, "Ctrl+W", lambda: window.open_panel)
        menu.addSeparator()
        self._add(
            menu, "&Save run…", lambda: window.runs.save() if window.runs else None, "Ctrl+S", lambda: window.runs
        )
        self._add(menu, "Open or &overlay saved runs…", sharing.choose_runs, "Ctrl+R")
        self.charts = self._add_fresh(menu, "E&xport a chart", self._fill_charts)
        self._add(menu, "&Export a report…", sharing.export_report, "Ctrl+Shift+R", window.has_results)
        menu.addSeparator()
        self._add(menu, "Settin&gs…", window.engine_bar.open_settings, "Ctrl+,")
        self._add(menu, "&Quit", window.close, "Ctrl+Q")

    def _edit(self, menu: QMenu) -> None:
        window, sharing = self._window, self._window.sharing
        self._add(menu, "Copy as a &command", sharing.copy_command, "Ctrl+Shift+C")
        self.history = self._add_fresh(menu, "Copy an &earlier command", self._fill_history)
        self._add(menu, "Copy as &Markdown", sharing.copy_markdown, "Ctrl+Shift+M")
        menu.addSeparator()
        self._add(menu, "&Find a tensor", self._find, "Ctrl+F", lambda: window.open_panel)

    def _view(self, menu: QMenu) -> None:
        window = self._window
        for number, (title, panel) in enumerate(window.panels.items(), start=1):
            self._add(menu, f"&{title}", partial(window.tabs.setCurrentWidget, panel), f"Ctrl+{number}")
        menu.addSeparator()
        self.memory = menu.addAction("Memory &strip", QKeySequence("Ctrl+Shift+S"))
        self.log = menu.addAction("&Log", QKeySequence("Ctrl+J"))
        for action, part in ((self.memory, window.memory), (self.log, window.log)):
            action.setCheckable(True)
            action.setChecked(True)
            action.toggled.connect(part.setVisible)
        window.log.closed.connect(self.log.toggle)
        menu.addSeparator()
        self.appearances, chosen = QActionGroup(menu), theme.appearance()
        for name, title in {"system": "As the s&ystem", "light": "L&ight", "dark": "Da&rk"}.items():
            action = self.appearances.addAction(self._add(menu, title, partial(self._choose_appearance, name)))
            action.setCheckable(True)
            action.setChecked(name == chosen)

    def _run(self, menu: QMenu) -> None:
        window, model, adapter = self._window, self._window.model, self._window.adapter
        self._add(menu, "&Run, or check again", lambda: window.panel.start(), "F5")
        self._add(menu, "&Cancel", lambda: self._running()[0].cancel_button.click(), "Esc", self._running)
        menu.addSeparator()
        self._add_button(menu, "&Verify checksums", model, model.verify_button)
        self._add_button(menu, "Co&nsolidate…", model, model.consolidate_button)
        self._add_button(menu, "&Load", model, model.load_button)
        self._add_button(menu, "&Unload", model, model.unload_button)
        menu.addSeparator()
        self._add_button(menu, "Re&pair…", adapter, adapter.repair_button)
        self._add_button(menu, "&Merge…", adapter, adapter.merge_button)

    def _help(self, menu: QMenu) -> None:
        self._add(menu, "&Self-test…", self._selftest)
        self._add(menu, "Open the &log file", log_pane.show_file)
        self._add(menu, "&About Weighbridge", self._about)

    def _add_button(self, menu: QMenu, title: str, panel: CheckpointPanel, pressed: QPushButton) -> None:
        def press() -> None:
            self._window.tabs.setCurrentWidget(panel)
            pressed.click()

        self._add(menu, title, press, when=lambda: panel.inspection and pressed.isEnabled())

    def _running(self) -> list[ProgressView]:
        """Those in view first."""
        return sorted(
            (view for view in self._window.findChildren(ProgressView) if view.job),
            key=lambda view: not view.isVisible(),
        )

    def _find(self) -> None:
        if panel := self._window.open_panel:
            _take_focus(panel.browser.search)

    def _fill_recent(self, menu: QMenu) -> None:
        _list(menu, self._window.shelf.recent.entries, lambda path: self._window.open([path]))
        if not menu.isEmpty():
            menu.addSeparator()
            menu.addAction("&Clear the list", self._window.shelf.clear_recent)

    def _fill_cached(self, menu: QMenu) -> None:
        _list(menu, self._window.shelf.cached.entries, lambda path: self._window.open([path]))

    def _fill_history(self, menu: QMenu) -> None:
        _list(menu, {each: each for each in reversed(self._window.engine.history)}, self._window.sharing.copy_command)

    def _fill_charts(self, menu: QMenu) -> None:
        for chart in charts_in(self._window):
            if chart.widget.isVisible():
                fill_export_menu(menu.addMenu(chart.widget.accessibleName()), chart)

    def _choose_appearance(self, name: str) -> None:
        theme.follow(self._window, name)
        with suppress(CannotWrite):
            settings.save(appearance=name)

    def _selftest(self) -> None:
        dialog = SelftestDialog(self._window, self._window.engine)
        dialog.finished.connect(dialog.deleteLater)
        dialog.open()

    def _about(self) -> None:
        words = (
            f"<h3>Weighbridge {text.version()}</h3>Checks checkpoints and adapters, and sizes a training step."
            "<p>It has the MIT licence, and uses Qt under the LGPL, version 3."
        )
        box = QMessageBox(QMessageBox.Icon.NoIcon, "About Weighbridge", words, parent=self._window)
        box.setIconPixmap(theme.icon().pixmap(64, 64))
        box.finished.connect(box.deleteLater)
        box.open()


def _take_focus(field: QLineEdit) -> None:
    field.setFocus()
    field.selectAll()


def _list(menu: QMenu, entries: Mapping[str, str], take: Callable[[str], object]) -> None:
    """A menu reads an ampersand as a key to press."""
    width = _MOST_CHARACTERS * menu.fontMetrics().averageCharWidth()
    for value, words in list(entries.items())[:_MOST_ENTRIES]:
        shown = menu.fontMetrics().elidedText(text.printable(words), Qt.TextElideMode.ElideMiddle, width)
        menu.addAction(shown.replace("&", "&&"), partial(take, value))
