"""``training=FOLDER``: each method takes the options that scored best in that run."""

from collections.abc import Iterator, Sequence
from typing import Any

from gpusep.analysis.labels import level_text, levels_text
from gpusep.analysis.papers import own_criterion
from gpusep.analysis.stats.design import Design, StageScores, shared_levels
from gpusep.analysis.stats.settings import at_the_edge, best_first, merit_by, passed_over
from gpusep.errors import InputError
from gpusep.experiment.cell import Cell, Tuned
from gpusep.experiment.estimates import Estimates
from gpusep.experiment.provenance import recipe_of
from gpusep.store.columns import SCENE_OPTIONS, SECONDS
from gpusep.store.folder import ResultFolder
from gpusep.store.table import gather


class Training:
    def __init__(self, folder: str) -> None:
        gathered = gather(ResultFolder(folder))
        if gathered.unfinished:  # a setting that has met only some of the mixtures could win by that
            raise InputError(f"the training run in {folder} is unfinished: {gathered.unfinished[0]}")
        self.folder, self.design, self.changed = folder, Design(gathered.table), gathered.changed_options()
        directed = (
            m for m in self.design.measures.values() if m.higher_is_better is not None and m != SECONDS
        )
        if not (measure := next(directed, None)):
            raise InputError(f"the training run in {folder} has no score that says which way is better")
        self.measure, self.samples = measure, self.design.last_stages(measure.name)

    def tuned(self, cell: Cell) -> Tuned:
        """Options that the cell was given stay, and the rest are the best that go with them."""
        design, method = self.design, cell.method.name
        own = [sample for sample in self.samples if sample.method == method and sample.has_output]
        if not own or isinstance(cell.method.separator, Estimates):
            why = f"the training run in {self.folder} has no scores of it"
            return Tuned({}, "", [f"{method} is not tuned: {why}."])
        columns = {k: v for part in recipe_of(cell).parts.values() for k, v in part.columns.items()}
        given = [
            k for k in design.cells if f"method.{_option(k, cell)}" in cell.spec and k not in SCENE_OPTIONS
        ]
        for name in (*design.scene_factors, *given):  # a level that training lacks is averaged over
            alike = [s for s in own if level_text(design.option(s, name)) == level_text(columns.get(name))]
            own = alike or own

        by_score = self.measure.label, merit_by(design, self.measure.name)
        criterion, merit = own_criterion(design, columns) or by_score
        settings = best_first(design, own, merit)
        options = {
            k: v for k, v in self._options(settings[0][0], cell).items() if f"method.{k}" not in cell.spec
        }
        if not options:
            return Tuned({}, "", [])
        matched = {k: v for k, v in shared_levels(own).items() if k in design.scene_factors}
        who = f"With {levels_text(matched)}, {method}" if matched else method
        cautions = [f"{who} was tuned to a value {edge}." for edge in at_the_edge(design, settings, given)]
        if passed := passed_over(design, settings):
            cautions.append(f"{who} was not tuned to {' or '.join(passed)}, which ran on fewer mixtures.")
        said = f"{who} takes {levels_text(options)}, the best by {criterion} in {self.folder}."
        return Tuned(options, said, [*cautions, *self._overlap(cell)])

    def _options(self, sample: StageScores, cell: Cell) -> dict[str, Any]:
        """Those that were swept, and those that the whole run set. The table has lists only as text."""
        swept = {_option(k, cell): v for k, v in self.design.options_of(sample).items() if str(v)[:1] != "["}
        return {
            k: v for k, v in (swept | self.changed.get(sample.cell, {})).items() if k in cell.method.values()
        }

    def _overlap(self, cell: Cell) -> Iterator[str]:
        table = self.design.table
        if cell.pool and "talker" in table:
            # By name, for corpora get copied and cut.
            if seen := set(table["talker"]) & set(cell.pool.talkers):
                yield (
                    f"{len(seen)} of these talkers are, by their names, in the training run too, which "
                    "flatters the tuned methods. Use speech.split=dev there, and test here."
                )
        elif cell.scene.contents and cell.scene.contents[:8] in set(table.get("scene_id", [])):
            yield "The training run is of these same files, which flatters the tuned methods."


def _option(column: str, cell: Cell) -> str:
    return column if column in cell.method.values() else column.removeprefix("method_")


def what_training_chose(cells: Sequence[Cell]) -> list[str]:
    return list(dict.fromkeys(cell.tuned.said for cell in cells if cell.tuned and cell.tuned.said))


def training_cautions(cells: Sequence[Cell]) -> list[str]:
    tuned = [cell.tuned for cell in cells if cell.tuned]
    if tuned and not any(one.options for one in tuned):
        return ["training has no effect: these methods take no option from it."]
    return list(dict.fromkeys(sentence for one in tuned for sentence in one.cautions))
