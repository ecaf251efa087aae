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
    """One colour scheme for the controls. Charts take their colours from `chart_colour`."""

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

    def for_severity(self, severity: str) -> str:
        """Return the colour of `error`, `warning` or `ok`. Anything else has the accent colour."""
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
)

CHART_COLOURS = {
    "measured": (_LIGHT.accent, _DARK.accent),  # What a chart is about: a loss, the memory in use, the tiled model.
    "predicted": (_LIGHT.text, _DARK.text),  # A plan or a prediction, always dashed or hollow.
    "bad": (_LIGHT.error, _DARK.error),  # NaN, an outlier, out of memory. Nothing else is red.
    "best": (_LIGHT.ok, _DARK.ok),  # The ring around the recommended point.
    "baseline": ("#7b8699", "#9a9791"),  # What it is compared with: the stock model, the base of an adapter.
    "limit": ("#ad8a00", "#f2d54a"),  # A budget, a device's size or a cut-off, always a solid, straight line.
    "other": ("#9c1f7a", "#d24bb7"),  # Another run or another process.
    "weights": ("#6b4420", "#a1784d"),  # The weights, and loading and saving them.
    "forward": ("#00929f", "#6deaf2"),  # The forward pass, and the activations that it keeps.
    "backward": ("#e0730b", "#f59a2e"),  # The backward pass, and the gradients that it makes.
    "optimizer": ("#5b21a8", "#9a5cf0"),  # The optimizer's step, and its state.
    "evaluation": ("#e35cc9", "#e59aca"),
    "attention": ("#9673f0", "#c1b0ff"),
    "mlp": ("#8c745a", "#ddcfb1"),
    "rest": ("#0b5563", "#24908c"),  # The rest of a model: its norms, and its head with the logits.
    "reserved": ("#729d2f", "#b0db80"),
    "allocated": ("#1c3578", "#5468d4"),
}
"""The light and the dark colour of each thing that a chart can show. No chart uses one of them for anything else."""


def colours() -> Colours:
    """Return the colour scheme that is in use."""
    return _DARK if QApplication.palette().window().color().lightness() < 128 else _LIGHT


def chart_colour(meaning: str) -> str:
    """Return the colour that a key of `CHART_COLOURS` has in the scheme that is in use."""
    return CHART_COLOURS[meaning][colours() is _DARK]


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
