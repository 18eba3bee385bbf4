"""What a study found, in sentences that can be quoted. Their numbers and verdicts are the tables'."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from gpusep.analysis.labels import amount, gap, listed, option_measure, p_text
from gpusep.analysis.report.claims import verdict, what_is_left_open
from gpusep.analysis.report.standings import Standing, tally
from gpusep.analysis.stats.anova import repeated_measures_anova
from gpusep.analysis.stats.clustered import LEVEL
from gpusep.analysis.stats.comparisons import compare, trends
from gpusep.analysis.stats.design import Design, grouped
from gpusep.analysis.stats.paired import REAL
from gpusep.analysis.stats.ranking import Ranking
from gpusep.metrics.declaration import plain_name

MOST_CONDITIONS, MOST_METHODS = 4, 6  # with sentences of their own


class Findings:
    """The statistics of one study and one score."""

    def __init__(self, design: Design, metric: str, against: str | None = None) -> None:
        self.design, self.measure = design, design.measures[metric]
        self.ranking = Ranking(design, metric, against)
        method = self.ranking.against and self.ranking.entries[self.ranking.against].method
        self.tests = compare(design, against=method)
        self.effects, self.trends = repeated_measures_anova(design), trends(design, metric)

    @cached_property
    def rankings(self) -> list[Ranking]:
        """The leading score's, and those of the error rates."""
        rates = (
            name
            for name, measure in self.design.measures.items()
            if measure.floor and measure != self.measure
        )
        return [self.ranking, *(Ranking(self.design, name) for name in rates)]

    def sentences(self) -> list[str]:
        """The first is the overall answer."""
        others = (Standing(ranking, ranking.leading).answer() for ranking in self.rankings[1:])
        return [
            *self._methods(),
            *self._interactions(),
            *self._factors(),
            *self._stages(),
            *others,
            *self._floors(),
        ]

    def _methods(self) -> Iterator[str]:
        ranking = self.ranking
        leading = Standing(ranking, ranking.leading)
        yield from filter(None, [leading.answer(), leading.left_open()])
        yield from leading.each_rival() if ranking.against else []
        if len(ranking.conditions) > MOST_CONDITIONS:
            yield from filter(None, [tally(ranking)])
            return
        for one in (Standing(ranking, name) for name in ranking.conditions if name != ranking.leading):
            if one.rivals:
                yield f"{one.answer()} {one.left_open()}".strip()

    def _interactions(self) -> Iterator[str]:
        effects = self.effects[self.effects["metric"] == self.measure.name]
        for effect in effects[effects["effect"].str.startswith("method × ")].dropna(subset="p").itertuples():
            factor = option_measure(effect.effect.removeprefix("method × ")).label
            depend = "depend" if effect.p < LEVEL else "are not shown to depend"
            gaps = f"The gaps in {self.measure.label} between the methods"
            yield f"{gaps} {depend} on {factor} ({p_text(effect.p)})."

    def _factors(self) -> Iterator[str]:
        measure, ranking = self.measure, self.ranking
        first = dict.fromkeys(
            ranking.entries[name].method for name in filter(None, [ranking.against, *ranking.order])
        )
        best_first = self.trends.sort_values(
            "method", key=lambda names: names.map(list(first).index), kind="stable"
        )
        for trend in best_first.groupby("between").head(MOST_METHODS).sort_index().itertuples():
            where = f" with {trend.where}" if trend.where else ""
            averaged = "" if trend.cell_a else " averaged over the other factors,"
            subject = f"For {trend.method}{where},{averaged} {measure.label}"
            if trend.difference == 0:
                yield f"{subject} does not change with {trend.between}."
                continue
            a, b = (f"{trend.between}={level}" for level in (trend.a, trend.b))
            ends = [f"{amount(trend.mean_a, measure)} at {a}", f"{amount(trend.mean_b, measure)} at {b}"]
            verb = "ranges" if not trend.steady else "rises" if trend.difference > 0 else "falls"
            change = f"{verb} from {ends[0]} to {ends[1]}, by {gap(abs(trend.difference), measure)}"
            yield f"{subject} {change}, {self._judged(trend, a, b, np.sign(trend.difference))}"

    def _stages(self) -> Iterator[str]:
        tests, measure = self.tests, self.measure
        tests = tests[(tests["between"] == "stage") & (tests["metric"] == measure.name)]
        for (method, a, b), some in tests.groupby(["method", "a", "b"], sort=False):
            change = f"In {method}, going from stage {a} to stage {b} changes {measure.label} by"
            least, most = (gap(x, measure, "+") for x in some["difference"].agg(["min", "max"]))
            if len(some) == 1:
                yield f"{change} {least}, {self._judged(next(some.itertuples()), f'stage {a}', f'stage {b}')}"
                continue
            real = some.loc[some["verdict"] == REAL, "difference"]
            counted = {"a real rise": (real > 0).sum(), "a real fall": (real < 0).sum()}
            counted |= some.loc[some["verdict"] != REAL, "verdict"].value_counts().to_dict()
            verdicts = listed([f"{what} in {count}" for what, count in counted.items() if count])
            cases = "conditions and settings" if self.design.method_factors[method] else "conditions"
            yield f"{change} {least} to {most}. Of {len(some)} {cases}, the change is {verdicts}."

    def _judged(self, test: Any, a: str, b: str, sign: float = 1) -> str:
        left_open = what_is_left_open(test, self.measure, a, b, self.design.unit)
        return f"{verdict(test, self.measure, sign)}. {left_open}".strip()

    def _floors(self) -> Iterator[str]:
        """An error rate means little without that of the references."""
        design = self.design
        for name, measure in design.measures.items():
            floor = f"{measure.floor}{name.removeprefix(plain_name(name))}"
            # An earlier version's is tagged apart.
            if floor not in design.measures or "@" in name.rpartition("]")[2]:
                continue
            judge, column = (
                ", ".join(design.table[f"{name}_model"].dropna().unique()),
                design.metrics.index(floor),
            )
            by_condition = grouped(design.last_stages(floor), self.ranking.condition)
            for condition, samples in list(by_condition.items())[:MOST_CONDITIONS]:
                fullest = max(samples, key=lambda sample: np.isfinite(sample.penalised[:, column]).sum())
                if np.isfinite(mean := fullest.means[column]):
                    the = f"With {condition}, the" if condition else "The"
                    yield (
                        f"{the} floor of {measure.label}, that of the clean references, is "
                        f"{amount(mean, measure)}. The recogniser is {judge}."
                    )
