"""The best of a method's swept options."""

from collections.abc import Callable, Collection, Iterator
from statistics import fmean

import numpy as np

from gpusep.analysis.labels import level_text, levels_text
from gpusep.analysis.stats.design import Design, StageScores, grouped

Merit = Callable[[StageScores], float]  # higher is better


def merit_by(design: Design, metric: str) -> Merit:
    """A score with no direction counts as better the higher it is. What gave no output comes last."""
    column, sign = design.metrics.index(metric), design.measures[metric].sign
    return lambda s: sign * s.means[column] if s.is_scored(column) else -np.inf


def best_first(design: Design, samples: list[StageScores], merit: Merit) -> list[list[StageScores]]:
    """The samples of each setting. One that ran on fewer mixtures cannot win by missing the hard ones."""
    settings = grouped(samples, lambda sample: levels_text(design.options_of(sample))).values()
    return sorted(settings, key=lambda own: (-_mixtures(own), -fmean(map(merit, own))))


def passed_over(design: Design, settings: list[list[StageScores]]) -> list[str]:
    """Of ``best_first``, those that ran in fewer conditions or on fewer mixtures than the first."""
    fewer = (own for own in settings if _mixtures(own) < _mixtures(settings[0]))
    return [levels_text(design.options_of(own[0])) for own in fewer]


def _mixtures(setting: list[StageScores]) -> int:
    return sum(len(sample.mixtures) for sample in setting)


def at_the_edge(
    design: Design, settings: list[list[StageScores]], without: Collection[str] = ()
) -> Iterator[str]:
    """Of ``best_first``, a phrase for each option whose best value is the least or the greatest tried."""
    best, *_ = tried = [own[0] for own in settings]
    if not best.has_output or len(settings) - len(passed_over(design, settings)) < 2:
        return
    for name, value in design.options_of(best).items():
        grid = sorted({s.levels[name] for s in tried if type(s.levels.get(name)) in (int, float)})
        if len(grid) > 1 and name not in without and value in (grid[0], grid[-1]):
            end, beyond = ("least", "below") if value == grid[0] else ("greatest", "above")
            yield (
                f"at the edge of its grid: {name}={level_text(value)} is the {end} value tried, "
                f"and a better one may lie {beyond} it"
            )
