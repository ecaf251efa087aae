"""The checkpoint that is open in a panel: its tensors, its check, and the findings to show."""

from collections.abc import Sequence
from dataclasses import replace

from weighbridge.app.present import check_verdict, sections, text
from weighbridge.app.present.blocks import Section
from weighbridge.app.present.check_verdict import Verdict as Verdict
from weighbridge.engine.api.events import Cancelled, Done, Event, Failed, ValuesScanned
from weighbridge.engine.api.findings import Finding, errors_in, has_error
from weighbridge.engine.api.requests import Check, DownloadAgain, Inspect
from weighbridge.engine.api.results.checkpoints import CheckReport, DamagedDownload, Inspection, NonFinite, ShardInfo
from weighbridge.engine.util.units import plural

from .tensor_index import TensorTable


class CheckpointState:
    """An open checkpoint, from its headers (`inspection`) to the end of its check (`report`).

    `partial_report` has the scan of the values while the comparison with the config is still running. `verdict`,
    `detail`, `findings` and `non_finite` are what the user should see at this moment. `is_busy` is true during a check
    or a download, and `is_restored` from a restart until the first check.
    """

    findings: Sequence[Finding]

    def __init__(self) -> None:
        self.inspection: Inspection | None = None
        self.table = TensorTable()
        self.report: CheckReport | None = None
        self.partial_report: CheckReport | None = None
        self.has_errors = self.is_busy = self.is_restored = False
        self._last_check: Check | None = None
        self._set_verdict(("note", ""), ())

    @property
    def is_local(self) -> bool:
        """Whether the weights are on the engine's disk. A model on the Hub is downloaded by its first check."""
        return self.inspection is not None and bool(not self.inspection.on_hub or self.report or self.partial_report)

    @property
    def is_readable(self) -> bool:
        """Whether a checkpoint is open and the header of every shard could be read."""
        return self.inspection is not None and not any(shard.fault for shard in self.inspection.parts)

    @property
    def last_check_verified_checksums(self) -> bool:
        """Whether the last check verified the checksums of the open checkpoint. If so, the next check should too."""
        last, opened = self._last_check, self.inspection
        return bool(last and opened and last.path == opened.path and last.checksums)

    @property
    def damaged_download(self) -> DamagedDownload | None:
        return self.report.damaged_download if self.report else None

    @property
    def last_healthy(self) -> str | None:
        """The earlier checkpoint of the same run to go back to, if the open one has a fault."""
        return self.report.resume_from if self.report else None

    def broken_shards(self) -> list[ShardInfo]:
        """Return the shards that an error among the current findings names."""
        files = {finding.file for finding in errors_in(self.findings)}
        return [shard for shard in self.inspection.parts if shard.file in files] if self.inspection else []

    @property
    def path_to_reopen(self) -> str:
        """The open checkpoint's path, or "". It is the local path if a check has downloaded the checkpoint."""
        opened = self.report or self.inspection
        return opened.path if opened else ""

    def open(self, inspection: Inspection, table: TensorTable) -> None:
        """Replace the open checkpoint with one whose headers have just been read."""
        self.inspection, self.table, self.has_errors = inspection, table, has_error(inspection.findings)
        self.report = self.partial_report = None
        self.is_busy = self.is_restored = False
        if inspection.on_hub:
            self._last_check = None
            self._show_status("Only the headers were read from the Hub.", "Download the weights to check their values.")

    def restore(self, inspection: Inspection, table: TensorTable) -> None:
        """Open a checkpoint after a restart. Its check waits until the user asks for it."""
        self.open(inspection, table)
        self.is_restored = True
        if not inspection.on_hub:
            detail = "It was open when you last closed Weighbridge. Only its headers have been read."
            self._show_status(f"This {inspection.kind} has not been checked yet.", detail)

    def close(self) -> None:
        self.inspection = self.report = self.partial_report = self._last_check = None
        self.table = TensorTable()
        self.has_errors = self.is_busy = self.is_restored = False
        self._set_verdict(("note", ""), ())

    def mark_outdated(self) -> None:
        """Replace the verdict with a warning that the findings may be out of date.

        Call this before opening the checkpoint again: if the opening fails, no new check runs.
        """
        self._set_verdict(
            ("warning", "The new check has not run, so these findings may be out of date."), self.findings
        )

    def begin_check(self, *, checksums: bool = False) -> Check:
        """Discard the last check's results, and return the request for a new check."""
        assert self.inspection
        self.report = self.partial_report = None
        self.is_busy, self.is_restored = True, False
        self._show_status("Scanning the values for NaN and Inf…")
        self._last_check = self.check_request(self.inspection.path, checksums=checksums)
        return self._last_check

    def check_request(self, path: str, *, checksums: bool) -> Check:
        """Build the request that `begin_check` returns. A subclass adds its own options."""
        return Check(path, checksums=checksums)

    def add_event(self, event: Event) -> None:
        """Update the findings with an event of the check that `begin_check` requested."""
        match event:
            case ValuesScanned(report):
                self.partial_report = report
                status = "The values are scanned. Comparing names and shapes with the config…"
                self._use_report(report, *check_verdict.of_headers(report.findings, status))
            case Done(CheckReport() as report):
                self.report, self.has_errors, self.is_busy = report, has_error(report.findings), False
                self._use_report(report, *check_verdict.of_report(report))
            case Failed(finding):
                self._end_early(finding)
            case Cancelled():
                self._end_early()

    def begin_download(self, repo_id: str) -> DownloadAgain:
        """Return the request that downloads the damaged files again from this repository."""
        assert self.report and self.report.damaged_download
        files, self.is_busy = self.report.damaged_download.files, True
        self.verdict = "note", f"Downloading {plural(len(files), 'file')} again…"
        self.detail = f"The {self.report.kind} is checked again afterwards."
        return DownloadAgain(self.report.path, files, repo_id)

    def end_download(self, failure: Finding | None = None) -> None:
        """Go back to the last check's findings, led by the reason why the download failed, if it did."""
        assert self.report
        self.is_busy = False
        self._use_report(self.report, *check_verdict.of_report(self.report))
        if failure:
            self.verdict, self.detail = ("error", check_verdict.cause(failure)), failure.remedy
            self.findings = (failure, *self.findings)

    def last_request(self) -> Check | Inspect:
        """Return the request whose results are shown. Raise ValueError if no checkpoint is open."""
        if not self.inspection:
            raise ValueError("No checkpoint is open in this panel.")
        return self._last_check or Inspect(self.inspection.path)

    def sections(self) -> list[Section]:
        """Return the checkpoint's summary and findings as sections of a report."""
        if not (opened := self.inspection):
            return []
        title, facts = f"{opened.kind.capitalize()}: {opened.name}", [("Path", opened.path), *text.summary(opened)]
        return [sections.checkpoint(title, facts, self.verdict, self.findings, self.report or self.partial_report)]

    def _end_early(self, *causes: Finding) -> None:
        assert self.inspection
        self.is_busy = False
        detail = check_verdict.cause(causes[0]) if causes else "The check was cancelled."
        if self.partial_report:
            message = "The values were scanned, but the comparison of the tensors with the config did not finish."
            with_causes = replace(self.partial_report, findings=(*causes, *self.partial_report.findings))
            self._use_report(with_causes, ("warning", message), detail)
        else:
            message = "The scan did not finish, so the values are unchecked."
            self._set_verdict(("warning", message), (*causes, *self.inspection.findings), detail)

    def _show_status(self, status: str, detail: str = "") -> None:
        assert self.inspection
        verdict, detail = check_verdict.of_headers(self.inspection.findings, status, detail)
        self._set_verdict(verdict, self.inspection.findings, detail)

    def _use_report(self, report: CheckReport, verdict: Verdict, detail: str) -> None:
        self._set_verdict(verdict, report.findings, detail, report.non_finite)
        self.table.add_scan(report)

    def _set_verdict(
        self, verdict: Verdict, findings: Sequence[Finding], detail: str = "", non_finite: Sequence[NonFinite] = ()
    ) -> None:
        self.verdict, self.detail, self.findings, self.non_finite = verdict, detail, findings, non_finite
