"""Colours, and the style sheet that uses them."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import wraps
from importlib.resources import files
from string import Template
from typing import Concatenate, ParamSpec, TypeVar

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QIcon, QPalette
from PySide6.QtWidgets import QApplication, QWidget

from weighbridge.app.storage import settings

_RESOURCES = files("weighbridge.resources")
_Widget = TypeVar("_Widget", bound=QWidget)
_Arguments = ParamSpec("_Arguments")


@dataclass(frozen=True, slots=True)
class Colours:
    window: str
    surface: str
    border: str
    text: str
    muted: str
    faint: str
    accent: str
    on_accent: str
    selection: str
    ok: str
    warning: str
    error: str
    second: str

    def of(self, severity: str) -> str:
        return {"error": self.error, "warning": self.warning, "ok": self.ok}.get(severity, self.accent)


_LIGHT = Colours(
    window="#f3f4f7",
    surface="#ffffff",
    border="#d9dde5",
    text="#1b2230",
    muted="#626c7e",
    faint="#aab1be",
    accent="#2563d9",
    on_accent="#ffffff",
    selection="#dbe7fd",
    ok="#15803d",
    warning="#b45f06",
    error="#cf2434",
    second="#8347d9",
)
_DARK = Colours(
    window="#16191f",
    surface="#1f242c",
    border="#363d49",
    text="#e5e8ee",
    muted="#98a2b3",
    faint="#596273",
    accent="#6aa1ff",
    on_accent="#10151d",
    selection="#2a3f63",
    ok="#4cc47c",
    warning="#f0a840",
    error="#ff6f7a",
    second="#b590f5",
)


def colours() -> Colours:
    """Those that `apply_palette` chose."""
    return _DARK if QApplication.palette().window().color().lightness() < 128 else _LIGHT


def series(number: int) -> str:
    """Colours for many lines on one chart, a golden angle apart."""
    return QColor.fromHsl((220 + round(137.5 * number)) % 360, 170, 165 if colours() is _DARK else 105).name()


def overlay(number: int) -> str:
    """For saved runs, apart from the colours that mean something on the same chart."""
    return QColor.fromHsl((325, 185, 55, 0, 100)[number % 5], 170, 160 if colours() is _DARK else 95).name()


def tint(colour: str, alpha: float) -> QColor:
    tinted = QColor(colour)
    tinted.setAlphaF(alpha)
    return tinted


def icon() -> QIcon:
    return QIcon(str(_RESOURCES / "icon.svg"))


def redrawn(draw: Callable[Concatenate[_Widget, _Arguments], None]) -> Callable[Concatenate[_Widget, _Arguments], None]:
    """For a method that paints with the colours of the moment. When they change, its last call is made again."""

    @wraps(draw)
    def remembering(widget: _Widget, /, *arguments: _Arguments.args, **options: _Arguments.kwargs) -> None:
        vars(widget).setdefault("_redraws", {})[draw] = arguments, options
        draw(widget, *arguments, **options)

    return remembering


def appearance() -> str:
    saved = settings.load().get("appearance")
    return saved if saved in ("light", "dark") else "system"


def follow(window: QWidget, name: str) -> None:
    """Take on the light or the dark colours, or those that the system now has."""
    before = colours()
    apply_palette(name)
    if colours() is not before:
        apply_style_sheet(window)
        for widget in window.findChildren(QWidget):
            for draw, (arguments, options) in list(vars(widget).get("_redraws", {}).items()):
                draw(widget, *arguments, **options)


def apply_palette(name: str) -> None:
    is_system_dark = QApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark
    chosen = _DARK if name == "dark" or (name == "system" and is_system_dark) else _LIGHT
    palette = QPalette(QColor(chosen.surface), QColor(chosen.window))
    role = QPalette.ColorRole
    for colour, roles in (
        (chosen.surface, (role.Base, role.ToolTipBase)),
        (chosen.text, (role.Text, role.WindowText, role.ButtonText, role.HighlightedText, role.ToolTipText)),
        (chosen.muted, (role.PlaceholderText,)),
        (chosen.selection, (role.Highlight,)),
        (chosen.accent, (role.Link, role.Accent)),
    ):
        for each in roles:
            palette.setColor(each, QColor(colour))
    for each in (role.Text, role.WindowText, role.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, each, QColor(chosen.muted))
    QApplication.setPalette(palette)


def apply_style_sheet(window: QWidget) -> None:
    """Do this last: under a style sheet, each widget is styled anew whenever it gets a new ancestor."""
    sheet = Template((_RESOURCES / "style.qss").read_text(encoding="utf-8"))
    window.setStyleSheet(sheet.substitute(asdict(colours()), resources=str(_RESOURCES).replace("\\", "/")))
    window.ensurePolished()  # Hidden panels too, which would otherwise stall the window when first shown.
