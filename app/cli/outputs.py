"""The files that --report and --save ask for. They are written on this machine, whichever engine runs the job."""

from collections.abc import Callable, Iterable
from os.path import isdir, lexists
from pathlib import Path
from typing import Annotated, Any

import typer

from weighbridge.app.client import inputs
from weighbridge.app.present import sections
from weighbridge.app.present.as_html import as_html
from weighbridge.app.present.as_markdown import as_markdown
from weighbridge.app.present.blocks import Section
from weighbridge.app.storage import saved_results
from weighbridge.app.storage.atomic_write import with_suffix, write_atomically
from weighbridge.engine.api.errors import CannotWrite, TargetExists, WeighbridgeError
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.paths import local_path
from weighbridge.engine.api.requests import Request

from .options import typer_parser

_RENDERERS = {".html": as_html, ".htm": as_html, ".md": as_markdown}


def _parse_output_path(text: str) -> Path:
    """Parse the path of a file to write, whose folder must exist."""
    try:
        path = local_path(text)
    except WeighbridgeError as error:
        raise ValueError(str(error)) from error
    if not isdir(path.parent):  # noqa: PTH112 - Path.is_dir raises when permission is denied.
        raise ValueError(f"The folder {path.parent} does not exist.")
    return path


@typer_parser
def _parse_report_path(text: str) -> Path:
    if (path := _parse_output_path(text)).suffix.lower() not in _RENDERERS:
        raise ValueError(f"{text!r} must end in .html or .md.")
    return path


@typer_parser
def _parse_results_path(text: str) -> Path:
    return with_suffix(_parse_output_path(text), saved_results.SUFFIX)


Report = Annotated[
    Path | None, typer.Option(parser=_parse_report_path, metavar="FILE", help="Also write a report, as .html or .md.")
]
Save = Annotated[
    Path | None,
    typer.Option(
        parser=_parse_results_path, metavar="NAME", help="Save the results as NAME.wbrun.json, for the window to open."
    ),
]
ReplaceFiles = Annotated[bool, typer.Option("--force", help="Replace an output file that already exists.")]


class Outputs:
    """The files that a command will write once its jobs are done.

    Create it before running `requests`: it rejects an existing file or an input at once, not after a long job.
    """

    def __init__(self, *requests: Request[Any], report: Path | None, save: Path | None = None, force: bool) -> None:
        self._report, self._save, self._force = report, save, force
        for request in requests:
            inputs.remember_request(request)
        for path in filter(None, (report, save)):
            try:
                self._refuse_overwriting(path)
            except WeighbridgeError as error:
                raise typer.BadParameter(f"{error} {error.remedy}") from error

    def _refuse_overwriting(self, path: Path) -> None:
        inputs.refuse_overwriting(path)
        if lexists(path) and not self._force:
            raise TargetExists(f"{path} already exists.", file=path, remedy="Add --force to replace it.")

    def write(
        self, build_sections: Callable[[], Iterable[Section]], results: saved_results.SavedResults | None = None
    ) -> list[Finding]:
        """Write the files that were asked for. Failures are returned, so that the job's result is still printed."""
        contents, failures = {}, []
        if self._report:
            render = _RENDERERS[self._report.suffix.lower()]
            contents[self._report] = render([*build_sections(), sections.setup()]).encode()
        if self._save and results and not results.is_empty:
            contents[self._save] = saved_results.encode(results)
        elif self._save:
            remedy = "Fix what stopped the measurement, and run the command again."
            nothing = CannotWrite("Nothing was measured, so nothing was saved.", file=self._save, remedy=remedy)
            failures.append(nothing.finding)
        for path, content in contents.items():
            try:
                self._refuse_overwriting(path)  # The file may have appeared while the job ran.
                write_atomically(path, content)
            except WeighbridgeError as error:
                failures.append(error.finding)
        return failures
