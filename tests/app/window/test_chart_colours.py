"""The chart colours can be told apart, also without red or green cones, and stand out from their background.

Colour blindness is simulated with the matrices of Machado, Oliveira and Fernandes (2009) at severity 1. Distance is
measured in Ottosson's OKLab, times 100, where about 2 is just noticeable. Contrast is that of WCAG 2.
"""

import colorsys
from itertools import combinations

import numpy as np
import pytest

from weighbridge.app.present.fit_text import MEMORY_CATEGORIES
from weighbridge.app.window import theme
from weighbridge.app.window.charts import series_styles
from weighbridge.app.window.charts.series_styles import COUNTERS, MEMORY_PARTS, PHASES, Style

NORMAL = np.eye(3)
PROTANOPIA = [[0.152286, 1.052583, -0.204868], [0.114503, 0.786281, 0.099216], [-0.003882, -0.048116, 1.051998]]
DEUTERANOPIA = [[0.367322, 0.860646, -0.227968], [0.280085, 0.672501, 0.047413], [-0.011820, 0.042940, 0.968881]]
TO_CONES = [[0.412221, 0.536333, 0.051446], [0.211903, 0.680700, 0.107397], [0.088302, 0.281719, 0.629979]]
TO_OKLAB = [[0.210454, 0.793618, -0.004072], [1.977998, -2.428592, 0.450594], [0.025904, 0.782772, -0.808676]]
MIN_DISTANCE = 8
LLAMA_MODULES = [
    *(f"self_attn.{name}_proj" for name in "qkvo"),
    *(f"mlp.{name}_proj" for name in ("gate", "up", "down")),
    "input_layernorm",
    "post_attention_layernorm",
]
VARIANTS = [series_styles.variant_style(tiled) for tiled in (False, True)]
CHARTS = {
    "stock, tiled and overlays": [*VARIANTS, *map(series_styles.overlay_style, range(3))],
    "phases": PHASES.values(),
    "counters": COUNTERS.values(),
    "parts": MEMORY_PARTS.values(),
    "modules": series_styles.module_styles(LLAMA_MODULES).values(),
    "good and bad": [Style("measured"), Style("bad")],
}


@pytest.fixture(params=["light", "dark"])
def appearance(request, qapp):
    theme.apply_palette(request.param)
    yield
    theme.apply_palette("light")


def channels(colour):
    return np.array(list(bytes.fromhex(colour[1:]))) / 255


def linear(colour):
    values = channels(colour)
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def distance(first, second, vision):
    one, other = (TO_OKLAB @ np.cbrt(TO_CONES @ np.clip(vision @ linear(each), 0, 1)) for each in (first, second))
    return 100 * np.linalg.norm(one - other)


def test_the_simulation_confuses_red_with_green():
    assert distance("#d62728", "#2ca02c", DEUTERANOPIA) < MIN_DISTANCE < distance("#d62728", "#2ca02c", NORMAL)


def test_no_two_meanings_look_alike(appearance):
    pairs = combinations(theme.CHART_COLOURS, 2)
    assert not [pair for pair in pairs if distance(*map(theme.chart_colour, pair), NORMAL) < MIN_DISTANCE]


@pytest.mark.parametrize("vision", [PROTANOPIA, DEUTERANOPIA], ids=["protanopia", "deuteranopia"])
def test_series_of_one_chart_differ_in_colour_for_the_colour_blind_or_else_in_shape(appearance, vision):
    alike = [
        (chart, one, other)
        for chart, styles in CHARTS.items()
        for one, other in combinations(styles, 2)
        if one.number == other.number and distance(one.colour, other.colour, vision) < MIN_DISTANCE
    ]
    assert not alike


def test_every_colour_has_three_times_the_contrast_against_the_background(appearance):
    for meaning in theme.CHART_COLOURS:
        pair = theme.chart_colour(meaning), theme.colours().surface
        darker, lighter = sorted(linear(each) @ (0.2126, 0.7152, 0.0722) + 0.05 for each in pair)
        assert lighter / darker >= 3, meaning


def test_only_what_is_bad_is_red(appearance):
    hues = {name: colorsys.rgb_to_hsv(*channels(theme.chart_colour(name)))[0] * 360 for name in theme.CHART_COLOURS}
    assert [name for name, hue in hues.items() if not 20 < hue < 335] == ["bad"]


def test_every_part_of_a_plan_has_a_style():
    assert set(MEMORY_CATEGORIES) <= set(MEMORY_PARTS)


def test_a_module_keeps_its_style_whatever_the_order_and_a_norm_is_not_attention():
    styles = series_styles.module_styles(LLAMA_MODULES)
    assert styles == series_styles.module_styles(reversed(LLAMA_MODULES))
    assert [styles[name].meaning for name in LLAMA_MODULES] == ["attention"] * 4 + ["mlp"] * 3 + ["rest"] * 2
