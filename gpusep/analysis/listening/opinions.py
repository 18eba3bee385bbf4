"""Mean opinion scores, from a result table in which the listener takes the mixture's place."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from gpusep.analysis.listening.ratings import read_ratings
from gpusep.analysis.listening.stimuli import read_key, stimuli
from gpusep.analysis.report.findings import Findings
from gpusep.analysis.stats.design import Design
from gpusep.analysis.table import Table
from gpusep.metrics.declaration import Measure
from gpusep.store.columns import Roles
from gpusep.store.examples import Examples
from gpusep.store.folder import ResultFolder

MOS = Measure("mos", "MOS", higher_is_better=True)
ABOUT = (
    "Mean opinion scores, 1 (musical noise clearly audible) to 5 (not audible). The unit is the listener. "
    "f, f_crit, p and p_holm test only the two stages that are named under tested; the tests between methods "
    "are in the tables above."
)


@dataclass(frozen=True)
class Opinions:
    findings: Findings | None  # None if no rating counts
    cautions: list[str]

    @cached_property
    def table(self) -> Table:
        assert self.findings
        return Table("mos", "Listening test", ABOUT, mos_table(self.findings.design, self.findings.tests))


def read_opinions(
    folder: ResultFolder, design: Design, examples: Examples, against: str | None
) -> Opinions | None:
    if not (ratings := read_ratings(folder)):
        return None
    key = read_key(folder)
    cell_of = {stimulus: cell for cell, kept in reversed(examples.items()) for stimulus, *_ in stimuli(kept)}
    rows = pd.DataFrame(
        [
            (cell_of[key[clip]], key[clip].stage, clip, listener, mos)
            for (listener, clip), mos in ratings.items()
            if key[clip] in cell_of
        ],
        columns=["cell", "stage", "clip", "listener", "mos"],
    )
    outdated = len(ratings) - len(rows)
    said = [f"{outdated} rating(s) are of audio that has since changed, and are left out."] * bool(outdated)
    return opinions_of(rows, design, against, said) if len(rows) else Opinions(None, said)


def opinions_of(rows: pd.DataFrame, design: Design, against: str | None, said: list[str]) -> Opinions:
    """A listener who stopped early rated some clips and not their rivals, and is left out if others finished.

    One who rated whole cells, as before more were added to the test, counts in those.
    """
    of_cell = rows.groupby("cell")["clip"].transform("nunique")
    is_whole = rows.groupby(["listener", "cell"])["clip"].transform("nunique").eq(of_cell)
    has_finished = is_whole.groupby(rows["listener"]).transform("all")
    counted = rows[has_finished] if has_finished.any() else rows

    means = counted.groupby(["cell", "stage", "listener"], as_index=False)["mos"].mean()
    means["mixture"] = pd.factorize(means.pop("listener"), sort=True)[0]
    stages = design.table.drop_duplicates(["cell", "stage"])[
        ["cell", "method", "stage", "final", *design.factors]
    ]
    options = [factor for factor in design.factors if factor not in design.scene_factors]
    roles = Roles({"mos": MOS}, design.scene_factors, options, design.only_with)
    rated = Design(roles.attach(stages.merge(means)), unit="listener")
    is_rated = against in rated.method_factors and len(rated.method_factors) > 1
    return Opinions(Findings(rated, "mos", against if is_rated else None), [*said, *_partial(rows, counted)])


def _partial(rows: pd.DataFrame, counted: pd.DataFrame) -> Iterator[str]:
    clips, rated = rows["clip"].nunique(), rows.groupby("listener")["clip"].nunique()
    for listener, count in rated[rated < clips].items():
        is_counted = (counted["listener"] == listener).any()
        fate = (
            "counts only in those, so the means are not all of the same listeners"
            if is_counted
            else "is left out of MOS"
        )
        yield f"The listener {listener} rated {count} of {clips} clips, and {fate}."


def mos_table(rated: Design, tests: pd.DataFrame) -> pd.DataFrame:
    """As the paper's Tables 6 to 9: a row for each condition, with the ANOVA between two stages."""
    between_stages = tests[tests["between"] == "stage"].drop_duplicates("cell_a").set_index("cell_a")
    rows: list[dict[str, Any]] = []
    for sample in sorted(rated.samples, key=lambda sample: -len(sample.levels)):
        own = [row for row in rows if sample.levels.items() <= row.items()]
        rows += [] if own else [dict(sample.levels)]
        for row in own or rows[-1:]:
            row[f"MOS {sample.name}"] = sample.scores.mean()
            row["listeners"] = min(len(sample.mixtures), row.get("listeners", len(sample.mixtures)))
            if sample.cell in between_stages.index:
                test = between_stages.loc[sample.cell]
                row["tested"] = f"{sample.method}: {test['a']} against {test['b']}"
                row |= test[["f", "f_crit", "p", "p_holm"]].to_dict()
    table = pd.DataFrame(rows)
    return table[sorted(table, key=lambda name: (name not in rated.factors, not name.startswith("MOS")))]
