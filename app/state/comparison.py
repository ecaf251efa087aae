"""The sweep or measurement that a panel shows, and the saved results that are overlaid on it."""

from itertools import count

from weighbridge.app.storage.saved_results import SavedResults


class Comparison:
    """The main results of a chart, and the overlays that they are compared with, by name.

    `name` is the name of the file that `shown` was opened from. It is empty for results that were just measured.
    """

    def __init__(self) -> None:
        self.shown: SavedResults | None = None
        self.name = ""
        self.overlays: dict[str, SavedResults] = {}
        self._previous: tuple[str, SavedResults] | None = None

    @property
    def can_save(self) -> bool:
        return bool(self.shown and not self.shown.is_empty)

    def open(self, name: str, results: SavedResults) -> None:
        """Show results from a file, as an overlay if other results are already shown."""
        if self.shown is None:
            self.shown, self.name = results, name
        elif results not in self.overlays.values():
            self._add_overlay(name, results)

    def show_measured(self, results: SavedResults, *, is_first: bool, keep_previous: bool = True) -> None:
        """Show a running job's results so far. If the results shown came from a file, they become an overlay.

        `is_first` marks a job's first results. The results that they replace are kept for `restore_previous`, unless
        `keep_previous` is false.
        """
        if is_first:
            self._previous = (self.name, self.shown) if self.shown and keep_previous else None
        if self.shown and self.name:
            self._add_overlay(self.name, self.shown)
        self.shown, self.name = results, ""

    def restore_previous(self) -> bool:
        """Show the results that an unfinished job replaced. Return False if there are none."""
        previous, self._previous = self._previous, None
        if previous is None:
            return False
        self.name, self.shown = previous
        self.overlays = {name: other for name, other in self.overlays.items() if other is not self.shown}
        return True

    def clear(self) -> None:
        """Remove the overlays. If there are none, remove the main results."""
        if not self.overlays:
            self.shown, self.name = None, ""
        self.overlays = {}

    def all_results(self) -> list[tuple[str, SavedResults]]:
        """Return the main results and then the overlays, each with its name, leaving out any that are empty."""
        named = [(self.name, self.shown), *self.overlays.items()]
        return [(name, results) for name, results in named if results and not results.is_empty]

    def _add_overlay(self, name: str, results: SavedResults) -> None:
        candidates = (name if number == 1 else f"{name} ({number})" for number in count(1))
        self.overlays[next(each for each in candidates if each not in self.overlays)] = results
