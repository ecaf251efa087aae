"""The light and the dark colours, the style sheet that uses them, and redrawing when they change."""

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
    """One colour scheme. `second` is the chart colour that is paired with `accent`."""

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

    def for_severity(self, severity: str) -> str:
        """Return the colour of `error`, `warning` or `ok`. Anything else has the accent colour."""
        return {"error": self.error, "warning": self.warning, "ok": self.ok}.get(severity, self.accent)

    def for_phase(self, phase: str) -> str:
        """Return the colour that a phase of a step has in every chart. Loading, saving and the like are grey."""
        main = {"forward": self.accent, "backward": self.warning, "optimizer": self.second, "evaluation": self.text}
        return main.get(phase, self.muted)

    def for_counter(self, counter: str) -> str:
        """Return the colour that `used_bytes`, `reserved_bytes` or `allocated_bytes` has in every chart."""
        return {"used_bytes": self.text, "reserved_bytes": self.second, "allocated_bytes": self.ok}[counter]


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
    """Return the colour scheme that is in use."""
    return _DARK if QApplication.palette().window().color().lightness() < 128 else _LIGHT


def series_colour(number: int) -> str:
    """Return the colour of a chart's nth line. Hues are a golden angle apart, so that many lines stay distinct."""
    return QColor.fromHsl((220 + round(137.5 * number)) % 360, 170, 165 if colours() is _DARK else 105).name()


def overlay_colour(number: int) -> str:
    """Return the colour of the nth overlay of saved results, which differs from the colours of the chart's own data."""
    return QColor.fromHsl((325, 185, 55, 0, 100)[number % 5], 170, 160 if colours() is _DARK else 95).name()


def translucent(colour: str, alpha: float) -> QColor:
    result = QColor(colour)
    result.setAlphaF(alpha)
    return result


def icon() -> QIcon:
    return QIcon(str(_RESOURCES / "icon.svg"))


def redrawn(draw: Callable[Concatenate[_Widget, _Arguments], None]) -> Callable[Concatenate[_Widget, _Arguments], None]:
    """Decorate a widget's method that draws in the current colours, so that its last call is repeated if they change.

    The method should only draw. Anything else that it sets would be set again, possibly after it was cleared.
    """

    @wraps(draw)
    def draw_and_remember(widget: _Widget, /, *arguments: _Arguments.args, **options: _Arguments.kwargs) -> None:
        vars(widget).setdefault("_redraws", {})[draw] = arguments, options
        draw(widget, *arguments, **options)

    return draw_and_remember


def saved_appearance() -> str:
    """Return the user's choice: `light`, `dark` or `system`."""
    saved = settings.load().get("appearance")
    return saved if saved in ("light", "dark") else "system"


def change_appearance(window: QWidget, appearance: str) -> None:
    """Switch to the `light`, `dark` or `system` colours, and redraw the window if that changes them."""
    before = colours()
    apply_palette(appearance)
    if colours() is not before:
        apply_style_sheet(window)
        for widget in window.findChildren(QWidget):
            for draw, (arguments, options) in list(vars(widget).get("_redraws", {}).items()):
                draw(widget, *arguments, **options)


def apply_palette(appearance: str) -> None:
    """Set the application's palette to the `light`, `dark` or `system` colours."""
    is_system_dark = QApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark
    chosen = _DARK if appearance == "dark" or (appearance == "system" and is_system_dark) else _LIGHT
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
    """Style the window. Call this after building it, because Qt restyles a styled widget each time it is reparented."""
    sheet = Template((_RESOURCES / "style.qss").read_text(encoding="utf-8"))
    window.setStyleSheet(sheet.substitute(asdict(colours()), resources=str(_RESOURCES).replace("\\", "/")))
    window.ensurePolished()  # This styles hidden panels too, which would otherwise stall when first shown.
