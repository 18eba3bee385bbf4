"""Listeners' ratings, as a result table in which the listener takes the mixture's place."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from gpusep.analysis.listening.stimuli import read_key, stimuli
from gpusep.analysis.stats.design import Design
from gpusep.errors import InputError
from gpusep.io.spreadsheet import NoHeaderError, folded, read_rows
from gpusep.metrics.declaration import Measure
from gpusep.store.columns import Roles
from gpusep.store.examples import Examples
from gpusep.store.folder import KEY_FILE, ResultFolder

COLUMNS = ("listener", "stimulus", "rating")
RATING = re.compile(r"([1-5])([.,]0*)?")
OUR_TABLES = ("results", "anova", "means", "repeated_measures", "mos")
MOS = Measure("mos", "MOS", higher_is_better=True)


def read_ratings(folder: ResultFolder) -> dict[tuple[str, str], int]:
    """By listener and stimulus. A file that was saved twice counts once."""
    key = read_key(folder)
    found: dict[tuple[str, str], tuple[int, str]] = {}
    for path in _csv_files(folder.path):
        try:
            rows = read_rows(path, COLUMNS)
        except NoHeaderError:
            if "rating" in str(path.relative_to(folder.path)).lower():
                raise
            continue  # some other table of the user's
        for number, row in rows.items():
            where = f"{path}, row {number}"
            listener, stimulus = folded(row["listener"].lstrip("'")), folded(row["stimulus"])
            if not (match := RATING.fullmatch(folded(row["rating"]))):
                raise InputError(f"{where}: a rating is a whole number from 1 to 5, got {row['rating']!r}")
            if not listener:
                raise InputError(f"{where}: the listener has no name")
            if stimulus not in key:
                raise InputError(f"{where}: stimulus {row['stimulus']!r} is not in this folder's {KEY_FILE}")
            rating, first = found.setdefault((listener, stimulus), (int(match[1]), where))
            if rating != int(match[1]):
                raise InputError(f"{where}: {row['listener']} gave this stimulus {rating} in {first}")
    return {rated: rating for rated, (rating, _) in found.items()}


def ratings_table(folder: ResultFolder, design: Design, examples: Examples) -> tuple[pd.DataFrame, int]:
    """Each listener's mean opinion of each cell and stage, and how many ratings were of old audio."""
    if not (ratings := read_ratings(folder)):
        return pd.DataFrame(), 0
    key = read_key(folder)
    cell_of = {stimulus: cell for cell, kept in reversed(examples.items()) for stimulus, *_ in stimuli(kept)}
    rated = ((key[name], listener, mos) for (listener, name), mos in ratings.items())
    rows = pd.DataFrame(
        [(cell_of[clip], clip.stage, listener, mos) for clip, listener, mos in rated if clip in cell_of],
        columns=["cell", "stage", "listener", "mos"],
    )
    means = rows.groupby(["cell", "stage", "listener"], as_index=False)["mos"].mean()
    means["mixture"] = pd.factorize(means.pop("listener"), sort=True)[0]
    stages = design.table.drop_duplicates(["cell", "stage"])[
        ["cell", "method", "stage", "final", *design.factors]
    ]
    options = [factor for factor in design.factors if factor not in design.scene_factors]
    roles = Roles({"mos": MOS}, design.scene_factors, options, design.only_with)
    return roles.attach(stages.merge(means)), len(ratings) - len(rows)


def mos_table(rated: Design, tests: pd.DataFrame) -> pd.DataFrame:
    """As the paper's Tables 6 to 9: a row for each condition, with the ANOVA between its stages."""
    between_stages = tests[tests["between"] == "stage"].drop_duplicates("cell_a").set_index("cell_a")
    rows: list[dict[str, Any]] = []
    for sample in sorted(rated.samples, key=lambda sample: -len(sample.levels)):
        own = [row for row in rows if sample.levels.items() <= row.items()]
        rows += [] if own else [dict(sample.levels)]
        for row in own or rows[-1:]:
            row[f"MOS {sample.name}"] = sample.scores.mean()
            row["listeners"] = min(len(sample.mixtures), row.get("listeners", len(sample.mixtures)))
            if sample.cell in between_stages.index:
                row |= between_stages.loc[sample.cell, ["f", "f_crit", "p", "p_holm"]].to_dict()
    table = pd.DataFrame(rows)
    return table[sorted(table, key=lambda name: (name not in rated.factors, not name.startswith("MOS")))]


def _csv_files(root: Path) -> list[Path]:
    files = [*root.glob("*"), *root.glob("ratings/**/*"), *root.glob("listen/**/*")]
    tables = (file for file in files if file.suffix.lower() in (".csv", ".tsv") and file.name[0] != ".")
    return sorted(file for file in tables if not (file.parent == root and file.stem in OUR_TABLES))
