"""Methods by conditions, each method at its best setting, and which of their differences are real."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from gpusep.analysis.labels import level_order, levels_text
from gpusep.analysis.stats.clustered import estimate_mean
from gpusep.analysis.stats.design import Design, StageScores, averaged, grouped
from gpusep.analysis.stats.paired import JUDGEMENT, Pair, paired_tests, rounding
from gpusep.analysis.stats.settings import at_the_edge, best_first, merit_by, passed_over
from gpusep.errors import InputError, unknown
from gpusep.store.columns import SECONDS

OVERALL = "average"
MOST_SETTINGS = 12  # that are ranked, in a study of one method


@dataclass(frozen=True)
class Entry:
    """A method, a method and its beamformer, or in a study of one method, a setting of it."""

    name: str
    samples: dict[str, StageScores]  # by condition
    tried: list[StageScores]  # what those were the best of
    named_options: tuple[str, ...]  # whose values its name gives

    @property
    def method(self) -> str:
        return self.tried[0].method

    @property
    def is_oracle(self) -> bool:
        """A user's is named as ours are, after its file where two files have one of that name."""
        return self.method.rpartition(":")[2].startswith("oracle_")

    @property
    def was_chosen(self) -> bool:
        return len(self.tried) > len(self.samples) and any(sample.has_output for sample in self.tried)


