"""Means with their intervals, as curves or, where there are too many lines for that, as rows of dots."""

from collections.abc import Sequence
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gpusep.analysis.drawing import NARROW, legend, look, panels
from gpusep.analysis.labels import axis_label, level_order, level_text
from gpusep.metrics.declaration import Measure

MOST_PANELS, MOST_CURVES, MOST_ROWS, MOST_DOTS_IN_A_ROW = 4, 7, 30, 5
EVENLY_SPACED = ("nfft", "window_length", "seed")


def spread[T](items: Sequence[T], most: int) -> list[T]:
    """At most so many, evenly spaced."""
    places = np.linspace(0, len(items) - 1, min(most, len(items)))
    return [items[k] for k in np.unique(places.round()).astype(int)]


def chart(
    points: list[tuple[str, str, Any, float, float]], across: Measure, score: Measure
) -> tuple[Figure, str]:
    """Of each point's panel, line, level, mean and margin. Also says what there was no room for."""
    every = pd.DataFrame(points, columns=["panel", "line", "level", "mean", "margin"], dtype=object)
    every = every.astype({"mean": float, "margin": float}).assign(name=every["level"].map(level_text))
    levels = sorted(dict(zip(every["name"], every["level"], strict=True)).values(), key=level_order)
    shown = every[every["line"].isin(spread(every["line"].unique(), MOST_ROWS))]
    if len(levels) > 1 and shown["line"].nunique() <= MOST_CURVES:
        shown = shown[shown["panel"].isin(spread(shown["panel"].unique(), MOST_PANELS))]
        figure = _curves(shown, levels, across, score)
    else:
        shown = shown[shown["panel"].isin(spread(shown["panel"].unique(), MOST_PANELS // 2))]
        levels = spread(
            [level for level in levels if level_text(level) in set(shown["name"])], MOST_DOTS_IN_A_ROW
        )
        shown = shown[shown["name"].isin(map(level_text, levels))]
        figure = _dots(shown, levels, across, score)
    return figure, f" {len(shown)} of {len(every)} means are drawn; the tables have them all." * (
        len(shown) < len(every)
    )


def label_rows(ax: Any, names: Sequence[str]) -> None:
    ax.set_yticks(range(len(names)), [fill(name, 24, max_lines=2, placeholder=" …") for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)


def _curves(points: pd.DataFrame, levels: list[Any], across: Measure, score: Measure) -> Figure:
    is_numeric = all(type(level) in (int, float) for level in levels) and across.name not in EVENLY_SPACED
    place = {level_text(level): level if is_numeric else k for k, level in enumerate(levels)}
    lines, by_panel = list(points["line"].unique()), points.groupby("panel", sort=False)
    figure, axes = panels(
        by_panel.ngroups, 1, height=2.6 if by_panel.ngroups == 1 else 2, sharex=True, sharey=True
    )
    handles = {}
    for (panel, there), (ax,) in zip(by_panel, axes, strict=True):
        for line, own in there.groupby("line", sort=False):
            own = own.assign(x=own["name"].map(place).astype(float)).sort_values("x")
            x, mean, margin, style = own["x"], own["mean"], own["margin"], look(lines.index(line))
            (handles[line],) = ax.plot(x, mean, **style)
            ax.fill_between(x, mean - margin, mean + margin, color=style["color"], alpha=0.12, lw=0)
        ax.set_title(fill(panel, 55), loc="left")
        ax.set_ylabel(axis_label(score))
    ax.set_xlabel(axis_label(across))
    if is_numeric and all(type(level) is int for level in levels):
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    if not is_numeric:
        ticks = spread(list(place), 8)
        ax.set_xticks([place[name] for name in ticks], [fill(name[-36:], 48 // len(ticks)) for name in ticks])
    legend(figure, handles)
    return figure


def _dots(points: pd.DataFrame, levels: list[Any], across: Measure, score: Measure) -> Figure:
    means = points.groupby("line", sort=False)["mean"].mean()
    lines = list((-score.sign * means).sort_values(kind="stable").index)
    by_panel, count = points.groupby("panel", sort=False), len(levels)
    height = 0.6 + len(lines) * max(0.3, 0.085 * count)
    figure = Figure((NARROW, by_panel.ngroups * height + 0.2), layout="constrained")
    colours = colormaps["viridis"](np.linspace(0, 0.85, count)) if count > 1 else [look(0)["color"]]
    handles = {}
    for (panel, there), (ax,) in zip(
        by_panel, figure.subplots(by_panel.ngroups, sharex=True, squeeze=False), strict=True
    ):
        for k, (level, colour) in enumerate(zip(levels, colours, strict=True)):
            own = there[there["name"] == level_text(level)]
            y = own["line"].map(lines.index).astype(float) + 0.7 * ((k + 0.5) / count - 0.5)
            ax.hlines(y, own["mean"] - own["margin"], own["mean"] + own["margin"], color=colour, linewidth=1)
            style = look(k) | {"color": colour}
            (handles[f"{level:.3g}" if isinstance(level, float) else level_text(level)],) = ax.plot(
                own["mean"], y, linestyle="", **style
            )
        ax.set_title(fill(panel, 35), loc="left")
        label_rows(ax, lines)
    ax.set_xlabel(axis_label(score))
    if count > 1:
        legend(figure, handles, title=axis_label(across))
    return figure
