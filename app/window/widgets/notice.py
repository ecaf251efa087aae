"""The banner above the panels, for a failure that is not part of any panel's results."""

from collections.abc import Callable

from PySide6.QtWidgets import QSizePolicy

from weighbridge.engine.api.findings import Finding

from .buttons import button
from .containers import Card
from .findings_view import FindingsView
from .layouts import column, row

Notify = Callable[[Finding], None]
"""A function that shows a finding in the banner."""


class Notice(Card):
    """A banner with one finding. It stays until it is dismissed, and the window remains usable meanwhile."""

    def __init__(self) -> None:
        super().__init__()
        self.finding: Finding | None = None
        self.view = FindingsView(max_height=120)
        self.set_content(row((self.view, 1), column(button("Dismiss", self.dismiss), None)))
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Maximum)
        self.hide()

    def show_finding(self, finding: Finding) -> None:
        self.finding = finding
        self.view.show_findings([finding])
        self.show()

    def dismiss(self) -> None:
        self.finding = None
        self.hide()
