"""Draws the bfloat16 rows of the kernel benchmark: `bench_chart.py FIGURES.json CHART.png`."""

import json
import sys
from pathlib import Path
from typing import Any

from matplotlib import pyplot

OURS, PEER, OTHER = "#2563eb", "#64748b", "#cbd5e1"


def draw(axes: Any, rows: list[dict[str, Any]], values: list[float], label: str) -> None:
    colours = [OURS, *(PEER if row["tiling"] else OTHER for row in rows[1:])]
    axes.bar_label(axes.barh([row["name"] for row in rows], values, color=colours), fmt=label, padding=3)
    axes.set(xticks=[], xlim=(0, 1.3 * max(values)))
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def main(source: Path, target: Path) -> None:
    figures = json.loads(source.read_text())
    cases = {title: rows for title, rows in figures["results"].items() if title.endswith("bfloat16")}
    figure = pyplot.figure(figsize=(12, 0.95 * len(cases) + 0.4), layout="constrained")
    figure.suptitle(f"Forward and backward; shorter is better. {figures['machine']}", color=PEER, fontsize=10)
    panels = figure.subfigures(-(len(cases) // -2), 2).flat
    for panel, (title, rows) in zip(panels, cases.items(), strict=False):
        rows = [row for row in rows if row["tiling"] or row["name"] in ("Weighbridge", "eager")]
        panel.suptitle(title.removesuffix(", bfloat16"), fontsize=11, fontweight="bold")
        time, memory = panel.subplots(1, 2)
        draw(time, rows, [row["seconds"] for row in rows], "{:.2f} s")
        draw(memory, rows, [row["peak_bytes"] / 2**20 for row in rows], "{:,.0f} MiB")
        memory.set_yticks([])
    figure.savefig(target, dpi=100)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
