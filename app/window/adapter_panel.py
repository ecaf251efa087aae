"""The Adapter panel: is my adapter sound?"""

from PySide6.QtWidgets import QScrollArea, QWidget

from ...engine.results import Inspection
from ..tensor_index import TensorTable
from . import theme
from .bridge import Engine
from .charts import legend_label
from .checkpoint_panel import CheckpointPanel
from .module_map import ModuleMap
from .widgets import Card, column, holder, label, row

_MOST_MAP_HEIGHT = 230


class AdapterPanel(CheckpointPanel):
    scans_in_background = False  # An adapter is small, and should not wait for a model's scan.

    def __init__(self, engine: Engine, empty: QWidget) -> None:
        super().__init__(engine, empty)
        self.module_map = ModuleMap()
        self._scroller = QScrollArea(widgetResizable=True)
        self._scroller.setWidget(self.module_map)
        colours = theme.colours()
        legend = legend_label((colours.ok, "■", "finite"), (colours.error, "N", "NaN"), (colours.warning, "∞", "Inf"))
        map_card = Card(column(row(label("Layers and modules", "heading"), None, legend), self._scroller, spacing=2))
        side = column(map_card, (Card(column((self.findings, 1), self.scan_progress)), 1), spacing=10)
        self.arrange(row(), holder(side))

        self.module_map.row_clicked.connect(self.browser.select_row)
        self.browser.row_selected.connect(self.module_map.highlight)
        self.checked.connect(self.module_map.show_marks)
        self.checked.connect(self.scan_progress.hide)

    def show_checkpoint(self, inspection: Inspection, table: TensorTable) -> None:
        self.module_map.show_table(table)
        self._scroller.setFixedHeight(min(self.module_map.sizeHint().height() + 10, _MOST_MAP_HEIGHT))
        self.scan_progress.show()
        super().show_checkpoint(inspection, table)
