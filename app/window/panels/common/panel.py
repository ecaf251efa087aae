"""The interface between the window and its panels."""

from collections.abc import Callable
from typing import Any, ClassVar

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QPushButton, QWidget

from weighbridge.app.present.blocks import Section
from weighbridge.app.state.tensor_index import TensorTable
from weighbridge.app.storage.saved_results import SavedResults
from weighbridge.app.window.charts.chart_export import Exportable, charts_in
from weighbridge.app.window.engine_client import EngineClient
from weighbridge.app.window.widgets.notice import Notify
from weighbridge.app.window.widgets.recent_list import RecentLists
from weighbridge.engine.api.requests import Request
from weighbridge.engine.api.results.checkpoints import Inspection


class PanelContext(QObject):
    """What the window gives every panel: the engine, a way to report a failure, and signals that all panels share."""

    open_requested = Signal(str)
    """A panel emits this to have the window open a path."""
    fit_requested = Signal(object)
    """A panel emits this, with values for fields of `Fit`, to have the window plan that run."""
    panel_requested = Signal(str)
    """A panel emits this, with a panel's name, to have the window show that panel."""
    diff_requested = Signal(str, str)
    """Carries a base model and a model that was made from it, which the Diff panel then compares."""
    monitor_requested = Signal(object)
    """Carries the `Fit` request of a run that the user is about to start, which the Monitor panel then waits for."""
    choose_folder_requested = Signal()
    choose_saved_results_requested = Signal()
    sample_requested = Signal()
    sample_written = Signal(object)
    """Carries the `SamplePaths` of the sample that is about to be opened."""
    model_changed = Signal(object)
    """Carries the `Inspection` of the model that was opened in the Model panel, or None when it is closed."""
    model_restored = Signal(object)
    """Carries the `Inspection` of the model that a restart has opened again. No job should start because of it."""
    model_merged = Signal(str, str)
    """Carries a base model and the model that was just written by merging an adapter into it."""

    def __init__(self, parent: QObject, engine: EngineClient, notify: Notify, recent_lists: RecentLists) -> None:
        super().__init__(parent)
        self.engine, self.notify, self.recent_lists = engine, notify, recent_lists


class Panel(QWidget):
    """One tab of the window. A subclass sets `name`, and implements `start`, `request` and `sections`.

    Keep its state in `app.state`, and decorate the methods that draw in colour with `theme.redrawn`.
    """

    name: ClassVar[str]
    """The tab's title. settings.json stores it too."""
    errors_changed = Signal(bool)
    """Emit this to add or remove the error mark on the panel's tab."""

    def __init__(self, context: PanelContext) -> None:
        super().__init__()
        self.context, self.engine = context, context.engine

    def start(self) -> None:
        """Run the panel's main job. F5 calls this."""
        raise NotImplementedError

    def request(self) -> Request[Any]:
        """Return the request that "Copy as a command" should copy, or raise a ValueError that says what is missing."""
        raise NotImplementedError

    def sections(self) -> list[Section]:
        """Return the panel's results as sections of a report, or an empty list if it has none."""
        raise NotImplementedError

    def report_charts(self) -> list[Exportable]:
        """Return the charts that belong with `sections` in a report."""
        return charts_in(self)

    def close_action(self) -> Callable[[], None] | None:
        """Return the function that closes what is open in the panel, or None if nothing is. Ctrl+W calls it."""
        return None

    def menu_buttons(self) -> dict[str, QPushButton]:
        """Return the buttons that the Run menu should also offer, by the text of their menu entries."""
        return {}

    def saved_state(self) -> dict[str, Any]:
        """Return what is open and what is typed in the panel, as JSON values, for `restore_state` after a restart."""
        return {}

    def restore_state(self, saved: dict[str, Any]) -> None:
        """Bring back what `saved_state` returned, without starting a heavy job or showing the panel.

        `saved` comes from a file that the user may have edited, and its paths may be gone.
        """

    def offer_checkpoint(self, inspection: Inspection, table: TensorTable) -> bool:
        """Show a checkpoint that the user opened, if it is of this panel's kind. Return whether it was."""
        return False

    def offer_training_config(self, path: str) -> bool:
        """Start reading a training config that the user opened, if this panel uses them. Return whether it does."""
        return False

    def offer_fit_settings(self, settings: dict[str, Any]) -> bool:
        """Plan a run with these values for fields of `Fit`, if this panel plans runs. Return whether it does."""
        return False

    def offer_run(self, path: str) -> bool:
        """Start explaining a recording, a snapshot or a log, if this panel explains them. Return whether it does."""
        return False

    def offer_saved_results(self, name: str, results: SavedResults) -> bool:
        """Show saved results that the user opened, if they are of this panel's kind. Return whether they were."""
        return False
