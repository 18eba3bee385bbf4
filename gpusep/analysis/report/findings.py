"""What a study found, in plain sentences."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gpusep.analysis.labels import amount, level_text, levels_text, p_text
from gpusep.analysis.stats.clustered import LEVEL
from gpusep.analysis.stats.comparisons import lines_along
from gpusep.analysis.stats.design import Design, StageScores, aligned
from gpusep.analysis.stats.pooling import weighted_mean
from gpusep.metrics.declaration import Measure, plain_name
from gpusep.store.columns import SECONDS
from gpusep.store.naming import earlier_versions

MOST_OF_A_KIND = 6
RUNAWAY_PERCENT = 300


def findings(design: Design, tests: pd.DataFrame, effects: pd.DataFrame, metric: str) -> list[str]:
    tests, measure = tests[tests["metric"] == metric], design.measures[metric]
    sentences = [
        *_methods(design, tests[tests["between"] == "method"], metric),
        *_factors(design, effects[effects["metric"] == metric], metric),
        *_stages(tests[tests["between"] == "stage"], measure),
    ]
    only = max(reversed(design.samples), key=lambda sample: not np.isnan(_mean(design, sample, metric)))
    mean = f"{only.name} has a mean {measure.label} of {amount(_mean(design, only, metric), measure)}."
    return [*(sentences or [mean]), *_floors(design)]


def cautions(design: Design, tests: pd.DataFrame) -> Iterator[str]:
    finals = [sample for sample in design.samples if sample.final]
    if design.cells.get("synthetic", pd.Series([False])).any():
        yield "The speech is synthetic (the demo voices). Use speech.path=DIR for real talkers."
    yield from design.cautions()
    for name, measure in design.measures.items():
        if measure.floor and (count := int((design.table[name] > RUNAWAY_PERCENT).sum())):
            yield (
                f"{count} output(s) have a {measure.label} above {RUNAWAY_PERCENT} %, as when a recogniser "
                f"repeats itself. They weigh heavily on means and widen intervals: read {name}_hypothesis."
            )
    if earlier := earlier_versions(design.table):
        yield earlier
    for method in design.method_factors:
        own = [sample for sample in finals if sample.method == method]
        failed, missing = sum(s.failed for s in own), sum(s.missing for s in own)
        if failed or missing:
            yield (
                f"{method} failed on {failed} of {sum(len(s.mixtures) for s in own)} mixtures and left "
                f"{missing} output(s) missing. {' '.join(_how_failures_count(design))}"
            )
        if unscored := int(sum(s.unscored.max(initial=0) for s in own)):
            yield f"{method} has {unscored} output(s) without some score; the error column says why."
        if any(True in s.traits.get("outside_assumptions", ()) for s in own):
            yield f"{method} was run on microphones that it was not designed for."
    if single := sum(sample.has_one_layout for sample in finals):
        yield (
            f"{'Every cell uses' if single == len(finals) else f'{single} cell(s) use'} one layout, so "
            "findings hold for those positions alone. scene.layouts=50 draws random ones."
        )
    for flag, advice in (
        ("different reference microphones", "method.mic=0 puts multistage at microphone 0"),
        ("different devices", "their times cannot be compared"),
        ("different versions of the method", "running every command again renews them"),
        ("different speech", "their talkers are taken for different people"),
    ):
        if tests["flags"].astype(str).str.contains(flag).any():
            yield f"Some comparisons have {flag} on their two sides: {advice}."


def _how_failures_count(design: Design) -> Iterator[str]:
    measures = [measure for name, measure in design.measures.items() if name != SECONDS.name]
    counting = [measure.label for measure in measures if measure.counts_failures and measure.floor]
    yield from (f"{label} counts those as all deletions." for label in counting)
    if not all(measure.counts_failures for measure in measures):
        its = "Its other means" if counting else "Its means"
        yield f"{its} leave those out, which can flatter it; comparisons score them as unprocessed."


def _is_oracle(method: str) -> bool:
    """A user's is named as ours are, after its file where two files have one of that name."""
    return method.rpartition(":")[2].startswith("oracle_")


def _mean(design: Design, sample: StageScores, metric: str) -> float:
    """With failures scored as unprocessed, so that failing cannot win."""
    column = design.metrics.index(metric)
    return float(weighted_mean(sample.penalised[:, column], sample.weights[:, column]))


def _verdict(test: Any, sign: float) -> str:
    if np.isnan(test.p_holm):
        return "not tested"
    low, high = sorted((sign * test.low, sign * test.high))
    interval = f"95% interval {low:.3g} to {high:.3g}, Holm's {p_text(test.p_holm)}"
    real = "a real difference" if test.p_holm < LEVEL else "which could be chance"
    return f"{real} ({'; '.join(filter(None, [interval, test.flags]))})"


def _by_scene(design: Design, metric: str) -> dict[str, list[StageScores]]:
    """The last stages that have this score."""
    scenes: dict[str, list[StageScores]] = {}
    for sample in design.samples:
        if sample.final and not np.isnan(_mean(design, sample, metric)):
            scene = levels_text({name: sample.levels[name] for name in design.scene_factors})
            scenes.setdefault(scene, []).append(sample)
    return scenes


