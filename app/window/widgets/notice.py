"""A failure that belongs to no panel's results. It stays until dismissed, and blocks nothing."""

from collections.abc import Callable

from PySide6.QtWidgets import QSizePolicy

from weighbridge.engine.api.findings import Finding

from .basic import Card, button, column, row
from .findings_view import FindingsView

Tell = Callable[[Finding], None]


class Notice(Card):
    def __init__(self) -> None:
        super().__init__()
        self.finding: Finding | None = None
        self.view = FindingsView(most_height=120)
        self.fill(row((self.view, 1), column(button("Dismiss", self.dismiss), None)))
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Maximum)
        self.hide()

    def tell(self, finding: Finding) -> None:
        self.finding = finding
        self.view.show_findings([finding])
        self.show()

    def dismiss(self) -> None:
        self.finding = None
        self.hide()
