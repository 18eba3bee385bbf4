"""Holding finished rows, with the files that they were made from, until they are stored as a shard."""

import platform
import secrets
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path

import pyarrow as pa
import torch

import gpusep
from gpusep.errors import InputError
from gpusep.experiment.evaluate import Outcome
from gpusep.experiment.plan import Job
from gpusep.experiment.provenance import read_by_method, read_by_metric, read_for_mixtures
from gpusep.io.files import content_digest, digest
from gpusep.store.examples import write_arrays, write_example
from gpusep.store.folder import ResultFolder
from gpusep.store.shard import Shard, array_name, shard_name, write_shard

SAVE_SECONDS = 10  # the most work that a kill can cost, beyond the batch in hand
LIBRARIES = ("torch", "numpy", "pyroomacoustics", "av", "soxr")

Digests = dict[str, str]


@dataclass(frozen=True)
class FilesRead:
    by_part: dict[str, Digests] = field(default_factory=dict)
    by_metric: dict[str, Digests] = field(default_factory=dict)

    @classmethod
    def so_far(cls, job: Job, outcome: Outcome) -> "FilesRead":
        method = read_by_method(job.cell) if outcome.was_separated else job.estimates_read
        return cls({"method": method}, {metric.name: read_by_metric(metric) for metric in job.metrics})

    def __or__(self, later: "FilesRead") -> "FilesRead":
        return FilesRead(_joined(self.by_part, later.by_part), _joined(self.by_metric, later.by_metric))


@dataclass
class Draft:
    """The finished spans of the shards that are to be written next."""

    spans: list[range] = field(default_factory=list)
    rows: dict[Job, list[pa.Table]] = field(default_factory=lambda: defaultdict(list))
    read: dict[Job, FilesRead] = field(default_factory=lambda: defaultdict(FilesRead))
    audio: FilesRead = field(default_factory=FilesRead)
    token: str = field(default_factory=lambda: secrets.token_hex(6))
    begun: float = field(default_factory=time.monotonic)


class ShardWriter:
    def __init__(
        self, folder: ResultFolder, shards: deque[range], on_rows: Callable[[Job, pa.Table], object]
    ) -> None:
        """``shards`` is the work that is left. Each finished span is taken off its front."""
        self.folder, self.shards, self.on_rows = folder, shards, on_rows
        self.in_hand: dict[Job, tuple[list[pa.Table], FilesRead]] = {}
        self.files: set[Path] = set()  # that the span in hand was mixed from
        self.draft, self.batch_size = Draft(), 0

    def collect(self, job: Job, outcome: Outcome, read: FilesRead) -> None:
        tables, (earlier, read_earlier) = [rows() for rows in outcome.rows], self.in_hand.get(job, ([], read))
        self.in_hand[job] = earlier + tables, read_earlier | read
        for rows in tables:
            self.on_rows(job, rows)
        for mixture, example in outcome.examples.items():
            write_example(self._path(job, array_name("example", mixture, self.draft.token)), example)
        for mixture, arrays in outcome.estimates.items():
            write_arrays(self._path(job, array_name("estimates", mixture, self.draft.token)), arrays)

    def drop_span(self) -> None:
        self.in_hand.clear()
        self.files.clear()

    def end_span(self, mixtures: range, batch_size: int) -> None:
        """Only now do its rows count: a span that is cut short is done again."""
        draft, self.batch_size = self.draft, batch_size
        draft.audio |= FilesRead(read_for_mixtures(next(iter(self.in_hand)).cell, self.files))
        draft.read |= {job: draft.read[job] | read for job, (_, read) in self.in_hand.items()}
        draft.spans.append(mixtures)
        for job, (rows, _) in self.in_hand.items():
            draft.rows[job] += rows
        self.drop_span()
        rest = self.shards[0] = range(mixtures.stop, self.shards[0].stop)
        if not rest or time.monotonic() - draft.begun > SAVE_SECONDS:
            self.close()
        if not rest:
            self.shards.popleft()

    def close(self) -> None:
        """Stores a shard for each cell."""
        draft, self.draft = self.draft, Draft()
        for job, tables in draft.rows.items():
            rows = pa.concat_tables(tables, promote_options="permissive").sort_by("mixture")
            rows = rows.append_column("code", pa.repeat(code_digest(), len(rows)))
            read = draft.audio | draft.read[job]
            recipe = job.recipe.having_read(read.by_part, read.by_metric)
            environment = {"versions": _versions(), "threads": torch.get_num_threads()}
            environment |= {"device": rows["device"][0].as_py(), "batch_size": self.batch_size}
            name = shard_name(range(draft.spans[0].start, draft.spans[-1].stop), draft.token)
            write_shard(Shard(self._path(job, name), rows, recipe, job.cell.run.verify, environment))

    def _path(self, job: Job, name: str) -> Path:
        return self.folder.cells / job.id / name


def _joined(earlier: dict[str, Digests], later: dict[str, Digests]) -> dict[str, Digests]:
    for reader, files in earlier.items():
        for name in files.keys() & later.get(reader, {}).keys():
            if files[name] != later[reader][name]:
                raise InputError(f"{name} changed while it was in use: run the command again")
    return {reader: earlier.get(reader, {}) | later.get(reader, {}) for reader in earlier | later}


@cache
def code_digest() -> str:
    """Of gpusep's own source. It is on record, and decides nothing: versions do."""
    return digest([content_digest(file) for file in sorted(Path(gpusep.__file__).parent.rglob("*.py"))])[:8]


@cache
def _versions() -> dict[str, str]:
    own = {"gpusep": gpusep.__version__, "python": platform.python_version()}
    return own | {library: version(library) for library in LIBRARIES}
