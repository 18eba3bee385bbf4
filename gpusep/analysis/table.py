"""A table of the report, as CSV, as LaTeX and as text for the page."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from gpusep.io.files import atomically
from gpusep.io.spreadsheet import write_csv

MOST_SHOWN = 300
P_VALUES = ("p", "p_holm", "p_paired")
FORMATS = {"peak_memory_mb": ".0f", "f_crit": ".3f"}
LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " "}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "×": r"$\times$"}
)


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    about: str
    shown: pd.DataFrame
    whole: pd.DataFrame | None = None  # for the CSV file, where that holds more
    formats: dict[str, str] = field(default_factory=dict)  # of columns of numbers

    @cached_property
    def text(self) -> pd.DataFrame:
        shown = self.shown[:MOST_SHOWN].dropna(axis=1, how="all").astype(object)
        return pd.DataFrame({name: [self._text(name, value) for value in shown[name]] for name in shown})

    def is_number(self, column: str) -> bool:
        return pd.api.types.is_numeric_dtype(self.shown[column])

    def save(self, folder: Path) -> None:
        write_csv(self.shown if self.whole is None else self.whole, folder / f"{self.name}.csv")
        escaped = self.text.map(_escaped).rename(columns=_escaped)
        alignment = "".join("r" if self.is_number(name) else "l" for name in self.text)
        latex = escaped.style.hide().to_latex(column_format=alignment, hrules=True) if len(escaped) else ""
        with atomically(folder / f"{self.name}.tex") as partial:
            partial.write_text(latex, "utf-8")

    def _text(self, column: str, value: Any) -> str:
        if pd.isna(value):
            return ""
        if not isinstance(value, float):
            return str(value)
        if column in P_VALUES:
            return "<0.001" if value < 0.001 else f"{value:.3f}"
        return format(value, self.formats.get(column) or FORMATS.get(column, ".2f"))


def _escaped(text: str) -> str:
    """pandas' own escaping leaves [, which starts an argument after a line break, and < and >."""
    return text.translate(LATEX)
