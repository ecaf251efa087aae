"""Draws the benchmark page's first table of kernels, so that the two agree: `bench_chart.py PAGE.md CHART.png`."""

import re
import sys
from pathlib import Path
from typing import Any

from matplotlib import pyplot

OURS, MUTED = "#2563eb", "#64748b"


def first_table(page: str) -> tuple[str, list[list[str]]]:
    """Return the heading and the rows of the first table in the section on kernels."""
    heading, _, body = page.partition("\n## Kernels\n")[2].split("\n### ")[1].partition("\n")
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in re.findall(r"^\|.*", body, re.MULTILINE)]
    return heading, rows[2:]


def draw(axes: Any, title: str, names: list[str], ratios: list[str]) -> None:
    values = [float(ratio.rstrip("×")) for ratio in ratios]
    labels = axes.bar_label(axes.barh(names, values, color=OURS, height=0.62), ratios, padding=-37, color="white")
    pyplot.setp(labels, fontweight="bold")
    axes.axvline(1, color=MUTED, linestyle="--", linewidth=1, zorder=0)
    axes.set(title=title, xlim=(0, 1.05 * max(1, *values)))
    axes.set_xticks([1], ["the best tiling peer"], color=MUTED)
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def main(page: Path, target: Path) -> None:
    heading, rows = first_table(page.read_text(encoding="utf-8"))
    names, speeds, peaks = ([row[column] for row in rows] for column in range(3))
    figure, (speed, memory) = pyplot.subplots(1, 2, sharey=True, figsize=(9, 3.1), layout="constrained")
    figure.supxlabel(heading, color=MUTED, fontsize=9)
    draw(speed, "Speed: longer is better", names, speeds)
    draw(memory, "Peak memory: shorter is better", names, peaks)
    speed.invert_yaxis()
    figure.savefig(target, dpi=110)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
