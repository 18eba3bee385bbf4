"""The rows of the result table for one batch. This is the host's work."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from gpusep.dsp.assignment import reorder
from gpusep.experiment.plan import Job
from gpusep.metrics.declaration import Metric
from gpusep.metrics.registry import built_in_metrics
from gpusep.metrics.scorer import Match
from gpusep.metrics.truth import Truth
from gpusep.metrics.verify import disagreement
from gpusep.scenes.scene import Batch
from gpusep.store.columns import RAISED, SILENT_OUTPUT, STAND_IN, WHY_MISSING

FACT_TYPES = pa.schema(
    [(name, pa.string()) for name in ("talker", "utterance", "layout")]
    + [(name, pa.float64()) for name in ("angle", "rt60_measured")]
)  # which every table has
Columns = dict[str, Any]  # one value for all rows, or a value for each


class Rows:
    """Each table has a row for every mixture and source of the batch."""

    def __init__(self, batch: Batch, truth: Truth) -> None:
        self.batch, self.truth, self.shape = batch, truth, batch.images.shape[:2]

    def details(self, details: dict[str, Tensor], match: Match) -> Columns:
        """What a method says of each mixture or each output, in the order of the sources."""
        return {
            name: _host((v[:, None].expand(self.shape) if v.ndim == 1 else reorder(v, match.order)).double())
            for name, v in details.items()
        }

    def scored(self, job: Job, stage: str, match: Match, more: Columns) -> pa.Table:
        scores = {name: _host(values) for name, values in match.scores(job.metrics).items()}
        no_output, no_talker = _host(match.silent_estimate), _host(match.silent_reference)
        columns: Columns = {"mic": _host(match.mic), **scores}
        columns |= self._for_silence([metric for metric in job.metrics if metric.on_host], match)
        for metric in job.metrics:
            if "binary mask" in metric.needs and not match.has_binary_mask:
                columns["note"] = _no_mask_note()
            elif (missing := np.isnan(scores[metric.name]) & ~_host(match.is_silent_for(metric))).any():
                raised = match.raised.get(metric.code, {}) if metric.code else {}
                columns[WHY_MISSING + metric.name] = [
                    (f"{RAISED} {raised[row]}" if row in raised else metric.why_missing)
                    if is_missing
                    else None
                    for row, is_missing in enumerate(missing)
                ]

        errors = np.select([no_talker, no_output], ["the reference is silent", SILENT_OUTPUT], "").astype(
            object
        )
        status = np.full(self.shape, "ok", object)
        for item, mixture in enumerate(self.batch.indices):
            if mixture < job.cell.run.verify and (found := self._disagreement(match, item)):
                status[item], errors.reshape(self.shape)[item] = "failed", found
        columns |= {"status": status.ravel(), "error": [error or None for error in errors]}
        return self._table(job, stage, columns | more)

    def failed(self, job: Job, stage: str, error: str, more: Columns) -> pa.Table:
        columns = {"mic": 0, **{metric.name: np.nan for metric in job.metrics}, **more}
        return self._table(job, stage, columns | {"seconds": np.nan, "status": "failed", "error": error})

    def of_a_failure(self, metrics: Sequence[Metric]) -> Columns:
        """A metric that counts failures scores them as silence."""
        counting = [metric for metric in metrics if metric.counts_failures]
        silence = torch.zeros_like(self.truth.images[:, :, 0])
        match = Match(
            self.truth, silence, order=torch.arange(self.shape[1]).to(silence.device).expand(self.shape)
        )
        scores = {name: _host(values) for name, values in match.scores(counting).items()}
        return scores | _details(counting, match) | self._stand_ins(metrics)

    def beside_scores(self, job: Job, match: Match) -> Columns:
        """Apart from the rest, because neither a user's code nor a model runs in the background."""
        stand_ins = self._for_silence([metric for metric in job.metrics if not metric.on_host], match)
        return _details(job.metrics, match) | stand_ins

    def _stand_ins(self, metrics: Sequence[Metric]) -> Columns:
        """Comparisons count a failure as the microphone itself, where that is no reward."""
        microphone = self.truth.microphone(0).expand(-1, self.shape[1], -1)
        wanted = [m for m in metrics if not (m.rewards_doing_nothing or m.counts_failures)]
        return {
            STAND_IN + k: _host(values) for k, values in Match(self.truth, microphone).scores(wanted).items()
        }

    def _disagreement(self, match: Match, item: int) -> str | None:
        checks = self.batch.room_checks
        return disagreement(match, item) or (checks[item]() if checks else None)

    def _for_silence(self, metrics: list[Metric], match: Match) -> Columns:
        if not metrics or not (no_output := _host(match.silent_estimate)).any():
            return {}
        return {
            name: np.where(no_output, values, np.nan) for name, values in self._stand_ins(metrics).items()
        }

    def _table(self, job: Job, stage: str, columns: Columns) -> pa.Table:
        device = self.batch.mixture.device
        columns = {"stage": stage, "final": stage == job.cell.method.separator.stage_names[-1], **columns}
        columns |= {"device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"}
        columns.setdefault("note", None)
        table = self._facts
        for name, values in columns.items():
            kind = pa.string() if name in ("status", "error", "note") else None
            values = values if isinstance(values, list | np.ndarray) else [values] * len(table)
            table = table.append_column(name, pa.array(values, kind))
        return table

    @cached_property
    def _facts(self) -> pa.Table:
        mixture, source = np.meshgrid(self.batch.indices, range(self.shape[1]), indexing="ij")
        values = {name: value for row in self.batch.facts for name, value in row.items()}
        more = [(name, pa.scalar(values[name]).type) for name in values if name not in FACT_TYPES.names]
        facts = pa.Table.from_pylist(self.batch.facts, pa.schema([*FACT_TYPES, *more]))
        return facts.add_column(0, "source", [source.ravel()]).add_column(0, "mixture", [mixture.ravel()])


def _details(metrics: Sequence[Metric], match: Match) -> Columns:
    return {name: values for metric in metrics for name, values in metric.detail_columns(match).items()}


def _no_mask_note() -> str:
    of_masks = [metric for metric in built_in_metrics().values() if "binary mask" in metric.needs]
    return f"{' and '.join(metric.name for metric in of_masks)}: {of_masks[0].why_missing}"


def _host(values: Tensor) -> np.ndarray:
    return values.cpu().numpy().ravel()
