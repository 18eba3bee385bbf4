"""The cells and shards of a result folder. It holds JSON, Parquet and plain arrays, never code."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from gpusep.errors import InputError
from gpusep.io.files import atomically

FORMAT = 1
DAMAGE = (OSError, ValueError, KeyError, TypeError, pa.ArrowException)


@dataclass(frozen=True)
class CellRecord:
    id: str
    position: int  # in the table
    mixtures: int  # asked for
    config: dict[str, Any]
    columns: dict[str, Any]  # what every row of the cell says
    format: int = FORMAT


@dataclass(frozen=True)
class Provenance:
    """What a shard was made from, which decides whether it can be reused."""

    recipe: str  # of the code
    listing: str  # of the input folders' file names
    files: dict[str, str]  # the digest of each input's contents
    metrics: dict[str, str]  # and each one's version
    examples: int
    verify: int
    environment: dict[str, Any]


@dataclass(frozen=True)
class Shard:
    path: Path
    mixtures: range
    rows: pa.Table
    provenance: Provenance


class ResultFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.cells = self.path / "cells"
        self.lock = FileLock(self.path / ".lock")

    @contextmanager
    def locked(self, on_wait: Callable[[], object] = bool) -> Iterator[None]:
        """One run plans and gathers at a time; a second waits, then skips what the first did."""
        if self.path.is_file():
            raise InputError(f"out={self.path} is a file, not a folder")
        if not self.cells.is_dir() and (foreign := [*self.path.glob("results.*")]):
            raise InputError(f"{foreign[0]} would be overwritten, and has no cells/: choose another out")
        self.cells.mkdir(parents=True, exist_ok=True)
        try:
            self.lock.acquire(blocking=False)
        except TimeoutError:
            on_wait()
            self.lock.acquire()
        try:
            yield
        finally:
            self.lock.release()

    def cell_ids(self) -> list[str]:
        return sorted(path.name for path in self.cells.glob("*/"))

    def record(self, cell: str) -> CellRecord | None:
        """None if the cell is not there, or its record is damaged."""
        try:
            stored = json.loads((self.cells / cell / "cell.json").read_bytes())
            if stored["format"] <= FORMAT:
                return CellRecord(**stored | {"id": cell})
        except DAMAGE:
            return None
        raise InputError(f"{self.path} has format {stored['format']}: a newer gpusep wrote it")

    def write_record(self, record: CellRecord) -> None:
        _write_json(self.cells / record.id / "cell.json", asdict(record))

    def shard_paths(self, cell: str) -> list[Path]:
        return sorted((self.cells / cell).glob("*.parquet"))

    def write_shard(self, cell: str, mixtures: range, rows: pa.Table, made: Provenance) -> None:
        path = self.cells / cell / f"{mixtures.start:08d}-{mixtures.stop:08d}.parquet"
        with atomically(path) as partial:
            rows = rows.replace_schema_metadata({"gpusep": json.dumps(asdict(made))})
            pq.write_table(rows, partial, write_page_checksum=True)

    def supersede(self, shard: Path) -> None:
        """Moves a shard and its examples to where they are kept, but not gathered."""
        when = datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%f")
        kept = self.path / "superseded" / shard.parent.name
        kept.mkdir(parents=True, exist_ok=True)
        start, _, stop = shard.stem.partition("-")
        for example in shard.parent.glob("example-*.npz"):
            if start <= example.stem.removeprefix("example-").zfill(8) < stop:
                example.rename(kept / f"{when}-{example.name}")
        shard.rename(kept / f"{when}-{shard.name}")

    def commands(self) -> list[list[str]]:
        try:
            return [list(map(str, one)) for one in json.loads((self.path / "commands.json").read_bytes())]
        except DAMAGE:
            return []

    def add_command(self, command: list[str]) -> None:
        if command not in (known := self.commands()):
            _write_json(self.path / "commands.json", [*known, command])


def read_shard(path: Path) -> Shard | None:
    """None if it is damaged."""
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            rows = file.read(use_threads=False)
        provenance = Provenance(**json.loads(rows.schema.metadata[b"gpusep"]))
        start, stop = map(int, path.stem.split("-"))
    except DAMAGE:
        return None
    return Shard(path, range(start, stop), rows.replace_schema_metadata(), provenance)


def _write_json(path: Path, value: object) -> None:
    with atomically(path) as partial:
        partial.write_text(json.dumps(value, indent=1, default=str), "utf-8")
