"""The look that all figures share."""

from dataclasses import dataclass
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

# Okabe and Ito's colours, which colour-blind readers can tell apart, and two more.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C6D31", "#7F7F7F")
MARKERS = "osD^vP"
NARROW = 4.2  # inches: type of 9 points can still be read when a phone or a paper's column shrinks this
STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # a user's $ is a dollar sign
    "axes.formatter.use_mathtext": False,
}


@dataclass(frozen=True)
class Drawing:
    name: str
    caption: str
    figure: Figure

    @property
    def is_wide(self) -> bool:
        return self.figure.get_figwidth() > NARROW


def panels(rows: int, columns: int, height: float = 2.7, **shared: Any) -> tuple[Figure, np.ndarray]:
    figure = Figure((max(NARROW, min(10, 3.3 * columns)), height * rows + 0.4), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def look(number: int) -> dict[str, Any]:
    return {
        "color": COLOURS[number % len(COLOURS)],
        "marker": MARKERS[number % len(MARKERS)],
        "markersize": 4,
    }


def legend(figure: Figure, handles: dict[str, Any], title: str | None = None) -> None:
    """Above the panels, which keep their height."""
    characters = int(figure.get_figwidth() * 13)
    names = [fill(name, characters - 6) for name in handles]
    columns = max(1, min(6, characters // (5 + max(map(len, names)))))
    lines = -(-sum(1 + name.count("\n") for name in names) // columns) + bool(title)
    figure.set_figheight(figure.get_figheight() + 0.18 * (lines - 1))
    figure.legend(
        list(handles.values()), names, loc="outside upper center", ncols=columns, columnspacing=1, title=title
    )


def log_time_axis(axis: Any) -> None:
    """Plain numbers: the usual powers of ten are written in the mathematics that we switch off."""
    low, high = axis.get_data_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())
