"""The table for a paper: methods as rows and conditions as columns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from gpusep.analysis import latex
from gpusep.analysis.labels import axis_label, level_text, listed, number_text, option_measure, wording
from gpusep.analysis.latex import Cell
from gpusep.analysis.stats.means import how_failures_count
from gpusep.analysis.stats.paired import REAL
from gpusep.analysis.stats.ranking import OVERALL, Entry, Ranking
from gpusep.analysis.table import signed

BEHIND, AHEAD = "*", "†"  # of the baseline, by a real difference


@dataclass(frozen=True)
class PaperTable:
    ranking: Ranking
    changed: Mapping[str, dict[str, Any]]  # by cell, where known: the method's options that are no defaults

    @cached_property
    def header(self) -> list[list[Cell]]:
        """A row for each option that differs between the scenes."""
        ranking, design = self.ranking, self.ranking.design
        if not design.scene_factors:
            return [[Cell("method"), Cell(axis_label(ranking.measure))]]
        options = [*design.scene_factors, *design.scene_companions]
        firsts = [next(iter(ranking.columns[condition].values())) for condition in ranking.conditions]
        rows = []
        for name in options:
            levels = [level_text(design.option(sample, name)) for sample in firsts]
            overall = [OVERALL if name == options[-1] else ""] if OVERALL in ranking.columns else []
            rows.append([axis_label(option_measure(name)), *levels, *overall])
        return [list(map(Cell, row)) for row in rows]

    @cached_property
    def body(self) -> list[list[Cell]]:
        cells = {(row.method, row.condition): self._cell(row) for row in self.ranking.table.itertuples()}
        return [
            [Cell(name), *(cells.get((name, condition), Cell("")) for condition in self.ranking.columns)]
            for name in self.ranking.order
        ]

    @cached_property
    def notes(self) -> list[str]:
        return [" ".join(self._key()), " ".join(self._about_settings())]

    def latex(self) -> str:
        is_number = [False] + [True] * len(self.ranking.columns)
        tabulars = latex.for_page_or_column(self.header, self.body, 1, is_number)
        return latex.small(tabulars, *map(latex.paragraph, filter(None, self.notes)))

    def frame(self) -> pd.DataFrame:
        """The same, with numbers for a spreadsheet."""
        rows = {
            name: {"method": name, "settings": self._settings(self.ranking.entries[name])}
            for name in self.ranking.order
        }
        score = axis_label(self.ranking.measure)
        for row in self.ranking.table.itertuples():
            column = f"{score}, {row.condition}" if row.condition else score
            besides = {"low": row.low, "high": row.high, "best": row.best, "mark": self._mark(row)}
            rows[row.method] |= {column: row.mean} | {f"{column}: {k}": v for k, v in besides.items()}
        return pd.DataFrame(rows.values())

    def _cell(self, row: Any) -> Cell:
        if pd.isna(row.mean):
            return Cell("failed")
        known = filter(pd.notna, (row.mean, row.high - row.mean))
        figures = (number_text(figure, self.ranking.measure.format) for figure in known)
        return Cell(signed("±".join(figures)), row.best, self._mark(row))

    def _mark(self, row: Any) -> str:
        if row.verdict != REAL:
            return ""
        return BEHIND if self.ranking.measure.sign * row.difference > 0 else AHEAD

    def _key(self) -> Iterator[str]:
        ranking, measure, table = self.ranking, self.ranking.measure, self.ranking.table
        least, most = table.loc[table["mean"].notna(), "mixtures"].agg(["min", "max"])
        count = f"{most:,.0f}" if least == most else f"{least:,.0f} to {most:,.0f}"
        interval = ", ± half the width of its 95% interval" if table["high"].notna().any() else ""
        way = {True: "; higher is better", False: "; lower is better", None: ""}[measure.higher_is_better]
        yield f"Mean {axis_label(measure)} over {count} mixture{'s' if most > 1 else ''}{interval}{way}."

        words, contenders = wording(measure), ranking.contenders(ranking.leading)
        has_oracles = any(e.is_oracle and e.name not in contenders for e in ranking.entries.values())
        best = f"the {words.best} blind method" if has_oracles else f"the {words.best}"
        if table["best"].any():
            yield f"Bold: {best}."
        marks = {cell.mark for row in self.body for cell in row}
        meanings = {BEHIND: words.worse, AHEAD: words.better}
        if used := [f"{mark} {meaning}" for mark, meaning in meanings.items() if mark in marks]:
            test = "paired test, p < 0.05 after Holm's correction within the column"
            yield f"{' and '.join(used)} than {ranking.against or best} ({test})."
        elif table["p_holm"].notna().any():
            yield f"No difference from {ranking.against or best} is established."
        yield from how_failures_count(ranking.design, [measure.name])

    def _about_settings(self) -> Iterator[str]:
        entries = self.ranking.entries
        own: dict[str, list[str]] = {}
        for name in self.ranking.order:
            if settings := self._settings(entries[name]):
                own.setdefault(settings, []).append(name)
        if own:
            yield f"Settings: {'; '.join(f'{text} for {listed(names)}' for text, names in own.items())}."
        if self.changed.keys() >= {s.cell for entry in entries.values() for s in entry.samples.values()}:
            yield f"All {'other ' * bool(own)}settings are the defaults."
        if any(entry.was_chosen for entry in entries.values()):
            yield "Where settings were swept, these scored best on the same mixtures."

    def _settings(self, entry: Entry) -> str:
        """Beyond those in its name. One that differs between conditions is given for each, in order."""
        design, said = self.ranking.design, []
        each = [
            design.options_of(sample) | self.changed.get(sample.cell, {}) for sample in entry.samples.values()
        ]
        for name in dict.fromkeys(name for options in each for name in options):
            column = f"method_{name}" if f"method_{name}" in design.cells else name
            values = [
                level_text(options[name] if name in options else design.option(sample, column))
                for options, sample in zip(each, entry.samples.values(), strict=True)
            ]
            text = values[0] if len(set(values)) == 1 else f"{' / '.join(values)} (by column)"
            if name not in entry.named_options:
                said.append(f"{name}={text}")
        return ", ".join(said)
