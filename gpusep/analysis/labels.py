"""How scores, factors and their levels are written for a reader."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any, NamedTuple

from gpusep.metrics.declaration import Measure

# option: (name, unit)
LABELS = {
    "rt60": ("RT60", "s"),
    "noise_db": ("noise level", "dB"),
    "window_length": ("window length", "samples"),
    "nfft": ("NFFT", "samples"),
    "spacing": ("spacing", "m"),
    "sources": ("talkers", ""),
    "mics": ("microphones", ""),
    "use_mics": ("microphones", ""),
    "level_db": ("level gap", "dB"),
    "distance": ("distance", "m"),
    "speed": ("speed", "m/s"),
    "angle_between": ("angle between talkers", "degrees"),
    "energy_percent": ("p", "% of energy"),
}


class Wording(NamedTuple):
    best: str
    better: str
    worse: str


def wording(measure: Measure) -> Wording:
    """A score that does not say which way is better has no winner."""
    if measure.higher_is_better is None:
        return Wording("highest", "higher", "lower")
    return Wording("best", "better", "worse")


def option_measure(column: str) -> Measure:
    return Measure(column, *LABELS.get(column, (column, "")))


def axis_label(measure: Measure) -> str:
    return f"{measure.label} ({measure.unit})" if measure.unit else measure.label


def number_text(value: float, form: str) -> str:
    return format(value, f"z{form}")


def difference_text(value: float, form: str, sign: str = "") -> str:
    """One that is not zero never reads as zero, so that an interval's side can always be seen."""
    text = format(value, f"{sign}z{form}")
    return format(value, f"{sign}.1g") if value and not float(text) else text


def amount(value: float, measure: Measure) -> str:
    return f"{number_text(value, measure.format)} {measure.unit}".strip()


def gap(value: float, measure: Measure, sign: str = "") -> str:
    """A difference between two scores."""
    unit = "percentage points" if measure.unit == "%" else measure.unit
    return f"{difference_text(value, measure.format, sign)} {unit}".strip()


def p_number(p: float) -> str:
    """Never rounded up to 0.05 from below."""
    return "<0.001" if p < 0.001 else f"{min(p, 0.049) if p < 0.05 else p:.3f}"


def p_text(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p_number(p)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], word: str = "and") -> str:
    return f" {word} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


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
