"""Draws a section's plots as small SVG files, the same bytes for the same figures."""

import statistics
from pathlib import Path
from typing import Any

import matplotlib  # type: ignore[import]
from matplotlib.figure import Figure  # type: ignore[import]

from harness.results import figure

OURS, THEIRS = "#1f6feb", "#9aa4af"


def draw_bars(axes: Any, plot: dict[str, Any]) -> None:
    for row, (name, values) in enumerate(plot["data"].items()):
        median = statistics.median(values)
        axes.barh(row, median, xerr=[[median - min(values)], [max(values) - median]],
                  color=OURS if name.startswith("xrcbus") else THEIRS, error_kw={"lw": 0.8})
        axes.annotate(figure(median), (max(values), row), xytext=(4, -3),
                      textcoords="offset points")
    axes.set_yticks(range(len(plot["data"])), plot["data"])
    axes.invert_yaxis()
    if plot["log"]:
        axes.set_xscale("log")
    axes.margins(x=0.12)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel(plot["label"] + (", log scale" if plot["log"] else ""))


def draw_lines(axes: Any, plot: dict[str, Any]) -> None:
    for name, points in plot["data"].items():
        axes.plot(*zip(*points), marker="o", markersize=3, label=name)
    axes.set_xscale("log", base=2)
    axes.set_yscale("log", base=2)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    axes.set(xlabel=plot["across"], ylabel=plot["label"])
    axes.legend(frameon=False)


def draw(plot: dict[str, Any], path: Path) -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "xrcbus", "font.size": 9})
    bars = plot["kind"] == "bars"
    canvas = Figure(figsize=(7, 0.7 + 0.28 * len(plot["data"]) if bars else 3.2), layout="tight")
    axes = canvas.subplots()
    (draw_bars if bars else draw_lines)(axes, plot)
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    canvas.savefig(path, metadata={"Date": None, "Creator": None})
