"""Deciding what a folder already holds, what in it is stale, and what is left to compute."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

import gpusep
from gpusep.errors import InputError
from gpusep.experiment.cell import Cell
from gpusep.experiment.specs import open_pool
from gpusep.io.files import content_digest, digest
from gpusep.store.folder import CellRecord, ResultFolder, Shard, read_shard

COMPUTING_CODE = ("dsp", "methods", "metrics", "scenes", "experiment")
MIXTURES_TRIED_FIRST = 32


@dataclass(frozen=True)
class WorkUnit:
    """One run of mixtures of one scene, with every cell that still needs them."""

    cells: list[Cell]
    mixtures: range

    @property
    def size(self) -> int:
        return len(self.cells) * len(self.mixtures)


def check_inputs(cells: Sequence[Cell]) -> list[str]:
    """Opens the speech and makes the rooms, so that bad input stops a sweep before it starts.

    Returns what the user should know about them.
    """
    open_pool.cache_clear()
    notes = []
    for cell in {cell.upstream: cell for cell in cells}.values():
        setup, length = cell.scene.setup(), cell.scene.longest()
        if cell.speech:
            pool = open_pool(cell.speech)
            found = f"{len(pool.talkers)} talkers in {pool.folder}"
            found += "" if cell.speech.split == "all" else f" (speech.split={cell.speech.split})"
            if len(pool.talkers) < setup.sources:
                raise InputError(
                    f"too few talkers for {setup.sources} sources: {found}; a manifest "
                    "(speech.manifest=FILE.csv, with the columns file and talker) names them"
                )
            synthetic = f"{len(pool.talkers)} talkers, synthetic demo voices; speech.path=DIR uses real ones"
            notes.append(f"Speech: {synthetic if cell.speech.name == 'demo' else found}.")
            if short := sum(s * setup.sample_rate < length for s in pool.seconds.values()):
                notes.append(f"{short} talker(s) have less speech than scene.duration, and repeat it.")
            for mixture in range(min(cell.mixtures, MIXTURES_TRIED_FIRST)):
                pool.draw(cell.run.seed, mixture, setup.sources, length, setup.sample_rate)
        cell.scene.prepare(cell.run.seed, range(cell.mixtures))
    return list(dict.fromkeys(notes))


def plan(cells: Sequence[Cell], folder: ResultFolder) -> list[WorkUnit]:
    """Records the cells, sets stale shards aside, and returns the work that is left."""
    records = {cell: folder.record(cell) for cell in folder.cell_ids()}
    _supersede_bystanders(cells, folder, records)

    units: dict[tuple[Any, ...], WorkUnit] = {}
    for position, cell in enumerate(cells, len(records)):
        old = records.get(cell.id)
        position = old.position if old else position
        folder.write_record(CellRecord(cell.id, position, cell.mixtures, cell.config, cell.columns()))
        done: set[int] = set()
        for path in folder.shard_paths(cell.id):
            if (shard := read_shard(path)) and _serves(shard, cell):
                done.update(shard.mixtures)
            else:
                folder.supersede(path)
        for mixtures in _missing(cell, done):
            units.setdefault((cell.upstream, mixtures), WorkUnit([], mixtures)).cells.append(cell)
    return list(units.values())


def recipe(cell: Cell) -> str:
    return digest(code_digest(), cell.method.version())


def listing(cell: Cell) -> str:
    return digest(cell.scene.listing(), cell.speech and open_pool(cell.speech).listing)


def metric_versions(cell: Cell) -> dict[str, str]:
    return {m.name: digest(m.version, [content_digest(f) for f in m.files]) for m in cell.metrics}


@cache
def code_digest() -> str:
    root = Path(gpusep.__file__).parent
    files = [
        root / "io/audio.py",
        *(f for part in COMPUTING_CODE for f in sorted((root / part).glob("*.py"))),
    ]
    return digest([content_digest(file) for file in files])[:8]


def _serves(shard: Shard, cell: Cell) -> bool:
    made, run, mixtures = shard.provenance, cell.run, shard.mixtures
    # Past the mixtures asked for, a shard need not have every metric, only no outdated one.
    versions = metric_versions(cell).items()
    is_spare = mixtures.start >= cell.mixtures and all(made.metrics.get(k, v) == v for k, v in versions)
    return (
        (made.recipe, made.listing) == (recipe(cell), listing(cell))
        and all(str(file) in made.files for file in cell.method.files())
        and not _inputs_changed(shard)
        and (metric_versions(cell).items() <= made.metrics.items() or is_spare)
        and min(run.examples, mixtures.stop) <= max(made.examples, mixtures.start)
        and min(run.verify, mixtures.stop) <= max(made.verify, mixtures.start)
        and not (run.retry and pc.any(pc.equal(shard.rows["status"], "failed")).as_py())
    )


def _inputs_changed(shard: Shard) -> bool:
    """A file that is gone has not changed: the folder may have been made on another machine."""
    files = ((Path(name), contents) for name, contents in shard.provenance.files.items())
    return any((f.is_file() or f.is_dir()) and content_digest(f) != was for f, was in files)


def _supersede_bystanders(
    cells: Sequence[Cell], folder: ResultFolder, records: dict[str, CellRecord | None]
) -> None:
    """Cells outside this sweep go stale too when an input does: their mixtures no longer pair."""

    def inputs(config: dict[str, Any]) -> str:
        return digest(config["speech"], config["scene"].get("path"), config["scene"].get("positions"))

    listings = {inputs(cell.config): listing(cell) for cell in cells}
    for other in records.keys() - {cell.id for cell in cells}:
        record = records[other]
        current = record and listings.get(inputs(record.config))
        for shard in filter(None, map(read_shard, folder.shard_paths(other))):
            if _inputs_changed(shard) or current not in (None, shard.provenance.listing):
                folder.supersede(shard.path)


def _missing(cell: Cell, done: set[int]) -> list[range]:
    runs = groupby(range(cell.mixtures), key=lambda k: (k in done, k // cell.run.shard_size))
    spans = (list(run) for (is_done, _), run in runs if not is_done)
    return [range(span[0], span[-1] + 1) for span in spans]
