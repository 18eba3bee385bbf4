"""Which method is better in one condition, or on average, in sentences made from the ranking's table."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gpusep.analysis.labels import amount, counted, gap, listed, number_text, wording
from gpusep.analysis.report.claims import evidence, verdict, what_is_left_open
from gpusep.analysis.stats.paired import REAL, UNTESTED
from gpusep.analysis.stats.ranking import OVERALL, Ranking

MOST_RIVALS = 8  # with a sentence each


class Standing:
    """The baseline of one column of the ranking, and its rivals. Each is a row of the ranking's table."""

    def __init__(self, ranking: Ranking, condition: str) -> None:
        self.ranking, self.condition = ranking, condition
        self.measure, self.words = ranking.measure, wording(ranking.measure)
        there = ranking.table[ranking.table["condition"] == condition]
        self.rows = {row.method: row for row in there.itertuples() if pd.notna(row.mean)}
        names = list(self.rows) if ranking.against else ranking.contenders(condition)
        baseline = ranking.against or next(iter(names), "")
        self.baseline: Any = self.rows.get(baseline)
        self.rivals = [self.rows[name] for name in names if name != baseline and self.baseline]
        self.doubtful = [row for row in self.rivals if self._side(row) <= 0]

    def answer(self) -> str:
        """One sentence."""
        if not self.baseline:
            return f"{self._where()}{self.ranking.against or 'each method'} has no {self.measure.label}."
        said = self._alone() if not self.rivals else self._against() if self.ranking.against else self._best()
        return f"{self._where()}{self._who(self.baseline)} {said}."

    def left_open(self) -> str:
        """Of the best's nearest rival that it is not shown to beat."""
        return self._left_open(self.doubtful[0]) if self.doubtful and not self.ranking.against else ""

    def each_rival(self) -> Iterator[str]:
        for row in self.rivals[:MOST_RIVALS]:
            said = f"{self._where()}{self._who(self.baseline)} {self._judged(row)}."
            yield f"{said} {self._left_open(row)}".strip()

    def _alone(self) -> str:
        row = self.baseline
        low, high = (number_text(end, self.measure.format) for end in (row.low, row.high))
        interval = f" (95% interval {low} to {high})" if pd.notna(row.low) else ""
        return f"has a mean {self.measure.label} of {self._score()}{interval}"

    def _best(self) -> str:
        kind = "blind methods" if len(self.rivals) + 1 < len(self.rows) else "methods"
        if self.condition == OVERALL and len(self.rows) < len(self.ranking.entries):
            kind += " that have it in every condition"
        if self.ranking.passed_over:
            kind += " at the settings that ran throughout"
        score = f"{self.measure.label}{'' if kind == 'methods' else f' of the {kind}'}, {self._score()}"
        if self.doubtful:
            names = listed([row.method for row in self.doubtful], "or")
            doubt = f"is not shown to be {self.words.better} than {names}"
            return f"has the {self.words.best} mean {score}, but {doubt}: it {self._judged(self.doubtful[0])}"
        nearest = self.rivals[0]
        if len(self.rivals) == 1:
            return f"has the {self.words.best} {score}: it {self._judged(nearest)}"
        lead = self._lead(nearest, ", the nearest,") + evidence(nearest, self.measure, self.measure.sign)
        return f"has the {self.words.best} {score}, by a real difference from each other one: it {lead}"

    def _against(self) -> str:
        sides = {
            1: f"{self.words.better} than",
            -1: f"{self.words.worse} than",
            0: "not shown to differ from",
        }
        said = [
            f"{words} {listed(names, 'and' if side else 'or')}"
            for side, words in sides.items()
            if (
                names := [
                    self._who(row)
                    for row in self.rivals
                    if self._side(row) == side and row.verdict != UNTESTED
                ]
            )
        ]
        if untested := [self._who(row) for row in self.rivals if row.verdict == UNTESTED]:
            said.append(f"not tested against {listed(untested, 'or')}")
        return f"has a mean {self.measure.label} of {self._score()}, which is {'; '.join(said)}"

    def _judged(self, row: Any) -> str:
        if pd.isna(row.difference):
            return f"shares no {self.ranking.design.unit} with {self._who(row)}"
        if row.difference == 0:
            return f"ties with {self._who(row)}{self._shared(row)}"
        return f"{self._lead(row)}, {verdict(row, self.measure, np.sign(row.difference))}"

    def _lead(self, row: Any, aside: str = "") -> str:
        size, is_ahead = gap(abs(row.difference), self.measure), self.measure.sign * row.difference > 0
        if self.measure.higher_is_better is None:
            return f"is {size} {'higher' if is_ahead else 'lower'} than {self._who(row)}{self._shared(row)}"
        return f"{'leads' if is_ahead else 'trails'} {self._who(row)}{aside} by {size}{self._shared(row)}"

    def _shared(self, row: Any) -> str:
        if row.paired == max(row.mixtures, self.baseline.mixtures):
            return ""
        return f" on the {counted(int(row.paired), self.ranking.design.unit)} that both have"

    def _left_open(self, row: Any) -> str:
        return what_is_left_open(row, self.measure, row.method, row.against, self.ranking.design.unit)

    def _side(self, row: Any) -> int:
        """1 if the baseline is really ahead of it, -1 if really behind, and 0 if that is not known."""
        return np.sign(self.measure.sign * row.difference) if row.verdict == REAL else 0

    def _score(self) -> str:
        row, sample = self.baseline, self.ranking.columns[self.condition][self.baseline.method]
        how = " leaving out" if row.mixtures < len(sample.mixtures) else " counting"
        return amount(row.mean, self.measure) + (f"{how} its failures" if row.failed + row.missing else "")

    def _who(self, row: Any) -> str:
        return self.ranking.with_settings(row.method, self.condition)

    def _where(self) -> str:
        if self.condition == OVERALL:
            return f"Averaged over {len(self.ranking.conditions)} conditions, "
        return f"With {self.condition}, " if self.condition else ""


def tally(ranking: Ranking) -> str:
    """Many conditions in a few words."""
    standings = (Standing(ranking, condition) for condition in ranking.conditions)
    if not (contested := [one for one in standings if one.rivals]):
        return ""
    words, of_all = wording(ranking.measure), f"Of {len(contested)} conditions"
    clear = f"by a real difference in {sum(not one.doubtful for one in contested)}"
    if ranking.against:
        return f"{of_all}, {ranking.against} is {words.better} than each other method {clear}."
    wins = Counter(one.baseline.method if one.rivals[0].difference else "several alike" for one in contested)
    winners = listed([f"{name} in {count}" for name, count in wins.most_common()])
    return (
        f"{of_all}, the {words.best} mean {ranking.measure.label} is that of {winners}. "
        f"The {words.best} is ahead of each rival {clear}."
    )
