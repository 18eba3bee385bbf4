"""A shard: the rows that one pass over some mixtures gave. It is written once, and never changed."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gpusep.io.files import atomically
from gpusep.store.columns import RAISED, WHY_MISSING
from gpusep.store.recipe import Recipe

DAMAGE = (OSError, ValueError, KeyError, TypeError, AttributeError, pa.ArrowException)


@dataclass(frozen=True, eq=False)
class Shard:
    path: Path
    rows: pa.Table
    recipe: Recipe
    verified: int  # the mixtures below this were scored again by mir_eval
    environment: dict[str, Any]

    @cached_property
    def mixtures(self) -> frozenset[int]:
        return frozenset(pc.unique(self.rows["mixture"]).to_pylist())

    @cached_property
    def failed(self) -> frozenset[int]:
        return self._where(pc.equal(self.rows["status"], "failed"))

    @cached_property
    def ok(self) -> frozenset[int]:
        return self.mixtures - self.failed

    def raised_on(self, metric: str) -> frozenset[int]:
        if WHY_MISSING + metric not in self.rows.column_names:
            return frozenset()
        return self._where(pc.starts_with(self.rows[WHY_MISSING + metric], RAISED))

    def kept(self, kind: str, names: set[str]) -> dict[int, Path]:
        """The files of arrays that go with it, among the ``names`` in its folder, by mixture."""
        token = "".join(self.path.stem.split("-")[2:])
        found = ((k, array_name(kind, k, token)) for k in self.ok)
        return {k: self.path.with_name(name) for k, name in found if name in names}

    def _where(self, holds: pa.ChunkedArray) -> frozenset[int]:
        return frozenset(self.rows["mixture"].filter(holds).to_pylist())


def array_name(kind: str, mixture: int, token: str) -> str:
    return f"{kind}-{mixture}-{token}.npz" if token else f"{kind}-{mixture}.npz"


def shard_name(mixtures: range, token: str) -> str:
    """The token is random, so that no copy from another folder can take its place."""
    return f"{mixtures.start:08d}-{mixtures.stop:08d}-{token}.parquet"


def may_hold(path: Path, mixtures: range) -> bool:
    start, stop, *_ = f"{path.stem}-".split("-")
    return start < f"{mixtures.stop:08d}" and f"{mixtures.start:08d}" < stop


def write_shard(shard: Shard) -> None:
    about = {"recipe": asdict(shard.recipe), "verified": shard.verified, "environment": shard.environment}
    with atomically(shard.path) as partial:
        rows = shard.rows.replace_schema_metadata({"gpusep": json.dumps({"format": 2, **about})})
        pq.write_table(rows, partial, write_page_checksum=True)


def read_shard(path: Path, from_format_1: Callable[..., Recipe] | None = None) -> Shard | None:
    """None if it is damaged."""
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            rows = file.read(use_threads=False)
        about, rows = json.loads(rows.schema.metadata[b"gpusep"]), rows.replace_schema_metadata()
        if "format" not in about and from_format_1:
            return Shard(path, rows, from_format_1(about, rows), about["verify"], about["environment"])
        return Shard(path, rows, Recipe.from_json(about["recipe"]), about["verified"], about["environment"])
    except DAMAGE:
        return None
