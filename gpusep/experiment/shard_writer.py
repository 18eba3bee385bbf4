"""Rows that are finished but not yet stored."""

import platform
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

import pyarrow as pa
import torch

import gpusep
from gpusep.experiment.cell import Cell
from gpusep.experiment.evaluate import Outcome
from gpusep.experiment.plan import code_digest, listing, metric_versions, recipe
from gpusep.io.files import content_digest
from gpusep.store.examples import write_example
from gpusep.store.folder import Provenance, ResultFolder

SAVE_SECONDS = 10  # the most work that a kill can cost, beyond the batch in hand
LIBRARIES = ("torch", "numpy", "pyroomacoustics", "soundfile", "soxr")


class ShardWriter:
    def __init__(self, folder: ResultFolder, cells: list[Cell], shards: deque[range]) -> None:
        """``shards`` is the work that is left. Each finished batch is taken off its front."""
        self.folder, self.shards = folder, shards
        # Taken now: an edit while the unit runs must not be credited with its results.
        self.made = {cell.id: _provenance(cell) for cell in cells}
        self.in_hand: dict[str, list[pa.Table]] = {}
        self._clear()

    def collect(self, cell: Cell, outcome: Outcome) -> None:
        self.in_hand[cell.id] = [rows() for rows in outcome.rows]
        for mixture, example in outcome.examples.items():
            write_example(self.folder, cell.id, mixture, example)

    def end_batch(self, mixtures: range, files: Iterable[Path], size: int) -> None:
        """Only now do its rows count: a batch that is cut short is done again."""
        self.files |= _digests(files)
        self.size = size
        self.finished.append((mixtures, dict(self.in_hand)))
        rest = self.shards[0] = range(mixtures.stop, self.shards[0].stop)
        if not rest or time.monotonic() - self.saved > SAVE_SECONDS:
            self.close()
        if not rest:
            self.shards.popleft()

    def close(self) -> None:
        """Stores a shard for each cell."""
        finished, files = self.finished, self.files
        self._clear()
        for cell, made in self.made.items() if finished else ():
            tables = [table for _, rows in finished for table in rows[cell]]
            table = pa.concat_tables(tables, promote_options="permissive").sort_by("mixture")
            table = table.append_column("code", pa.repeat(code_digest(), len(table)))
            used = {"device": table["device"][0].as_py(), "batch_size": self.size}
            made = replace(made, files=files | made.files, environment=made.environment | used)
            self.folder.write_shard(cell, range(finished[0][0].start, finished[-1][0].stop), table, made)

    def _clear(self) -> None:
        self.finished: list[tuple[range, dict[str, list[pa.Table]]]] = []
        self.files: dict[str, str] = {}
        self.saved = time.monotonic()


def _provenance(cell: Cell) -> Provenance:
    return Provenance(
        recipe(cell),
        listing(cell),
        _digests([*cell.method.files(), *(file for metric in cell.metrics for file in metric.files)]),
        metric_versions(cell),
        cell.run.examples,
        cell.run.verify,
        {"versions": _versions(), "threads": torch.get_num_threads()},
    )


def _digests(files: Iterable[Path]) -> dict[str, str]:
    return {str(file): content_digest(file) for file in files}


@cache
def _versions() -> dict[str, str]:
    own = {"gpusep": gpusep.__version__, "python": platform.python_version()}
    return own | {library: version(library) for library in LIBRARIES}
