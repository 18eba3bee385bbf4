"""The figures of any sweep. Each is as narrow as a paper's column or a phone."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gpusep.analysis.drawing import NARROW, Drawing, legend, log_time_axis, look, panels
from gpusep.analysis.labels import axis_label, levels_text, option_measure
from gpusep.analysis.report.charts import MOST_CURVES, MOST_ROWS, chart, label_rows, spread
from gpusep.analysis.stats.clustered import estimate_mean
from gpusep.analysis.stats.comparisons import lines_along
from gpusep.analysis.stats.design import Design, StageScores, grouped
from gpusep.analysis.stats.ranking import OVERALL, Ranking
from gpusep.store.columns import SECONDS


def overview(ranking: Ranking, suffix: str = "") -> Drawing:
    """One score in one figure: against the factor if there is just one, and otherwise method by method."""
    design, measure = ranking.design, ranking.measure
    if len(design.factors) == 1 and (curves := _curves(design, design.factors[0], measure.name, suffix)):
        return curves
    shown = ranking.columns[ranking.leading]
    if len(shown) == 1 and (cell := next(iter(shown.values())).cell):
        shown = {sample.name: sample for sample in design.samples if sample.cell == cell}
    points = [
        ("", name, None, *_mean_and_margin(s, ranking.column)) for name, s in shown.items() if s.has_output
    ]
    figure, omitted = chart(points or [("", "", None, np.nan, np.nan)], measure, measure)
    where = {OVERALL: f" over {len(ranking.conditions)} conditions", "": ""}
    there = where.get(ranking.leading, f" with {ranking.leading}")
    chosen = ", each at its own best setting" * any(entry.was_chosen for entry in ranking.entries.values())
    caption = f"Mean {measure.label}{there}{chosen}, with 95% intervals.{omitted}"
    return Drawing(f"methods{suffix}", caption, figure)


def under_which_conditions(ranking: Ranking, drawn: pd.DataFrame) -> Iterator[Drawing]:
    design, measure = ranking.design, ranking.measure
    for factor in design.factors if len(design.factors) > 1 else []:
        yield from filter(None, [_curves(design, factor, measure.name)])
    for fact, bins in drawn.groupby("drawn", sort=False) if len(drawn) else []:
        rows = bins.assign(condition=bins["condition"].fillna("")).itertuples()
        points = [(row.condition, row.method, row.centre, row.mean, row.high - row.mean) for row in rows]
        across = option_measure(fact.removesuffix("_drawn"))
        figure, omitted = chart(points, across, measure)
        caption = f"Mean {measure.label} against each mixture's {across.label}, in bins, with 95% intervals."
        yield Drawing(f"drawn_{across.name}", caption + omitted, figure)
    yield from _distributions(ranking)


def other_scores(ranking: Ranking) -> Iterator[Drawing]:
    design = ranking.design
    floors = {measure.floor for measure in design.measures.values()}
    others = [
        m for m in design.measures.values() if m not in (ranking.measure, SECONDS) and m.name not in floors
    ]
    for number, measure in enumerate(sorted(others, key=lambda measure: measure.plot_rank or np.inf), 1):
        yield overview(Ranking(design, measure.name), f"_{_in_a_file_name(measure.name, number)}")
    if SECONDS.name in design.metrics and ranking.measure != SECONDS:
        yield from _against_time(ranking)


def _in_a_file_name(name: str, number: int) -> str | int:
    return name if name.isidentifier() else number


def _mean_and_margin(sample: StageScores, column: int) -> tuple[float, float]:
    found = estimate_mean(sample.terms([column]), sample.groups)
    return found.mean[0], found.margin[0]


def _curves(design: Design, factor: str, metric: str, suffix: str = "") -> Drawing | None:
    def name_of(sample: StageScores) -> str:
        options = levels_text(sample.levels, without=[factor, *design.scene_factors])
        name = sample.name if has_stages or not sample.final else sample.method
        return f"{name}, {options}" if options else name

    column, across = design.metrics.index(metric), option_measure(factor)
    has_stages = len(design.method_factors) == 1 and len(design.factors) == 1
    samples = design.samples if has_stages else design.last_stages(metric)
    lines = lines_along(factor, [s for s in samples if s.is_scored(column)])
    points = [
        (
            levels_text(design.condition_of(s), without=[factor]),
            name_of(max(line, key=lambda sample: len(sample.levels))),
            s.levels[factor],
            *_mean_and_margin(s, column),
        )
        for line in lines
        for s in line
    ]
    if not points:
        return None
    figure, omitted = chart(points, across, design.measures[metric])
    caption = f"Mean {design.measures[metric].label} against {across.label}, with 95% intervals.{omitted}"
    name = _in_a_file_name(factor, design.factors.index(factor) + 1)
    return Drawing(f"curves_{name}{suffix}", caption, figure)


def _distributions(ranking: Ranking) -> Iterator[Drawing]:
    """Of all conditions together."""
    scores = {
        name: np.concatenate(
            [sample.penalised[:, ranking.column] for sample in ranking.entries[name].samples.values()]
        )
        for name in ranking.order
    }
    scores = {name: values[np.isfinite(values)] for name, values in scores.items()}
    if not (names := spread([name for name, values in scores.items() if len(values) > 1], MOST_ROWS)):
        return
    figure = Figure((NARROW, 0.8 + 0.3 * len(names)), layout="constrained")
    ax = figure.subplots()
    ax.boxplot(
        [scores[name] for name in names],
        positions=range(len(names)),
        orientation="horizontal",
        whis=(0, 100),
        widths=0.6,
        patch_artist=True,
        boxprops={"facecolor": look(0)["color"] + "88", "linewidth": 0.7},
        medianprops={"color": "black"},
    )
    label_rows(ax, names)
    ax.set_xlabel(axis_label(ranking.measure))
    where = " in all conditions" * (len(ranking.conditions) > 1)
    caption = f"{ranking.measure.label} of single mixtures{where}: least, quartiles and greatest."
    yield Drawing("distributions", caption, figure)


def _against_time(ranking: Ranking) -> Iterator[Drawing]:
    design, measure = ranking.design, ranking.measure
    columns = design.columns_of([SECONDS.name, measure.name])
    timed = [s for s in design.samples if all(map(s.is_scored, columns)) and s.means[columns[0]] > 0]
    by_name = grouped(timed, lambda sample: sample.name)
    if len(by_name) > MOST_CURVES:
        by_name = grouped([s for s in timed if s.final] or timed, lambda sample: sample.name)
    if not by_name:
        return
    figure, ((ax,),) = panels(1, 1, height=3)
    handles = {}
    for number, (name, own) in enumerate(by_name.items()):
        seconds, quality = np.transpose([sample.means[columns] for sample in own])
        (handles[name],) = ax.plot(seconds, quality, linestyle="", **look(number) | {"markersize": 6})
    ax.set(xscale="log", xlabel=axis_label(SECONDS), ylabel=axis_label(measure))
    log_time_axis(ax.xaxis)
    legend(figure, handles)
    caption = (
        f"Mean {measure.label} against separation time, a point for each condition and setting. "
        "A stage's time includes those before it."
    )
    yield Drawing("quality_against_time", caption, figure)
