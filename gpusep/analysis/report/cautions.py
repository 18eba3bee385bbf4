"""What a reader must know before quoting the findings."""

from collections.abc import Iterator

import numpy as np

from gpusep.analysis.labels import listed, wording
from gpusep.analysis.report.findings import Findings
from gpusep.analysis.stats.design import Design, grouped
from gpusep.analysis.stats.means import how_failures_count
from gpusep.analysis.stats.paired import ALSO_CHANGES, counts, shortages
from gpusep.analysis.stats.ranking import MOST_SETTINGS, Ranking
from gpusep.store.naming import earlier_versions
from gpusep.store.table import Gathered

RUNAWAY_PERCENT = 300
MOST_NAMED = 20
ADVICE = {
    "different reference microphones": "method.mic=0 puts multistage at microphone 0",
    "different devices": "their times cannot be compared",
    "different versions of the method": "running every command again renews them",
    "different speech": "their talkers are taken for different people",
}


def cautions(found: Findings, gathered: Gathered) -> list[str]:
    design = found.design
    said = [*_size(design), *_scores(design), *_failures(design), *_settings(found.ranking)]
    said += [sentence for cell in gathered.cells for sentence in cell.records[0].training_cautions]
    flags = found.tests["flags"].astype(str)
    for flag, advice in ADVICE.items():
        if flags.str.contains(flag).any():
            said.append(f"Some comparisons have {flag} on their two sides: {advice}.")
    for names in flags.str.extract(f"{ALSO_CHANGES}([^;]*)", expand=False).dropna().unique():
        said.append(
            f"Some swept options changed together with {names}, and their effects cannot be told apart."
        )
    said += [f"Unfinished: {what}." for what in gathered.unfinished[:MOST_NAMED]]
    if len(gathered.unfinished) > MOST_NAMED:
        said.append(f"{len(gathered.unfinished)} cells are unfinished in all.")
    return list(dict.fromkeys(said))


def _size(design: Design) -> Iterator[str]:
    finals = [sample for sample in design.samples if sample.final]
    few = [shortages(counts(s.groups, np.ones(len(s.mixtures), bool)), design.unit) for s in finals]
    if any(few):
        yield (
            f"{'This study' if all(few) else 'Part of this study'} is too small to tell any but the largest "
            f"differences from chance: it has {listed(next(filter(None, few)))}."
        )
    if single := sum(sample.has_one_layout for sample in finals):
        yield (
            f"{'The study' if single == len(finals) else 'Part of the study'} uses one layout, so its "
            "findings hold for those positions alone. scene.layouts=50 draws random ones."
        )


def _scores(design: Design) -> Iterator[str]:
    if "synthetic" in design.cells and design.cells["synthetic"].any():
        yield "The speech is synthetic (the demo voices). Use speech.path=DIR for real talkers."
    yield from design.cautions()
    for name, measure in design.measures.items():
        if measure.floor and (count := int((design.table[name] > RUNAWAY_PERCENT).sum())):
            yield (
                f"{count} output(s) have a {measure.label} above {RUNAWAY_PERCENT} %, as when a recogniser "
                f"repeats itself. They weigh heavily on means and widen intervals: read {name}_hypothesis."
            )
    yield from filter(None, [earlier_versions(design.table)])


def _failures(design: Design) -> Iterator[str]:
    for method, own in grouped((s for s in design.samples if s.final), lambda s: s.method).items():
        failed, missing = sum(s.failed for s in own), sum(s.missing for s in own)
        if failed:
            yield f"{method} failed on {failed} of {sum(len(sample.mixtures) for sample in own)} mixtures."
        if missing:
            yield f"{method} left {missing} of {sum(sample.outputs for sample in own)} outputs missing."
        if unscored := int(sum(s.unscored.max(initial=0) for s in own)):
            yield f"{method} has {unscored} output(s) without some score; the error column says why."
        if any(True in s.traits.get("outside_assumptions", ()) for s in own):
            yield f"{method} was run on microphones that it was not designed for."
    yield from how_failures_count(design)


def _settings(ranking: Ranking) -> Iterator[str]:
    entries = ranking.entries.values()
    if chosen := [entry.name for entry in entries if entry.was_chosen]:
        yield (
            f"The settings of {listed(chosen)} scored {wording(ranking.measure).best} on these same "
            "mixtures, which flatters them. Sweep them with speech.split=dev, then give training=FOLDER."
        )
    if passed := ranking.passed_over[:MOST_NAMED]:
        yield f"Not ranked, having run in fewer conditions or on fewer mixtures: {'; '.join(passed)}."
    if sum(len(entry.tried) for entry in entries) < len(ranking.samples):
        yield f"Only the first {MOST_SETTINGS} settings are ranked; the table of means has them all."
    for method, edges in ranking.edges().items():
        yield from (f"{method} scores best {edge}." for edge in edges)