def _floors(design: Design) -> Iterator[str]:
    """An error rate means little without that of the references."""
    for name, measure in design.measures.items():
        floor = f"{measure.floor}{name.removeprefix(plain_name(name))}"
        if (
            floor not in design.measures or "@" in name.rpartition("]")[2]
        ):  # an earlier version's is tagged apart
            continue
        judge = ", ".join(design.table[f"{name}_model"].dropna().unique())
        for scene, samples in list(_by_scene(design, name).items())[:MOST_OF_A_KIND]:
            shared, _ = aligned(samples, design.columns_of([name, floor]))
            if not (count := np.isfinite(shared[0]).sum(0)).all():
                continue
            means = np.nanmean(shared, 1)
            ranked = sorted(zip(means[:, 0], (_who(design, sample) for sample in samples), strict=True))
            ranking = ", ".join(f"{who} {amount(mean, measure)}" for mean, who in ranked[:MOST_OF_A_KIND])
            where = f"With {scene}, " if scene else ""
            yield (
                f"{where}{measure.label} on {count[0]} mixture(s), best first: {ranking}. The floor, that of "
                f"the clean references, is {amount(means[0, 1], measure)}. The recogniser is {judge}."
            )


def _who(design: Design, sample: StageScores) -> str:
    options = levels_text(sample.levels, without=design.scene_factors)
    return f"{sample.method} ({options})" if options else sample.method


def _methods(design: Design, tests: pd.DataFrame, metric: str) -> Iterator[str]:
    measure = design.measures[metric]
    better = -1 if measure.higher_is_better is False else 1
    between = {frozenset((test.cell_a, test.cell_b)): test for test in tests.itertuples()}
    sentences = []
    for scene, samples in _by_scene(design, metric).items():
        blind = [sample for sample in samples if not _is_oracle(sample.method)]
        ranked = blind if len({sample.method for sample in blind}) > 1 else samples
        best, *rest = sorted(ranked, key=lambda sample: -better * _mean(design, sample, metric))
        rivals = ((s, between.get(frozenset((best.cell, s.cell)))) for s in rest)
        if rival := next(((s, test) for s, test in rivals if test), None):
            second, test = rival
            where = f"With {scene}, " if scene else ""
            among = " of the blind methods" if len(ranked) < len(samples) else ""
            score, lead = (amount(x, measure) for x in (_mean(design, best, metric), abs(test.difference)))
            place, gap = (
                ("highest", f"That is {lead} higher than {second.method}")
                if measure.higher_is_better is None
                else ("best", f"It leads {second.method} by {lead}")
            )
            sentences.append(
                f"{where}{_who(design, best)} has the {place} {measure.label}{among}, {score}. "
                f"{gap}, {_verdict(test, np.sign(test.difference))}."
            )
    yield from sentences[:MOST_OF_A_KIND]
    if len(sentences) > MOST_OF_A_KIND:
        yield f"The other {len(sentences) - MOST_OF_A_KIND} scenes are in the tests below."


def _factors(design: Design, effects: pd.DataFrame, metric: str) -> Iterator[str]:
    finals, measure = [sample for sample in design.samples if sample.final], design.measures[metric]
    for factor in design.factors:
        for method in list(design.method_factors)[:MOST_OF_A_KIND]:
            lines = lines_along(factor, [sample for sample in finals if sample.method == method])
            if not lines:
                continue
            levels = [sample.levels[factor] for sample in max(lines, key=len)]
            full = [line for line in lines if [s.levels[factor] for s in line] == levels]
            means = np.mean([[_mean(design, s, metric) for s in line] for line in full], 0)
            if np.isnan(means).any():
                continue
            first, last, steps = 0, len(means) - 1, np.diff(means)
            if (steps < 0).all() or (steps > 0).all():
                verb = "falls" if steps[0] < 0 else "rises"
            else:
                verb, first, last = "ranges", means.argmin(), means.argmax()
            ends = [f"{amount(means[k], measure)} at {factor}={level_text(levels[k])}" for k in (first, last)]
            test = effects[(effects["effect"] == factor) & (effects["method"] == method)]
            verdict = "".join(
                f"; {'the effect is real' if p < LEVEL else 'this could be chance'} ({p_text(p)})"
                for p in test["p"]
            )
            averaged = ", averaged over the other factors" if len(full) > 1 else ""
            yield f"For {method}, {measure.label} {verb} from {ends[0]} to {ends[1]}{averaged}{verdict}."
    for effect in effects[effects["method"] == "all"].itertuples():
        real = "matters" if effect.p < LEVEL else "shows no effect beyond chance"
        yield f"Over all methods, {effect.effect} {real} ({p_text(effect.p)})."


def _stages(tests: pd.DataFrame, measure: Measure) -> Iterator[str]:
    for (method, a, b), cells in tests.groupby(["method", "a", "b"], sort=False):
        change = f"In {method}, going from stage {a} to stage {b} changes {measure.label} by"
        if len(cells) == 1:
            test = next(cells.itertuples())
            yield f"{change} {amount(test.difference, measure, '+')}, {_verdict(test, 1)}."
        else:
            least, most = (amount(x, measure, "+") for x in cells["difference"].agg(["min", "max"]))
            real = int((cells["p_holm"] < LEVEL).sum())
            yield f"{change} {least} to {most}; the difference is real in {real} of {len(cells)} cells."
