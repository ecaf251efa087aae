"""The checkpoints that have been checked in a run's output folder."""

from dataclasses import replace

from weighbridge.app.present.blocks import Block, Paragraph, Section
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import WatchFolder, Writer
from weighbridge.engine.api.results.watching import CheckedCheckpoint, FolderNews
from weighbridge.engine.util.units import abbreviated_list, plural


class WatchedFolder:
    """One output folder. `checked` has each checkpoint's latest result by name, even if it has since been deleted.

    A folder that was restored after a restart `is_paused` until the user asks for its checkpoints to be checked.
    """

    def __init__(self, folder: str, *, is_paused: bool = False) -> None:
        self.folder, self.is_paused = folder, is_paused
        self.checked: dict[str, CheckedCheckpoint] = {}
        self._news = FolderNews(exists=True)

    def request(self, writer: Writer) -> WatchFolder:
        return WatchFolder(self.folder, tuple(each.fingerprint for each in self.checked.values()), writer)

    def add(self, news: FolderNews) -> Finding | None:
        """Take in one look at the folder. If it found the first bad checkpoint, return what to tell the user."""
        was_healthy, self._news = self.first_bad is None, news
        if news.checked:
            self.checked[news.checked.name] = news.checked
        return self._alarm() if was_healthy else None

    @property
    def first_bad(self) -> CheckedCheckpoint | None:
        return min((each for each in self.checked.values() if each.errors), key=lambda each: each.step, default=None)

    @property
    def last_healthy(self) -> CheckedCheckpoint | None:
        """The latest checkpoint that was checked, or the latest before the first bad one."""
        bad = self.first_bad
        healthy = (each for each in self.checked.values() if not bad or each.step < bad.step)
        return max(healthy, key=lambda each: each.step, default=None)

    @property
    def verdict(self) -> tuple[str, str]:
        """A severity, and a sentence or two on the checkpoints so far."""
        if bad := self.first_bad:
            return "error", f"{bad.name} is the first bad checkpoint. {self._about_last_healthy()}".rstrip()
        if latest := self.last_healthy:
            return "ok", f"{plural(len(self.checked), 'checkpoint')} checked, up to {latest.name}: no errors."
        if self.is_paused:
            return "note", "This folder was watched last time. Press Resume to check its checkpoints."
        if not self._news.exists:
            return "note", "The folder does not exist. It will be watched once the run creates it."
        if self._news.waiting:
            return "note", "A checkpoint is checked once its files have stopped changing."
        return "note", "There is no checkpoint yet. Names such as checkpoint-500 and epoch_3.pt count."

    @property
    def waiting_text(self) -> str:
        return f"Waiting for {abbreviated_list(self._news.waiting, 2)}" if self._news.waiting else ""

    def sections(self) -> list[Section]:
        severity, sentence = self.verdict
        blocks: list[Block] = [Paragraph(sentence, severity), *(self.first_bad.errors if self.first_bad else ())]
        return [Section(f"Checkpoints in {self.folder}", blocks)] if self.checked else []

    def _about_last_healthy(self) -> str:
        return f"The last healthy one was {self.last_healthy.name}." if self.last_healthy else ""

    def _alarm(self) -> Finding | None:
        if not (bad := self.first_bad):
            return None
        remedy = f"Do not resume from it. {self._about_last_healthy()}".rstrip()
        return replace(bad.errors[0], message=f"{bad.name} is bad. {bad.errors[0].message}", remedy=remedy)
