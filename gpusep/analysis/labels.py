"""How scores, factors and their levels are written for a reader."""

import re
from collections.abc import Iterable
from contextlib import suppress
from statistics import fmean
from typing import Any

from gpusep.metrics.declaration import Measure

# option: (name, unit)
LABELS = {
    "rt60": ("RT60", "s"),
    "noise_db": ("noise level", "dB"),
    "window_length": ("window length", "samples"),
    "nfft": ("NFFT", "samples"),
    "spacing": ("spacing", "m"),
    "sources": ("talkers", ""),
    "energy_percent": ("p", "% of energy"),
}


def option_measure(column: str) -> Measure:
    return Measure(column, *LABELS.get(column, (column, "")))


def axis_label(measure: Measure) -> str:
    return f"{measure.label} ({measure.unit})" if measure.unit else measure.label


def amount(value: float, measure: Measure, sign: str = "") -> str:
    return f"{value:{sign}{'.2f' if measure.unit in ('dB', '%') else '.3g'}} {measure.unit}".strip()


def p_text(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.2g}"


def level_text(value: Any) -> str:
    return "none" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def levels_text(levels: dict[str, Any], without: Iterable[str] = ()) -> str:
    return ", ".join(f"{k}={level_text(v)}" for k, v in levels.items() if k not in without)


def level_order(value: Any) -> tuple[int, Any]:
    """Null first, then numbers and ranges by their middle, then text."""
    if not isinstance(value, str):
        return (0, 0) if value is None else (1, value)
    with suppress(ValueError):
        return 1, fmean(map(float, re.split(r"[][,]+", value.strip("[]"))))
    return 2, value
