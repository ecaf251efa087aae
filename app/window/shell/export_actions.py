"""The menu actions that copy commands and Markdown, and export the HTML report."""

from weighbridge.app.present import sections
from weighbridge.app.present.as_html import as_html
from weighbridge.app.present.as_markdown import as_markdown
from weighbridge.app.present.blocks import CodeBlock, Picture, Section
from weighbridge.app.window.charts.chart_export import png_of
from weighbridge.app.window.engine_client import EngineClient
from weighbridge.app.window.panels.common.panel import Panel
from weighbridge.app.window.widgets.clipboard import copy_text
from weighbridge.app.window.widgets.notice import Notice
from weighbridge.app.window.widgets.save_dialog import save_as

from .panel_tabs import PanelTabs
from .status_bar import StatusBar


class ExportActions:
    def __init__(self, engine: EngineClient, tabs: PanelTabs, notice: Notice, status_bar: StatusBar) -> None:
        self._engine, self._tabs, self._notice, self._status_bar = engine, tabs, notice, status_bar

    @property
    def recent_commands(self) -> list[str]:
        """The command lines of the latest jobs, oldest first."""
        return list(self._engine.recent_commands)

    def copy_command(self, command: str | None = None) -> None:
        """Copy a command line to the clipboard. By default it is the one that runs the current panel's job."""
        try:
            command = command or self._engine.command_for(self._tabs.current.request())
        except ValueError as error:
            self._status_bar.flash(f"There is no command to copy. {error}")
        else:
            copy_text(command)
            self._status_bar.flash(f"Copied: {command}")

    def copy_markdown(self) -> None:
        """Copy a bug report: the current panel's results, any notice, the latest commands and the versions."""
        report = self._tabs.current.sections()
        if self._notice.finding:
            report.append(Section("Notice", [self._notice.finding]))
        if self.recent_commands:
            report.append(Section("Last commands", [CodeBlock("\n".join(self.recent_commands))]))
        copy_text(as_markdown([*report, sections.setup(self._status_bar.identity)]))
        self._status_bar.flash(
            "Copied this panel as Markdown. The text contains your paths, so read it before posting."
        )

    def html_report(self) -> str:
        """Return one HTML page with the results and the charts of every panel."""
        report = [section for panel in self._tabs.panels.values() for section in _sections_with_charts(panel)]
        return as_html([*report, sections.setup(self._status_bar.identity)])

    def export_report(self) -> None:
        save_as(self._tabs, "Export a report", "weighbridge-report", ".html", self.html_report().encode())


def _sections_with_charts(panel: Panel) -> list[Section]:
    """Return a panel's sections, with a picture of each chart that has data appended to the last section."""
    if not (report := panel.sections()):
        return []
    charts = [chart for chart in panel.report_charts() if chart.table().rows]
    pictures = [Picture(chart.widget.accessibleName(), png_of(chart)) for chart in charts]
    return [*report[:-1], Section(report[-1].title, [*report[-1].blocks, *pictures])]
