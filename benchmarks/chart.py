"""Draws the speed-ups over eager as an SVG bar chart."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

import suite
from table import Row


def draw(rows: Sequence[Row], path: Path) -> None:
    by_case = {row.case: row for row in rows if row.language == "Python"}
    names = [name for name in suite.MODELS if name in by_case and f"{name}-auto" in by_case]
    plain, automatic = ([by_case[name + kind] for name in names] for kind in ("", "-auto"))
    series = {
        ("Baseline", "#b8bec6"): [row.eager / (row.peer or row.ovbridge) for row in plain],
        ("ovbridge", "#2f6fd0"): [row.eager / row.ovbridge for row in plain],
        ('ovbridge, precision="auto"', "#e08a1e"): [row.eager / row.ovbridge for row in automatic],
    }
    figure = Figure((8, 7), layout="constrained")
    axes = figure.subplots()
    for offset, ((label, colour), gains) in enumerate(series.items()):
        bars = axes.barh([i + 0.28 * (offset - 1) for i in range(len(names))], gains, 0.27, label=label, color=colour)
        axes.bar_label(bars, fmt="%.1fx", padding=2, fontsize=8)
    axes.set_yticks(range(len(names)), names)
    axes.set_xlabel("Speed as a multiple of eager PyTorch, at batch 1")
    axes.axvline(1, color="black", linewidth=0.6)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(path, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
