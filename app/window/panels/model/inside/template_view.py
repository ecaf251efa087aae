"""The Chat template tab: the prompt that the template makes of a sample chat, and its source, with tokens marked."""

import re
from collections.abc import Callable, Sequence
from functools import cache

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QFont, QTextBlockFormat, QTextCharFormat, QTextCursor, QTextOption
from PySide6.QtWidgets import QRadioButton

from weighbridge.app.present import description_text
from weighbridge.app.present.text import printable
from weighbridge.app.state.description import DescriptionState, named_line, named_tokens, split_at_tokens
from weighbridge.app.window import theme
from weighbridge.app.window.widgets.labels import ElidedLabel, code_view, tooltip
from weighbridge.app.window.widgets.layouts import column, row
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.description import ModelDescription, SpecialToken

from .description_view import DescriptionView


class TemplateView(DescriptionView):
    def __init__(self, read_again: Callable[[], None]) -> None:
        content = column(spacing=6)
        super().__init__(read_again, content)
        self.chat_button, self.source_button = QRadioButton("Sample chat"), QRadioButton("Source")
        self.text, self.origin, self.legend = code_view("Chat template"), ElidedLabel("muted"), ElidedLabel("muted")
        self.text.setProperty("role", "field")
        self.origin.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self.chat_button.setChecked(True)
        for each in (self.chat_button, self.source_button):
            each.clicked.connect(self._on_choice)
        content.addLayout(row(self.chat_button, self.source_button, (self.origin, 1), spacing=14))
        content.addWidget(self.text, 1)
        content.addWidget(self.legend)
        self._wants_source = False

    def findings_in(self, state: DescriptionState) -> list[Finding]:
        return state.template_findings

    def absence(self, description: ModelDescription) -> str:
        return "" if description.chat_template.source else description_text.NO_TEMPLATE

    @theme.redrawn
    def draw(self, description: ModelDescription, findings: Sequence[Finding]) -> None:
        template = description.chat_template
        shows_source = self._wants_source or not template.prompt
        self.chat_button.setEnabled(bool(template.prompt))
        (self.source_button if shows_source else self.chat_button).setChecked(True)
        self.origin.setText(description_text.template_origin(template))
        self.legend.setText(description_text.template_legend(description, shows_source=shows_source))
        tokens = description.tokenizer.special_tokens if description.tokenizer else ()
        self._show_line_ends(not shows_source)
        self._write(template.source if shows_source else template.prompt, tokens, named_tokens(tokens, findings))
        if shows_source and (line := named_line(findings)):
            self._mark_line(line)

    def _on_choice(self) -> None:
        self._wants_source = self.source_button.isChecked()
        if self.drawn:
            self.draw(*self.drawn)

    def _show_line_ends(self, is_shown: bool) -> None:
        option = self.text.document().defaultTextOption()
        option.setFlags(QTextOption.Flag.ShowLineAndParagraphSeparators if is_shown else QTextOption.Flag(0))
        self.text.document().setDefaultTextOption(option)

    def _write(self, text: str, tokens: Sequence[SpecialToken], named: dict[int, Finding]) -> None:
        self.text.clear()
        cursor = QTextCursor(self.text.document())
        format_of = cache(lambda token: _token_format(token, named.get(token.id)) if token else QTextCharFormat())
        cursor.beginEditBlock()
        for piece, token in split_at_tokens(text, tokens):
            escaped = re.sub(r"[^\n\t]+", lambda match: printable(match[0]), piece)
            cursor.insertText(escaped, format_of(token))
        cursor.endEditBlock()
        self.text.moveCursor(QTextCursor.MoveOperation.Start)

    def _mark_line(self, line: int) -> None:
        if (block := self.text.document().findBlockByNumber(line - 1)).isValid():
            marking, cursor = QTextBlockFormat(), QTextCursor(block)
            marking.setBackground(theme.translucent(theme.colours().error, 0.16))
            cursor.setBlockFormat(marking)
            self.text.setTextCursor(cursor)


def _token_format(token: SpecialToken, finding: Finding | None) -> QTextCharFormat:
    """Shade a token, make it bold if it stops generation, and underline it in the colour of a finding that names it."""
    colours, style = theme.colours(), QTextCharFormat()
    colour = colours.for_severity(finding.severity) if finding else colours.accent
    style.setForeground(QColor(colour))
    style.setBackground(theme.translucent(colour, 0.14))
    style.setFontWeight(QFont.Weight.Bold if token.stops else QFont.Weight.Normal)
    style.setFontUnderline(finding is not None)
    _, token_id, role, _ = description_text.token_cells(token)
    style.setToolTip(tooltip(" · ".join(filter(None, (f"Id {token_id}", role, "stops generation" * token.stops)))))
    return style
