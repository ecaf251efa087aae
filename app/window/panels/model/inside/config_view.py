"""The Config tab: a model's config files, or a GGUF file's metadata, as a searchable tree."""

from collections.abc import Callable, Sequence

from PySide6.QtGui import QFont
from PySide6.QtWidgets import QHeaderView, QTreeWidgetItem

from weighbridge.app.present import description_text
from weighbridge.app.state.description import DescriptionState, named_fields
from weighbridge.app.window import theme
from weighbridge.app.window.widgets.labels import tooltip
from weighbridge.app.window.widgets.layouts import column
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.description import ConfigFile, ModelDescription
from weighbridge.engine.util.units import plural

from .description_view import DescriptionView
from .searchable_tree import SearchableTree, new_item

_LONG_VALUE_CHARACTERS = 30


class ConfigView(DescriptionView):
    def __init__(self, read_again: Callable[[], None]) -> None:
        fields = SearchableTree("fields and values", ("Field", "Value"))
        super().__init__(read_again, column(fields))
        self.fields = fields
        fields.tree.header().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)

    def findings_in(self, state: DescriptionState) -> list[Finding]:
        return state.config_findings

    def absence(self, description: ModelDescription) -> str:
        return "" if description.configs else description_text.NO_CONFIG

    @theme.redrawn
    def draw(self, description: ModelDescription, findings: Sequence[Finding]) -> None:
        marked: list[QTreeWidgetItem] = []
        files = [self._file_item(config, findings, marked) for config in description.configs]
        count = sum(len(config.fields) for config in description.configs)
        self.fields.show_items(files, marked, f"{plural(count, 'field')} in {plural(len(files), 'file')}")

    def _file_item(
        self, config: ConfigFile, findings: Sequence[Finding], marked: list[QTreeWidgetItem]
    ) -> QTreeWidgetItem:
        """Create a file's row with its fields below it, and add those that a finding names to `marked`."""
        named = named_fields(config, findings)
        ancestors = [new_item((config.name, description_text.config_remark(config)))]
        bold = self.font()
        bold.setWeight(QFont.Weight.DemiBold)
        ancestors[0].setFont(0, bold)
        for field in config.fields:
            item = new_item((field.path[-1], field.value), named.get(field.path))
            if field.path in named:
                marked.append(item)
            elif len(field.value) > _LONG_VALUE_CHARACTERS:
                item.setToolTip(1, tooltip(field.value, wrap=True))
            ancestors[len(field.path) :] = [item]
            ancestors[-2].addChild(item)
        return ancestors[0]
