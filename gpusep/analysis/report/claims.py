"""The words for one paired test. Every verdict in the report is put into words here."""

from typing import Any

import pandas as pd

from gpusep.analysis.labels import difference_text, gap, listed, p_text, wording
from gpusep.analysis.stats.clustered import KINDS
from gpusep.analysis.stats.paired import FEWEST, OPEN, REAL, TOO_SMALL
from gpusep.metrics.declaration import Measure

VERDICTS = {
    REAL: "a real difference",
    OPEN: "which is not established",
    TOO_SMALL: "which this study is too small to tell from chance",
}


def verdict(test: Any, measure: Measure, sign: float = 1) -> str:
    return VERDICTS.get(test.verdict, "which is not tested") + evidence(test, measure, sign)


def evidence(test: Any, measure: Measure, sign: float = 1) -> str:
    """In brackets. ``sign`` turns the interval to the way in which the difference was stated."""
    said = [test.flags] if test.flags else []
    if pd.notna(test.p_holm):
        ends = sorted((sign * test.low_holm, sign * test.high_holm))
        low, high = (difference_text(end, measure.format) for end in ends)
        corrected = f", both corrected for {test.family} comparisons" if test.family > 1 else ""
        said.insert(0, f"95% interval {low} to {high}, {p_text(test.p_holm)}{corrected}")
    return f" ({'; '.join(said)})" if said else ""


def what_is_left_open(test: Any, measure: Measure, a: str, b: str, unit: str) -> str:
    """How large the difference between a and b could still be, and what would settle it, if it is open."""
    if test.verdict not in (OPEN, TOO_SMALL) or test.difference == 0:
        return ""
    if pd.isna(test.p_holm):
        return _what_would_settle(test, unit)
    least, most = sorted((measure.sign * test.low_holm, measure.sign * test.high_holm))
    better = wording(measure).better
    return (
        f"It could still be that {b} is {gap(most, measure)} {better} than {a}, or that {a} is "
        f"{gap(-least, measure)} {better}. {_what_would_settle(test, unit)}"
    )


def _what_would_settle(test: Any, unit: str) -> str:
    names = dict(zip(KINDS, (unit, *KINDS[1:]), strict=True))
    if test.verdict == TOO_SMALL:
        short = [f"{FEWEST[kind]} {name}s" for kind, name in names.items() if _is_short_of(name, test.flags)]
        return f"Telling takes at least {listed(short)}."
    needed = {name: n for kind, name in names.items() if pd.notna(n := getattr(test, f"{kind}s_needed"))}
    if not needed:
        return f"Not even a hundred times the {unit}s would settle a difference as small as the one seen."
    alone = "would settle it" if len(needed) == 1 else "alone would be slow to settle it"
    sizes = listed([f"{n:,} {name}s" for name, n in needed.items()])
    return f"More {unit}s {alone}: a difference of the size seen takes about {sizes}."


def _is_short_of(name: str, flags: str) -> bool:
    return any(flag.startswith("only ") and name in flag for flag in flags.split("; "))