class Ranking:
    """Each condition has a baseline, which is ``against`` or else the best, and tests the rest against it."""

    def __init__(self, design: Design, metric: str, against: str | None = None) -> None:
        self.design, self.measure, self.column = design, design.measures[metric], design.metrics.index(metric)
        self.merit, self.samples = merit_by(design, metric), design.last_stages(metric)
        levels = {self.condition(sample): design.condition_of(sample) for sample in self.samples}
        self.conditions = sorted(levels, key=lambda name: list(map(level_order, levels[name].values())))
        self.entries = {entry.name: entry for entry in self._entries()}
        self.conditions = [c for c in self.conditions if any(c in e.samples for e in self.entries.values())]
        self.against = None if against is None else self._named(against)

    def condition(self, sample: StageScores) -> str:
        return levels_text(self.design.condition_of(sample))

    @cached_property
    def columns(self) -> dict[str, dict[str, StageScores]]:
        """Each condition's samples by name, and then their average for the entries that have them all."""
        entries = self.entries.values()
        columns = {c: {e.name: e.samples[c] for e in entries if c in e.samples} for c in self.conditions}
        whole = (e for e in entries if len(e.samples) == len(self.conditions) > 1)
        overall = {entry.name: averaged(list(entry.samples.values())) for entry in whole}
        overall = {name: sample for name, sample in overall.items() if sample.is_scored(self.column)}
        has_baseline = self.against is None or self.against in overall
        return columns | ({OVERALL: overall} if len(overall) >= min(2, len(entries)) and has_baseline else {})

    @cached_property
    def leading(self) -> str:
        """The column that gives the overall answer: the average, or else the fullest condition."""
        if OVERALL in self.columns:
            return OVERALL
        return max(self.conditions, key=lambda c: (self.against in self.columns[c], len(self.contenders(c))))

    @cached_property
    def order(self) -> list[str]:
        """Best first, and oracles last. The settings of one method stay as they were swept."""
        if len({_system(sample) for sample in self.samples}) == 1:
            return list(self.entries)
        merit = {name: self.merit(sample) for name, sample in self.columns[self.leading].items()}
        return sorted(
            self.entries, key=lambda name: (self.entries[name].is_oracle, -merit.get(name, -np.inf))
        )

    def contenders(self, condition: str) -> list[str]:
        """Best first, without those that gave no output, and without oracles if two others are left."""
        column = self.columns[condition]
        ranked = sorted(column, key=lambda name: -self.merit(column[name]))
        ranked = [name for name in ranked if column[name].is_scored(self.column)]
        blind = [name for name in ranked if not self.entries[name].is_oracle]
        return blind if len(blind) > 1 else ranked

    def with_settings(self, name: str, condition: str) -> str:
        """An entry's name, and the values of its swept options if the name does not give them."""
        swept = self.design.options_of(self.columns[condition][name])
        options = levels_text(swept, without=self.entries[name].named_options)
        return f"{name} ({options})" if options else name

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each condition and entry. ``difference`` is the baseline minus the entry."""
        return pd.concat(map(self._rows, self.columns), ignore_index=True)

    def edges(self) -> dict[str, list[str]]:
        """By method: its best values that lie at the edge of what was swept."""
        if self.measure.higher_is_better is None:
            return {}
        by_method = grouped(self.samples, lambda sample: sample.method).items()
        edges = (
            (m, at_the_edge(self.design, best_first(self.design, own, self.merit))) for m, own in by_method
        )
        return {method: found for method, some in edges if (found := list(some))}

    @cached_property
    def passed_over(self) -> list[str]:
        """The settings that could not be the best of their method, for want of conditions or mixtures."""
        return [
            f"{name} ({setting})"
            for name, entry in self.entries.items()
            if entry.was_chosen
            for setting in passed_over(self.design, best_first(self.design, entry.tried, self.merit))
        ]

    def _entries(self) -> list[Entry]:
        design = self.design
        by_system, named = grouped(self.samples, _system), {"beamformer"}
        if len(by_system) == 1 and len(settings := best_first(design, self.samples, self.merit)) > 1:
            shown = sorted(settings[:MOST_SETTINGS], key=lambda own: self.samples.index(own[0]))
            by_system = {f"{own[0].method} ({levels_text(design.options_of(own[0]))})": own for own in shown}
            named = set(design.factors)
        entries = []
        for name, tried in by_system.items():
            worst_first = reversed(best_first(design, tried, self.merit))
            best = {self.condition(sample): sample for setting in worst_first for sample in setting}
            name += "" if all(sample.final for sample in tried) else f" ({tried[0].stage})"
            samples = {condition: best[condition] for condition in self.conditions if condition in best}
            entries.append(Entry(name, samples, tried, tuple(named & tried[0].levels.keys())))
        return entries

    def _named(self, against: str) -> str:
        if len(self.entries) < 2:
            raise InputError(f"--against needs a second method with a score for {self.measure.name}")
        names = [name for name, entry in self.entries.items() if against in (name, entry.method)]
        if against not in names and len(names) != 1:
            raise unknown("method for --against", against, names or self.entries)
        return against if against in names else names[0]

    def _rows(self, condition: str) -> pd.DataFrame:
        column, contenders = self.columns[condition], self.contenders(condition)
        working = [name for name, sample in column.items() if sample.is_scored(self.column)]
        baseline = self.against or next(iter(contenders), None)
        top = self.merit(column[contenders[0]]) if len(contenders) > 1 else np.nan
        rows: list[dict[str, Any]] = []
        for name, sample in column.items():
            found = estimate_mean(sample.terms([self.column]), sample.groups)
            mean = found.mean[0] if name in working else np.nan
            margin = found.margin[0] if self.measure != SECONDS else np.nan  # times are a batch's
            is_top = name in contenders and top - self.merit(sample) <= rounding(self.measure, found.mean)
            rows.append(
                {"condition": condition, "method": name, "metric": self.measure.name, "mean": mean}
                | {"low": mean - margin, "high": mean + margin, "mixtures": found.n[0]}
                | {"failed": sample.failed, "missing": sample.missing}
                | {"best": is_top and self.measure.higher_is_better is not None}
                | {"against": baseline if name != baseline else None}
            )
        # The best is picked after the event, so any pair might have been the one to be quoted.
        names = [(a, b) if a != baseline else (b, a) for a, b in combinations(working, 2)]
        names = [(a, b) for a, b in names if self.against in (None, b)]
        pairs = [Pair("method", column[a], column[b], (a, b), condition) for a, b in names]
        tests = paired_tests(self.design, pairs, [self.column])
        tests = tests[tests["b"] == baseline].set_index("a").rename(columns={"mixtures": "paired"})
        return pd.DataFrame(rows).join(
            tests[["paired", "difference", "p_paired", *JUDGEMENT, "flags"]], "method"
        )


def _system(sample: StageScores) -> str:
    """A beamformer makes another system of a method, not another setting."""
    return " + ".join(filter(None, [sample.method, sample.levels.get("beamformer")]))
