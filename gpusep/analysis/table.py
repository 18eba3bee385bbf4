"""A table of the report, as CSV, as LaTeX and as text for the page."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any

import pandas as pd

from gpusep.analysis import latex
from gpusep.analysis.labels import difference_text, number_text, p_number
from gpusep.analysis.latex import Cell

MOST_SHOWN = 300
P_VALUES = ("p", "p_holm", "p_paired")
DIFFERENCES = ("difference", "low_holm", "high_holm")
FORMATS = {"peak_memory_mb": ".0f", "f_crit": ".3f"}
LABELS = ("drawn", "condition", "between", "a", "b", "method", "where", "stage", "effect", "metric")
MOST_LABELS = 3  # columns in LaTeX; more are joined into one


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    about: str
    shown: pd.DataFrame
    whole: pd.DataFrame | None = None  # for the CSV file, where that holds more
    formats: dict[str, str] = field(default_factory=dict)  # of columns of numbers
    factors: Collection[str] = ()  # the columns besides LABELS that say what a row is of

    @cached_property
    def text(self) -> pd.DataFrame:
        shown = self.shown[:MOST_SHOWN].astype(object)
        text = pd.DataFrame({name: [self._text(name, value) for value in shown[name]] for name in shown})
        return text.loc[:, text.ne("").any()]

    def is_number(self, column: str) -> bool:
        return column in self.shown and pd.api.types.is_numeric_dtype(self.shown[column])

    def latex(self) -> str:
        text = self.text
        if text.empty:
            return ""
        labels = list(takewhile(lambda name: name in LABELS or name in self.factors, text.columns))
        if len(labels) > MOST_LABELS:
            rows = text[labels].to_dict("records")
            joined = [", ".join(f"{name}={value}" for name, value in row.items() if value) for row in rows]
            text, labels = pd.concat([pd.DataFrame({"": joined}), text.drop(columns=labels)], axis=1), [""]
        is_number = list(map(self.is_number, text.columns))
        body = [
            [Cell(signed(value) if number else value) for value, number in zip(row, is_number, strict=True)]
            for row in text.to_numpy()
        ]
        return latex.small(latex.tabulars([list(map(Cell, text.columns))], body, len(labels), is_number))

    def _text(self, column: str, value: Any) -> str:
        if pd.isna(value):
            return ""
        if not isinstance(value, float):
            return str(value)
        if column in P_VALUES:
            return p_number(value)
        written = difference_text if column in DIFFERENCES else number_text
        return written(value, self.formats.get(column) or FORMATS.get(column, ".2f"))


def signed(number: str) -> str:
    """With a minus sign, not a hyphen."""
    return number.replace("-", "−")
