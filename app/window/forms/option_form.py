"""A form whose rows are options of a request. One call adds a row:

    form.add("lora_dropout", when=form.is_lora)

The option's declaration decides the kind of widget, and gives its label, default, limits, choices and tooltip.
A repeatable option has no widget, so its form must supply it.
"""

from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QComboBox, QFormLayout, QLayout, QSizePolicy, QWidget

from weighbridge.app.window.engine_client import EngineClient
from weighbridge.app.window.widgets.containers import Tabs
from weighbridge.app.window.widgets.layouts import as_widget, column, row, scroll_area
from weighbridge.engine.api.options import InvalidOption, options_of

from .fields import ChoiceField, CombinedField, DeviceField, Field, PathField, SwitchField, TextField
from .saved_fields import restore, shown_in

Condition = Callable[[], object]
_Field = TypeVar("_Field", bound=Field)


class OptionForm(QWidget):
    """The fields for some of a request class's options. `form["tokens"]` is the field of the option of that name."""

    changed = Signal()

    def __init__(self, request_type: type, engine: EngineClient, *, spacing: int = 6) -> None:
        super().__init__()
        self.options, self._engine = options_of(request_type), engine
        self.rows = QFormLayout(verticalSpacing=spacing)
        self.column = column(self.rows)
        self.setLayout(self.column)
        self._fields: dict[str, Field] = {}
        self._conditions: list[tuple[QFormLayout, QWidget | QLayout, Condition]] = []
        self._inactive: set[Field] = set()
        self.changed.connect(self._apply_conditions)

    def __getitem__(self, name: str) -> Any:
        return self._fields[name]

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def add_page(self, tabs: Tabs, title: str) -> None:
        """Start a tab of a long form. The rows that are added from now on go into it, and scroll if they must."""
        self.rows = QFormLayout(verticalSpacing=self.rows.verticalSpacing())
        self.rows.setContentsMargins(0, 8, 0, 0)
        page = scroll_area(as_widget(self.rows))
        page.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        tabs.addTab(page, title)

    def add(self, name: str, label: str = "", *, when: Condition | None = None, **field_settings: Any) -> Any:
        """Add a row for one option, and return its field. See `field` for the settings and `add_row` for `when`."""
        field = self.field(name, label, **field_settings)
        self.add_row("" if isinstance(field, SwitchField) else label or self.options[name].label, field, when=when)
        return field

    def add_row(self, label: str, content: QWidget | QLayout, *, when: Condition | None = None) -> None:
        """Add a row with a field, or a layout of fields.

        While `when` returns false the row is hidden, and its options are left out of `values`.
        """
        self.rows.addRow(label, content)
        if when:
            self._conditions.append((self.rows, content, when))
            self._apply_conditions()

    def add_pair(
        self, label: str, first: tuple[Field, int], second: tuple[Field, int], *, when: Condition | None = None
    ) -> None:
        """Add a row with two fields side by side, each with its share of the width."""
        self.add_row(label, row(first, second, spacing=6), when=when)

    def field(
        self,
        name: str,
        label: str = "",
        *,
        initial: object = None,
        titles: Mapping[Any, str] | None = None,
        choices: Mapping[str, object] | None = None,
        editable: bool = False,
        placeholder: str = "",
        required: bool = False,
        live: bool = True,
    ) -> Field:
        """Create the field for an option, without placing it.

        It starts at `initial`, or else at the option's default. `titles` gives the text to show for some of the
        declared choices, or for None, which leaves the option out. `choices` replaces the declared choices, and maps
        titles to values. The other arguments are those of `ChoiceField` and `TextField`.
        """
        option, titles = self.options[name], titles or {}
        initial = option.default if initial is None else initial
        if choices is None and option.choices:
            values = (None, *option.choices) if initial is None and not option.is_required else option.choices
            choices = {titles.get(value, value or "Default"): value for value in values}
        if choices is None and option.value_type is bool and initial is None:
            choices = {"Default": None, "On": True, "Off": False}
        field: Field
        if choices is not None:
            field = ChoiceField(option, choices, editable=editable)
            field.select(initial)
        elif option.value_type is bool:
            field = SwitchField(option, label or option.label, checked=bool(initial))
        else:
            field = TextField(option, initial, required=required, live=live)
            field.setPlaceholderText(placeholder)
        return self.register(field, name)

    def path_field(self, name: str, accessible_name: str, placeholder: str = "") -> PathField:
        """Create the field for an option that is a path, without placing it."""
        return self.register(PathField(self.options[name], self._engine, accessible_name, placeholder), name)

    def add_combined(self, label: str, choices: Mapping[str, dict[str, Any]]) -> CombinedField:
        """Add a drop-down list whose entries, given by title, each set several options."""
        field = CombinedField(self.options, choices)
        self.add_row(label, self.register(field, *field.names))
        return field

    def register(self, field: _Field, *names: str) -> _Field:
        """Make a field supply the options with these names, and emit `changed` when it changes."""
        self._fields |= dict.fromkeys(names, field)
        field.on_change(lambda: self.changed.emit())
        if isinstance(field, QComboBox):  # A long entry must not widen the form.
            field.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        return field

    def values(self, only: Container[str] | None = None) -> dict[str, Any]:
        """Return the request's arguments from the rows that apply, or `only` those named. May raise `InvalidOption`."""
        arguments: dict[str, Any] = {}
        for name, field in self._fields.items():
            if (only is None or name in only) and field not in self._inactive:
                arguments |= field.values()
        return {name: value for name, value in arguments.items() if only is None or name in only}

    def valid_values(self) -> dict[str, Any]:
        """Return the arguments from the rows that apply, leaving out any that are blank but required, or invalid."""
        arguments: dict[str, Any] = {}
        for name in self._fields:
            with suppress(InvalidOption):
                arguments |= self.values(only=[name])
        return arguments

    def show_values(self, values: Mapping[str, Any]) -> None:
        """Put a request's arguments into the fields. A field whose options are not all given is left as it is."""
        for field in dict.fromkeys(self._fields.values()):
            names = {name for name, each in self._fields.items() if each is field}
            if names <= values.keys() and not isinstance(field, DeviceField):
                field.show_values(values)

    def saved_texts(self) -> dict[str, str | bool]:
        """Return what each field shows, valid or not, by option. The device is left out: it may be gone."""
        return {name: shown_in(field) for name, field in self._fields.items() if not isinstance(field, DeviceField)}

    def restore_texts(self, texts: object) -> None:
        """Bring back what `saved_texts` returned. Whatever no longer suits its field is ignored."""
        for name, field in self._fields.items():
            if isinstance(field, DeviceField):
                field.lists_when_shown = False
            elif isinstance(texts, dict):
                restore(field, texts.get(name))
        self.changed.emit()

    def _apply_conditions(self) -> None:
        self._inactive = set()
        for rows, content, when in self._conditions:
            rows.setRowVisible(content, applies := bool(when()))
            if not applies:
                self._inactive |= {field for field in self._fields.values() if _contains(content, field)}


def _contains(content: QWidget | QLayout, field: Field) -> bool:
    return content is field or (isinstance(content, QLayout) and content.indexOf(field) >= 0)
