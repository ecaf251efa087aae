"""The run on show, and the saved ones that are laid over it."""

from itertools import count

from weighbridge.app.storage.saved_results import SavedResults


class Comparison:
    """`name` is that of the file that `shown` came from, and empty for a run that was taken here."""

    def __init__(self) -> None:
        self.shown: SavedResults | None = None
        self.name = ""
        self.overlays: dict[str, SavedResults] = {}

    def open(self, name: str, run: SavedResults) -> None:
        if self.shown is None:
            self.shown, self.name = run, name
        elif run not in self.overlays.values():
            self._overlay(name, run)

    def take(self, run: SavedResults) -> None:
        """A run that was opened makes way, and stays to be compared with."""
        if self.shown and self.name:
            self._overlay(self.name, self.shown)
        self.shown, self.name = run, ""

    def clear(self) -> None:
        """The overlays, or else the run itself."""
        if not self.overlays:
            self.shown, self.name = None, ""
        self.overlays = {}

    def _overlay(self, name: str, run: SavedResults) -> None:
        names = (name if number == 1 else f"{name} ({number})" for number in count(1))
        self.overlays[next(each for each in names if each not in self.overlays)] = run
