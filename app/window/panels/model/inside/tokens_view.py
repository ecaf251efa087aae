"""The Tokens tab: the special tokens with their ids and roles, and which of them stop generation."""

from collections.abc import Callable, Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QHeaderView

from weighbridge.app.present import description_text
from weighbridge.app.state.description import DescriptionState, named_tokens
from weighbridge.app.window import theme
from weighbridge.app.window.widgets.labels import ElidedLabel
from weighbridge.app.window.widgets.layouts import column
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.description import ModelDescription

from .description_view import DescriptionView
from .searchable_tree import SearchableTree, new_item

_TOKEN, _ID, _ROLE, _STOPS = range(4)
_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter


class TokensView(DescriptionView):
    def __init__(self, read_again: Callable[[], None]) -> None:
        tokens, stopping = SearchableTree("tokens, ids and roles", description_text.TOKEN_HEADERS), ElidedLabel()
        super().__init__(read_again, column(stopping, (tokens, 1), spacing=6))
        self.tokens, self.stopping = tokens, stopping
        tokens.tree.setRootIsDecorated(False)
        tokens.tree.headerItem().setTextAlignment(_ID, _RIGHT)
        header = tokens.tree.header()
        header.setStretchLastSection(False)
        for number in (_TOKEN, _ROLE):
            header.setSectionResizeMode(number, QHeaderView.ResizeMode.Stretch)
        for number in (_ID, _STOPS):
            header.resizeSection(number, self.fontMetrics().horizontalAdvance("000000") + 22)

    def findings_in(self, state: DescriptionState) -> list[Finding]:
        return state.token_findings

    def absence(self, description: ModelDescription) -> str:
        return "" if description.tokenizer else description_text.NO_TOKENIZER

    @theme.redrawn
    def draw(self, description: ModelDescription, findings: Sequence[Finding]) -> None:
        assert description.tokenizer
        tokens = description_text.in_order_of_use(description.tokenizer)
        named = named_tokens(tokens, findings)
        items = [new_item(description_text.token_cells(token), named.get(token.id)) for token in tokens]
        for item in items:
            item.setTextAlignment(_ID, _RIGHT)
        marked = [item for item, token in zip(items, tokens, strict=True) if token.id in named]
        self.stopping.setText(description_text.stopping(description.tokenizer))
        self.tokens.show_items(items, marked, description_text.token_count(description.tokenizer))
