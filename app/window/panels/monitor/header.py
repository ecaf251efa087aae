"""The top of the Monitor panel: the verdict, what it is about, and what can be done next."""

from collections.abc import Callable

from PySide6.QtWidgets import QComboBox

from weighbridge.app.state import run_steps
from weighbridge.app.state.awaited_run import AwaitedRun
from weighbridge.app.state.monitor import MonitorState
from weighbridge.app.state.watched_folder import WatchedFolder
from weighbridge.app.window.panels.common.panel import PanelContext
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.labels import tooltip
from weighbridge.app.window.widgets.verdict_bar import VerdictBar
from weighbridge.engine.util.units import plural

_NOTHING_OPEN = ("note", "No run is open."), "Record a run, or drop a recording, a memory snapshot or a log here."
_WAITING = ("note", "Waiting for your run, which will be followed as soon as it starts.")
_PAUSED = "Press Resume to plan it and check its checkpoints"


class MonitorBar(VerdictBar):
    """The Monitor panel's verdict, with buttons that lead to a checkpoint and to the Fit panel.

    `chooser` lists a recording's ranks or a snapshot's devices, and is hidden unless there are several.
    """

    def __init__(self, context: PanelContext, *, on_read: Callable[[], None], on_close: Callable[[], None]) -> None:
        self.chooser = QComboBox(sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.chooser.setAccessibleName("Rank or device")
        self.fit_button = button("", lambda: context.fit_requested.emit(self._fit_settings))
        self.checkpoint_button = button("", lambda: context.open_requested.emit(self._checkpoint_path))
        self.reload_button, self.close_button = button("", on_read), button("Close", on_close)
        super().__init__(self.chooser, self.checkpoint_button, self.fit_button, self.reload_button, self.close_button)
        self._fit_settings: object = None
        self._checkpoint_path = ""

    def show_state(self, state: MonitorState, watched: WatchedFolder | None, awaited: AwaitedRun | None) -> None:
        source, is_paused = state.source, state.is_paused or bool(watched and watched.is_paused)
        if awaited and not (watched and watched.first_bad):
            self.show_verdict(_WAITING, f"Its recording will be in {awaited.folder}")
        elif verdict := run_steps.verdict(state, watched):
            self.show_verdict(verdict, _about(state) or (watched.folder if watched else ""))
        else:
            self.show_verdict(*_NOTHING_OPEN)
        self.reload_button.setText("Resume" if is_paused else "Read again")
        self.reload_button.setVisible(is_paused or bool(source and source.text is None))
        self.close_button.setText("Stop waiting" if awaited else "Close")
        self.close_button.setVisible(bool(source or awaited))
        self._show_next_steps(state, watched, is_paused=is_paused)
        if run := state.run:
            self._show_choices([f"Rank {rank}" for rank in run.ranks], f"Rank {run.rank}")
        else:
            self._show_choices([f"GPU {device.index}" for device in state.snapshot_devices], self.chooser.currentText())

    def _show_next_steps(self, state: MonitorState, watched: WatchedFolder | None, *, is_paused: bool) -> None:
        self._fit_settings = run_steps.settings_for_fit(state)
        self.fit_button.setVisible(self._fit_settings is not None)
        self.fit_button.setText("Plan a run that fits" if state.ran_out_of_memory else "Plan in Fit")
        self.fit_button.setToolTip(
            "Fill the Fit form with what is known of this run, and any change that makes it fit."
        )
        checkpoint = run_steps.checkpoint_to_open(state, watched)
        self.checkpoint_button.setVisible(bool(checkpoint))
        if checkpoint:
            run_folder = run_steps.run_folder_to_open(state, checkpoint)
            self._checkpoint_path = run_folder or checkpoint.path
            which = "last healthy" if checkpoint.is_fallback else "latest"
            self.checkpoint_button.setText("Open its checkpoints" if run_folder else f"Open the {which} checkpoint")
            self.checkpoint_button.setToolTip(tooltip(self._checkpoint_path))
        if state.ran_out_of_memory and not (checkpoint and checkpoint.is_fallback):
            self.recommend(self.fit_button)
        else:
            self.recommend(self.checkpoint_button if checkpoint else self.reload_button if is_paused else None)

    def _show_choices(self, titles: list[str], current: str) -> None:
        if titles != [self.chooser.itemText(number) for number in range(self.chooser.count())]:
            self.chooser.clear()
            self.chooser.addItems(titles)
        self.chooser.setCurrentText(current)
        self.chooser.setVisible(len(titles) > 1)


def _about(state: MonitorState) -> str:
    """Say what is open, and how much of it there is."""
    facts = [_PAUSED] if state.is_paused and state.run else []
    facts += [state.source.path] if state.source else []
    facts += [plural(state.run.step_count, "step")] if state.run else []
    facts += ["following"] if state.is_followed and not state.problem else []
    return " · ".join(facts)
