"""The menu bar, which also defines every keyboard shortcut."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QActionGroup, QKeySequence
from PySide6.QtWidgets import QLineEdit, QMainWindow, QMenu, QPushButton

from weighbridge.app.present import text
from weighbridge.app.storage import settings
from weighbridge.app.window import theme
from weighbridge.app.window.charts.chart_export import charts_in, fill_export_menu
from weighbridge.app.window.panels.common.panel import Panel
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.engine.api.errors import CannotWrite

from .about_dialog import show_about
from .export_actions import ExportActions
from .log_pane import LogPane, open_log_file
from .memory_strip import MemoryStrip
from .open_bar import OpenBar
from .panel_tabs import PanelTabs
from .selftest_dialog import SelftestDialog
from .status_bar import StatusBar

_MAX_ENTRY_CHARACTERS = 90
_MAX_LIST_ENTRIES = 30


class Menus:
    """The window's menus. An entry can have a condition, and is greyed out while that is false."""

    def __init__(
        self,
        window: QMainWindow,
        *,
        tabs: PanelTabs,
        open_bar: OpenBar,
        exports: ExportActions,
        status_bar: StatusBar,
        memory: MemoryStrip,
        log: LogPane,
    ) -> None:
        self._window, self._tabs, self._open_bar, self._exports = window, tabs, open_bar, exports
        self._conditions: dict[QAction, Callable[[], object]] = {}
        self._fill_file_menu(self._add_menu("&File"), status_bar)
        self._fill_edit_menu(self._add_menu("&Edit"))
        self._fill_view_menu(self._add_menu("&View"), memory, log)
        self._fill_run_menu(self._add_menu("&Run"))
        self._fill_help_menu(self._add_menu("&Help"))

    def _fill_file_menu(self, menu: QMenu, status_bar: StatusBar) -> None:
        tabs, open_bar = self._tabs, self._open_bar
        menu.aboutToShow.connect(open_bar.recent_lists.refresh_cached)
        self._add(menu, "Open &folder…", open_bar.choose_folder, "Ctrl+O")
        self._add(menu, "Open f&ile…", open_bar.choose_file, "Ctrl+Shift+O")
        self._add(menu, "Open a path or a Hub i&d", lambda: _focus_and_select(open_bar.address), "Ctrl+L")
        self.recent = _add_dynamic_submenu(menu, "Open &recent", self._list_recent)
        self.cached = _add_dynamic_submenu(menu, "Open from the &Hub cache", self._list_cached)
        self._add(menu, "&Try the sample", open_bar.open_sample)
        self._add(menu, "&Close", self._close_current, "Ctrl+W", lambda: tabs.current.close_action())
        menu.addSeparator()
        self._add(menu, "&Save results…", self._save_results, "Ctrl+S", tabs.current_results_to_save)
        self._add(menu, "Open or &overlay saved results…", open_bar.choose_saved_results, "Ctrl+R")
        _add_dynamic_submenu(menu, "E&xport a chart", self._list_charts)
        self._add(menu, "&Export a report…", self._exports.export_report, "Ctrl+Shift+R", tabs.has_results)
        menu.addSeparator()
        self._add(menu, "Settin&gs…", status_bar.open_settings, "Ctrl+,")
        self._add(menu, "&Quit", self._window.close, "Ctrl+Q")

    def _fill_edit_menu(self, menu: QMenu) -> None:
        self._add(menu, "Copy as a &command", self._exports.copy_command, "Ctrl+Shift+C")
        _add_dynamic_submenu(menu, "Copy an &earlier command", self._list_commands)
        self._add(menu, "Copy as &Markdown", self._exports.copy_markdown, "Ctrl+Shift+M")
        menu.addSeparator()
        self._add(menu, "&Find a tensor", self._find_tensor, "Ctrl+F", self._tabs.current_checkpoint_panel)

    def _fill_view_menu(self, menu: QMenu, memory: MemoryStrip, log: LogPane) -> None:
        for number, (name, panel) in enumerate(self._tabs.panels.items(), start=1):
            self._add(menu, f"&{name}", partial(self._tabs.setCurrentWidget, panel), f"Ctrl+{number}")
        menu.addSeparator()
        self.show_memory = menu.addAction("Memory &strip", QKeySequence("Ctrl+Shift+S"))
        self.show_log = menu.addAction("&Log", QKeySequence("Ctrl+J"))
        for action, widget in ((self.show_memory, memory), (self.show_log, log)):
            action.setCheckable(True)
            action.setChecked(True)
            action.toggled.connect(widget.setVisible)
        log.close_requested.connect(self.show_log.toggle)
        menu.addSeparator()
        self.appearances, saved = QActionGroup(menu), theme.saved_appearance()
        for name, title in {"system": "S&ystem colours", "light": "L&ight", "dark": "Da&rk"}.items():
            action = self.appearances.addAction(self._add(menu, title, partial(self._choose_appearance, name)))
            action.setCheckable(True)
            action.setChecked(name == saved)

    def _fill_run_menu(self, menu: QMenu) -> None:
        self._add(menu, "&Run, or check again", lambda: self._tabs.current.start(), "F5")
        self._add(menu, "&Cancel", lambda: self._running_jobs()[0].cancel_button.click(), "Esc", self._running_jobs)
        for panel in self._tabs.panels.values():
            if buttons := panel.menu_buttons():
                menu.addSeparator()
            for title, button in buttons.items():
                self._add(menu, title, partial(self._click, panel, button), when=partial(_can_click, panel, button))

    def _fill_help_menu(self, menu: QMenu) -> None:
        self._add(menu, "&Self-test…", self._open_selftest)
        self._add(menu, "Open the &log file", open_log_file)
        self._add(menu, "&About Weighbridge", partial(show_about, self._window))

    def _add_menu(self, title: str) -> QMenu:
        menu = self._window.menuBar().addMenu(title)
        menu.aboutToShow.connect(self._grey_out_unavailable)
        menu.aboutToHide.connect(self._enable_all)
        return menu

    def _add(
        self,
        menu: QMenu,
        title: str,
        on_trigger: Callable[[], object],
        shortcut: str = "",
        when: Callable[[], object] = lambda: True,
    ) -> QAction:
        action = menu.addAction(title, QKeySequence(shortcut), lambda: when() and on_trigger())
        self._conditions[action] = when
        return action

    def _grey_out_unavailable(self) -> None:
        for action, when in self._conditions.items():
            action.setEnabled(bool(when()))

    def _enable_all(self) -> None:
        """Enable every action when the menus close, so that no keyboard shortcut is left disabled.

        A shortcut tests its action's condition when it is pressed.
        """
        for action in self._conditions:
            action.setEnabled(True)

    def _click(self, panel: Panel, button: QPushButton) -> None:
        self._tabs.setCurrentWidget(panel)
        button.click()

    def _running_jobs(self) -> list[ProgressView]:
        """Return the progress views whose jobs are running, with the visible ones first."""
        running = (view for view in self._window.findChildren(ProgressView) if view.job)
        return sorted(running, key=lambda view: not view.isVisible())

    def _close_current(self) -> None:
        if close := self._tabs.current.close_action():
            close()

    def _save_results(self) -> None:
        if bar := self._tabs.current_results_to_save():
            bar.save()

    def _find_tensor(self) -> None:
        if panel := self._tabs.current_checkpoint_panel():
            _focus_and_select(panel.reveal_search())

    def _list_recent(self, menu: QMenu) -> None:
        _add_entries(menu, self._open_bar.recent_lists.recent.entries, self._open_bar.open_path)
        if not menu.isEmpty():
            menu.addSeparator()
            menu.addAction("&Clear the list", self._open_bar.recent_lists.clear_recent)

    def _list_cached(self, menu: QMenu) -> None:
        _add_entries(menu, self._open_bar.recent_lists.cached.entries, self._open_bar.open_path)

    def _list_commands(self, menu: QMenu) -> None:
        newest_first = {command: command for command in reversed(self._exports.recent_commands)}
        _add_entries(menu, newest_first, self._exports.copy_command)

    def _list_charts(self, menu: QMenu) -> None:
        for chart in charts_in(self._window):
            if chart.widget.isVisible():
                fill_export_menu(menu.addMenu(chart.widget.accessibleName()), chart)

    def _choose_appearance(self, appearance: str) -> None:
        theme.change_appearance(self._window, appearance)
        with suppress(CannotWrite):
            settings.save(appearance=appearance)

    def _open_selftest(self) -> None:
        dialog = SelftestDialog(self._window, self._tabs.current.engine)
        dialog.finished.connect(dialog.deleteLater)
        dialog.open()


