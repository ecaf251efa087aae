"""The files that --report and --save ask for. They are on this machine, whichever engine runs the job."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os.path import isdir, lexists
from pathlib import Path
from typing import Annotated

import typer

from weighbridge.app.client import inputs
from weighbridge.app.present import sections
from weighbridge.app.present.as_html import as_html
from weighbridge.app.present.as_markdown import as_markdown
from weighbridge.app.present.blocks import Section
from weighbridge.app.storage import saved_runs
from weighbridge.app.storage.atomic_write import with_suffix, write_whole
from weighbridge.engine.api.errors import CannotWrite, TargetExists, WeighbridgeError
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.paths import local_path

from .options import parsed

_RENDERERS = {".html": as_html, ".htm": as_html, ".md": as_markdown}


def _in_a_folder(text: str) -> Path:
    try:
        path = local_path(text)
    except WeighbridgeError as error:
        raise ValueError(str(error)) from error
    if not isdir(path.parent):  # noqa: PTH112 - Path's version raises where it may not look.
        raise ValueError(f"There is no folder {path.parent}.")
    return path


def _report_path(text: str) -> Path:
    if (path := _in_a_folder(text)).suffix.lower() not in _RENDERERS:
        raise ValueError(f"{text!r} must end in .html or .md.")
    return path


def _run_path(text: str) -> Path:
    return with_suffix(_in_a_folder(text), saved_runs.SUFFIX)


Report = Annotated[Path | None, parsed(_report_path, "FILE", "Also write a report: .html or .md.", "--report")]
Save = Annotated[Path | None, parsed(_run_path, "NAME", "Also write NAME.wbrun.json, which the window opens.")]
Replace = Annotated[bool, typer.Option("--force", help="Replace that file, if it exists.")]


@dataclass(frozen=True, slots=True)
class Outputs:
    """Made before the job, so that no long run ends in a refusal. `checkpoints` and `text` are what the job reads."""

    report: Path | None
    force: bool
    save: Path | None = None
    checkpoints: Sequence[str | None] = ()
    text: str | None = None

    def __post_init__(self) -> None:
        inputs.remember(*self.checkpoints, file=self.text)
        for path in filter(None, (self.report, self.save)):
            try:
                self._refuse_loss(path)
            except WeighbridgeError as error:
                raise typer.BadParameter(f"{error} {error.remedy}") from error

    def _refuse_loss(self, path: Path) -> None:
        inputs.refuse_overwriting(path)
        if lexists(path) and not self.force:
            raise TargetExists(f"{path} exists.", file=path, remedy="Add --force to replace it.")

    def write(self, described: Iterable[Section], run: saved_runs.SavedRun | None = None) -> list[Finding]:
        """A failure is a finding, so that the result is still printed."""
        contents, failures = {}, []
        if self.report:
            contents[self.report] = _RENDERERS[self.report.suffix.lower()]([*described, sections.setup()]).encode()
        if self.save and (run is None or run.is_empty):
            failures.append(
                CannotWrite(
                    "Nothing was measured, so nothing was saved.", file=self.save, remedy="See why above."
                ).finding
            )
        elif self.save and run:
            contents[self.save] = saved_runs.encode(run)
        for path, content in contents.items():
            try:
                self._refuse_loss(path)  # It may have appeared while the job ran.
                write_whole(path, content)
            except WeighbridgeError as error:
                failures.append(error.finding)
        return failures
