"""What leaves the window: commands, reports and saved runs."""

from typing import TYPE_CHECKING

from weighbridge.app.client import inputs
from weighbridge.app.present import sections
from weighbridge.app.present.as_html import as_html
from weighbridge.app.present.as_markdown import as_markdown
from weighbridge.app.present.blocks import CodeBlock, Picture, Section
from weighbridge.app.storage import saved_results
from weighbridge.app.window.charts.chart_export import charts_in, png_of
from weighbridge.app.window.widgets.basic import copy
from weighbridge.app.window.widgets.path_fields import choose_local_files
from weighbridge.app.window.widgets.save_dialog import save_as
from weighbridge.engine.api.errors import WeighbridgeError, from_os_error
from weighbridge.engine.api.paths import local_path

if TYPE_CHECKING:
    from weighbridge.app.window.main_window import MainWindow, Panel


class Sharing:
    def __init__(self, window: "MainWindow") -> None:
        self._window = window

    def copy_command(self, command: str | None = None) -> None:
        """By default, that of the panel in front."""
        try:
            command = command or self._window.engine.command_for(self._window.panel.request())
        except ValueError as error:
            self._window.engine_bar.flash(f"There is no command to copy. {error}")
        else:
            copy(command)
            self._window.engine_bar.flash(f"Copied: {command}")

    def copy_markdown(self) -> None:
        window = self._window
        trouble = [Section("Notice", [window.notice.finding])] if window.notice.finding else []
        history = "\n".join(window.engine.history)
        commands = [Section("Last commands", [CodeBlock(history)])] if history else []
        copy(as_markdown([*window.panel.sections(), *trouble, *commands, sections.setup(window.engine_bar.identity)]))
        window.engine_bar.flash("Copied this panel as Markdown. It has your paths: read it before you post it.")

    def report(self) -> str:
        """Of every panel that has something to show."""
        found = [section for panel in self._window.panels.values() for section in _illustrated(panel)]
        return as_html([*found, sections.setup(self._window.engine_bar.identity)])

    def export_report(self) -> None:
        save_as(self._window, "Export a report", "weighbridge-report", ".html", self.report().encode())

    def choose_runs(self) -> None:
        kinds = f"Saved runs (*{saved_results.SUFFIX});;All files (*)"
        choose_local_files(self._window, "Open saved runs", self.open_run, kinds)

    def open_run(self, typed: str) -> None:
        window = self._window
        try:
            path = local_path(typed)
            run = saved_results.read(path)
        except (OSError, WeighbridgeError) as error:
            window.notice.tell((from_os_error(error) if isinstance(error, OSError) else error).finding)
            return
        inputs.remember_file(file=str(path))
        panel = window.kernels if run.sweep else window.fit
        panel.show_saved(saved_results.name_of(path), run)
        window.tabs.setCurrentWidget(panel)


def _illustrated(panel: "Panel") -> list[Section]:
    if not (found := panel.sections()):
        return []
    pictures = [Picture(each.widget.accessibleName(), png_of(each)) for each in charts_in(panel) if each.table().rows]
    return [*found[:-1], Section(found[-1].title, [*found[-1].blocks, *pictures])]
