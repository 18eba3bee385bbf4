"""The figures of any sweep: curves, distributions, and quality against time."""

from collections.abc import Iterator, Sequence
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpusep.analysis.drawing import Drawing, legend, log_time_axis, look, panels
from gpusep.analysis.labels import axis_label, level_order, level_text, levels_text, option_measure
from gpusep.analysis.stats.clustered import estimate_mean
from gpusep.analysis.stats.comparisons import lines_along
from gpusep.analysis.stats.design import Design, StageScores
from gpusep.analysis.stats.pooling import weighted_mean

MOST_ROWS, MOST_LINES, MOST_BOXES = 4, 12, 30


def sweep_figures(design: Design, metric: str) -> Iterator[Drawing]:
    plot_ranks = {name: one.plot_rank for name, one in design.measures.items() if one.plot_rank}
    others = sorted(plot_ranks.keys() - {metric}, key=lambda name: (plot_ranks[name], name))
    for number, factor in enumerate(design.factors, 1):
        if lines := lines_along(factor, design.samples):
            name = factor if factor.isidentifier() else number
            yield Drawing(f"curves_{name}", *_curves(design, factor, lines, [metric, *others[:2]]))
    scored = [s for s in design.samples if np.isfinite(_scores(design, s, metric)).any()]
    if scored:
        yield Drawing("distributions", *_distributions(design, scored, metric))
    if scored and "seconds" in design.metrics and metric != "seconds":
        yield Drawing("quality_against_time", *_against_time(design, scored, metric))


def spread(items: Sequence[Any], most: int) -> list[Any]:
    """At most so many, evenly spaced."""
    return [
        items[k] for k in np.unique(np.linspace(0, len(items) - 1, min(most, len(items))).round()).astype(int)
    ]


def _scores(design: Design, sample: StageScores, metric: str) -> np.ndarray:
    return sample.scores[:, design.metrics.index(metric)]


def _mean_and_margin(design: Design, samples: list[StageScores], metric: str) -> np.ndarray:
    found = (estimate_mean(s.terms(design.columns_of(metric)), list(s.groups.values())) for s in samples)
    return np.array([(one.mean[0], one.margin[0]) for one in found]).T


def _curves(
    design: Design, factor: str, lines: list[list[StageScores]], metrics: list[str]
) -> tuple[str, Figure]:
    def name_of(line: list[StageScores]) -> str:
        options = levels_text(line[0].levels, without=[factor, *design.scene_factors])
        return ", ".join(filter(None, [line[0].name, options]))

    total = len(lines)
    if len(set(map(name_of, lines))) > MOST_LINES // 2:
        lines = [line for line in lines if line[0].final]
    names = spread(list(dict.fromkeys(map(name_of, lines))), MOST_LINES)
    scenes: dict[str, list[list[StageScores]]] = {}
    for line in (line for line in lines if name_of(line) in names):
        scene = levels_text({k: line[0].levels[k] for k in design.scene_factors}, without=[factor])
        scenes.setdefault(scene, []).append(line)
    shown = spread(list(scenes), MOST_ROWS)

    levels = sorted({s.levels[factor] for line in lines for s in line}, key=level_order)
    numeric = all(type(level) in (int, float) for level in levels) and factor not in (
        "nfft",
        "window_length",
        "seed",
    )
    place = {level: level if numeric else k for k, level in enumerate(levels)}
    figure, axes = panels(len(shown), len(metrics), sharex=True, sharey="col")
    handles = {}
    for scene, row in zip(shown, axes, strict=True):
        row[0].set_title(fill(scene, 45), loc="left")
        for metric, ax in zip(metrics, row, strict=True):
            for line in scenes[scene]:
                x, style = [place[s.levels[factor]] for s in line], look(names.index(name_of(line)))
                mean, margin = _mean_and_margin(design, line, metric)
                (handles[name_of(line)],) = ax.plot(x, mean, **style)
                ax.fill_between(x, mean - margin, mean + margin, color=style["color"], alpha=0.15, lw=0)
            ax.set_ylabel(axis_label(design.measures[metric]))
    for ax in axes[-1]:
        ax.set_xlabel(axis_label(option_measure(factor)))
        if not numeric or len(levels) <= 5:
            ax.set_xticks(list(place.values()), [fill(level_text(level)[-36:], 12) for level in levels])
    legend(figure, handles)
    drawn = sum(len(scenes[scene]) for scene in shown)
    some = f" {drawn} of {total} curves are drawn; means.csv has them all." if drawn < total else ""
    return f"Means against {option_measure(factor).label}, with 95% confidence bands.{some}", figure


def _distributions(design: Design, samples: list[StageScores], metric: str) -> tuple[str, Figure]:
    shown = spread(
        samples if len(samples) <= MOST_BOXES else [s for s in samples if s.final] or samples, MOST_BOXES
    )
    figure = Figure((8, 0.9 + 0.24 * len(shown)), layout="constrained")
    ax: Axes = figure.subplots()
    values = [scores[np.isfinite(scores)] for scores in (_scores(design, s, metric) for s in shown)]
    boxes = ax.boxplot(
        values,
        orientation="horizontal",
        whis=(0, 100),
        widths=0.6,
        patch_artist=True,
        medianprops={"color": "black"},
    )
    names = list(dict.fromkeys(sample.name for sample in shown))
    for box, sample in zip(boxes["boxes"], shown, strict=True):
        box.set(facecolor=look(names.index(sample.name))["color"] + "88", linewidth=0.7)
    ax.set_yticks(
        range(1, len(shown) + 1), [f"{s.name}  {levels_text(s.levels)}"[:70].strip() for s in shown]
    )
    ax.invert_yaxis()
    ax.set_xlabel(axis_label(design.measures[metric]))
    some = f" {len(shown)} of {len(samples)} are drawn." if len(shown) < len(samples) else ""
    return f"{design.measures[metric].label} of single mixtures: least, quartiles and greatest.{some}", figure


def _against_time(design: Design, samples: list[StageScores], metric: str) -> tuple[str, Figure]:
    names = list(dict.fromkeys(sample.name for sample in samples))
    if len(names) > MOST_LINES:
        samples = [sample for sample in samples if sample.final]
    figure, ((ax,),) = panels(1, 1, height=3.6)
    figure.set_figwidth(7)
    handles = {}
    for number, name in enumerate(dict.fromkeys(sample.name for sample in samples)):
        own = [sample for sample in samples if sample.name == name]
        means = np.array([weighted_mean(sample.scores, sample.weights) for sample in own])
        seconds, quality = means[:, design.columns_of(["seconds", metric])].T
        (handles[name],) = ax.plot(seconds, quality, linestyle="", **look(number) | {"markersize": 6})
    ax.set(
        xscale="log",
        xlabel=axis_label(design.measures["seconds"]),
        ylabel=axis_label(design.measures[metric]),
    )
    log_time_axis(ax.xaxis)
    legend(figure, handles)
    return (
        f"Mean {design.measures[metric].label} against separation time, a point for each cell. "
        "A stage's time includes those before it.",
        figure,
    )
