"""Saying each distinct failure once, when it first happens."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from gpusep.experiment.plan import Job
from gpusep.store.columns import RAISED, WHY_MISSING

MOST_SAID = 20  # for each method or metric: a message may hold a number that is new every time


class FailureLog:
    def __init__(self, say: Callable[[str], object]) -> None:
        self.say = say
        self.said: dict[str, set[str]] = {}

    def look_at(self, job: Job, rows: pa.Table) -> None:
        self._note(job.cell.method.name, rows, "error", pc.equal(rows["status"], "failed"))
        for metric in job.metrics:
            if (column := WHY_MISSING + metric.name) in rows.column_names:
                self._note(f"the metric {metric.name}", rows, column, pc.starts_with(rows[column], RAISED))

    def _note(self, who: str, rows: pa.Table, column: str, where: pa.ChunkedArray) -> None:
        said = self.said.setdefault(who, set())
        for mixture, why in zip(
            *(rows[name].filter(where).to_pylist() for name in ("mixture", column)), strict=True
        ):
            if why not in said and len(said) < MOST_SAID:
                said.add(why)
                self.say(f"{who} failed on mixture {mixture}: {why}")
