"""The verdict bar of the Model and Adapter panels, with a button for each remedy and next step."""

from collections.abc import Mapping

from PySide6.QtWidgets import QPushButton

from weighbridge.app.state.next_steps import Offer, Step
from weighbridge.app.window.widgets.verdict_bar import VerdictBar


class StepBar(VerdictBar):
    """A verdict bar that shows only the buttons of the steps that are on offer."""

    def __init__(self, buttons: Mapping[Step, QPushButton]) -> None:
        super().__init__(*buttons.values())
        self._steps = buttons
        self.show_offer(Offer((), None))  # All the buttons together are wider than a small window.

    def show_offer(self, offer: Offer) -> None:
        for step, button in self._steps.items():
            button.setVisible(step in offer.steps)
        self.recommend(self._steps[offer.best] if offer.best else None)