def _can_click(panel: Panel, button: QPushButton) -> bool:
    """Return whether the button would be visible and enabled if its panel were the current one."""
    return button.isVisibleTo(panel) and button.isEnabled()


def _focus_and_select(field: QLineEdit) -> None:
    field.setFocus()
    field.selectAll()


def _add_dynamic_submenu(menu: QMenu, title: str, fill: Callable[[QMenu], None]) -> QMenu:
    """Add a submenu that `fill` fills afresh each time it opens."""

    def refill() -> None:
        for nested in submenu.findChildren(QMenu):
            nested.deleteLater()
        submenu.clear()
        fill(submenu)
        if submenu.isEmpty():
            submenu.addAction("None").setEnabled(False)

    submenu = menu.addMenu(title)
    submenu.aboutToShow.connect(refill)
    return submenu


def _add_entries(menu: QMenu, entries: Mapping[str, str], on_chosen: Callable[[str], object]) -> None:
    """Add an action for each value and its text. Ampersands are doubled, since Qt reads one as a mnemonic."""
    width = _MAX_ENTRY_CHARACTERS * menu.fontMetrics().averageCharWidth()
    for value, title in list(entries.items())[:_MAX_LIST_ENTRIES]:
        shown = menu.fontMetrics().elidedText(text.printable(title), Qt.TextElideMode.ElideMiddle, width)
        menu.addAction(shown.replace("&", "&&"), partial(on_chosen, value))
