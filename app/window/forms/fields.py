"""One input widget for each kind of option. Its parsing, limits, choices and tooltip come from the declaration.

Every field has `values`, which returns request arguments by name or raises `InvalidOption`, and `on_change`.
All but the device's also have `show_values`, which takes such arguments.
"""

from collections.abc import Callable, Mapping
from typing import Any, cast

from PySide6.QtCore import Qt
from PySide6.QtGui import QStandardItem, QStandardItemModel
from PySide6.QtWidgets import QCheckBox, QComboBox, QLineEdit

from weighbridge.app.present.window_wording import for_window
from weighbridge.app.window.engine_client import EngineClient
from weighbridge.app.window.widgets.labels import tooltip
from weighbridge.engine.api.options import InvalidOption, Option

from .device_box import DeviceBox
from .path_edit import PathEdit

Slot = Callable[[], object]


def _help_tooltip(text: str) -> str:
    return tooltip(for_window(text) if "--" in text else text, wrap=True)  # Rewording them all would slow start-up.


class TextField(QLineEdit):
    """A field for a value such as `16k` or `24 GB`. While its text is invalid it is red, and its tooltip says why.

    With `required`, blank text is an error even if the option can be left out. Without `live`, a change is reported
    only when editing ends.
    """

    def __init__(self, option: Option, value: object = None, *, required: bool = False, live: bool = True) -> None:
        super().__init__(option.format(value))
        self._option, self._required, self._live = option, required, live
        self.setAccessibleName(option.label)
        self.setToolTip(_help_tooltip(option.help))
        self.textChanged.connect(self._validate)

    def value(self) -> Any:
        """Return the parsed value, or raise `InvalidOption`."""
        return self._option.parse(self.text(), required=self._required)

    def values(self) -> dict[str, Any]:
        return {self._option.name: self.value()}

    def show_values(self, values: Mapping[str, Any]) -> None:
        self.setText(self._option.format(values[self._option.name]))

    def on_change(self, slot: Slot) -> None:
        (self.textChanged if self._live else self.editingFinished).connect(slot)

    def _validate(self) -> None:
        problem = ""
        try:
            if self.text().strip():
                self.value()
        except InvalidOption as error:
            problem = error.reason
        self.setToolTip(_help_tooltip(problem or self._option.help))
        self.setProperty("invalid", bool(problem))
        self.style().polish(self)


class ChoiceField(QComboBox):
    """A drop-down list of values, given by title. If it is `editable`, any other value can be typed."""

    def __init__(self, option: Option, choices: Mapping[str, object], *, editable: bool = False) -> None:
        super().__init__(editable=editable, insertPolicy=QComboBox.InsertPolicy.NoInsert)
        self._option, self._choices = option, choices
        self.addItems(list(choices))
        self.setAccessibleName(option.label)
        self.setToolTip(_help_tooltip(option.help))

    def select(self, value: object) -> None:
        """Select the first entry that has this value, if there is one."""
        if value in (values := list(self._choices.values())):
            self.setCurrentIndex(values.index(value))

    def value(self) -> Any:
        """Return the selected value, or parse the typed one. That may raise `InvalidOption`."""
        text = self.currentText().strip()
        return self._choices[text] if text in self._choices else self._option.parse(text)

    def values(self) -> dict[str, Any]:
        return {self._option.name: self.value()}

    def show_values(self, values: Mapping[str, Any]) -> None:
        self.select(values[self._option.name])

    def on_change(self, slot: Slot) -> None:
        self.currentTextChanged.connect(slot)


class CombinedField(QComboBox):
    """A drop-down list in which each entry sets several options at once. Its tooltip has the help of them all."""

    def __init__(self, options: Mapping[str, Option], choices: Mapping[str, dict[str, Any]]) -> None:
        super().__init__()
        self._options, self._choices = options, choices
        self.names = tuple(dict.fromkeys(name for values in choices.values() for name in values))
        self.addItems(list(choices))
        self.setToolTip("".join(_help_tooltip(f"{options[n].label}: {options[n].help}") for n in self.names))

    def values(self) -> dict[str, Any]:
        return self._choices[self.currentText()]

    def show_values(self, values: Mapping[str, Any]) -> None:
        """Select the first entry that sets these values, if there is one."""
        for title, entry in self._choices.items():
            if all(values[name] == entry.get(name, self._options[name].default) for name in self.names):
                self.setCurrentText(title)
                return

    def insert_heading(self, heading: str, before: str) -> None:
        """Put a heading, which cannot be selected, above the entry with the title `before`."""
        item, font = QStandardItem(heading), self.font()
        font.setBold(True)
        item.setFont(font)
        item.setFlags(Qt.ItemFlag.NoItemFlags)
        cast(QStandardItemModel, self.model()).insertRow(self.findText(before), item)

    def on_change(self, slot: Slot) -> None:
        self.currentTextChanged.connect(slot)


class SwitchField(QCheckBox):
    """A check box for an option that is on or off."""

    def __init__(self, option: Option, text: str, *, checked: bool) -> None:
        super().__init__(text)
        self._option = option
        self.setChecked(checked)
        self.setToolTip(_help_tooltip(option.help))

    def values(self) -> dict[str, Any]:
        return {self._option.name: self.isChecked()}

    def show_values(self, values: Mapping[str, Any]) -> None:
        self.setChecked(values[self._option.name])

    def on_change(self, slot: Slot) -> None:
        self.toggled.connect(slot)


class PathField(PathEdit):
    """A field for an option that is a path. A change is reported when editing ends, never for half a path."""

    def __init__(self, option: Option, engine: EngineClient, accessible_name: str, placeholder: str = "") -> None:
        super().__init__(engine, accessible_name)
        self._option = option
        self.setPlaceholderText(placeholder or self.placeholderText())
        self.setToolTip(_help_tooltip(option.help))

    def values(self) -> dict[str, Any]:
        return {self._option.name: self._option.parse(self.text())}

    def show_values(self, values: Mapping[str, Any]) -> None:
        self.pick(values[self._option.name] or "")

    def on_change(self, slot: Slot) -> None:
        self.editingFinished.connect(slot)
        self.picked.connect(slot)


class DeviceField(DeviceBox):
    """A drop-down list of the engine's devices, for an option that names one."""

    def __init__(self, option: Option, engine: EngineClient) -> None:
        super().__init__(engine)
        self._option = option

    def values(self) -> dict[str, Any]:
        return {self._option.name: self.device}

    def on_change(self, slot: Slot) -> None:
        self.currentTextChanged.connect(slot)


Field = TextField | ChoiceField | CombinedField | SwitchField | PathField | DeviceField
