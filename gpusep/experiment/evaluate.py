"""Separating and scoring one batch, for each of the cells that share it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from gpusep.errors import one_line
from gpusep.experiment.kept_audio import as_arrays, read_stages
from gpusep.experiment.plan import Job
from gpusep.experiment.rows import Rows
from gpusep.methods.base import Stage
from gpusep.methods.mixture_batch import MixtureBatch
from gpusep.methods.pipeline import Pipeline
from gpusep.metrics.scorer import Match
from gpusep.metrics.truth import Truth
from gpusep.runtime.memory import peak_megabytes, reset_peak
from gpusep.runtime.signals import pass_on_if_signalled
from gpusep.scenes.scene import Batch, Scene
from gpusep.store.examples import Example

DRAWN_BINS = 256


@dataclass(frozen=True)
class Outcome:
    rows: Sequence[Callable[[], pa.Table]]  # what is left to do for them needs only the host
    examples: dict[int, Example] = field(default_factory=dict)
    estimates: dict[int, dict[str, np.ndarray]] = field(default_factory=dict)
    was_separated: bool = True  # and not read from kept estimates


class Evaluation:
    """Holds what the cells share: the mixtures, the truth, and the latest result of each stage."""

    def __init__(self, batch: Batch, scene: Scene) -> None:
        self.batch, self.scene, self.setup = batch, scene, scene.setup()
        rate, names = self.setup.sample_rate, list(map(scene.clip_names, batch.indices))
        known = {"names": names, "mic_positions": batch.mic_positions}
        self.mixture = MixtureBatch.of(batch.mixture, rate, self.setup.sources, **known)
        self.references = batch.references / self.mixture.level.unsqueeze(1)
        self.truth = Truth(self.references, self.mixture.waveform, rate, batch.facts)
        self.rows = Rows(batch, self.truth)
        self.scored: dict[str, tuple[Tensor, Match]] = {}

    @cached_property
    def images(self) -> Tensor:
        if self.batch.images is self.batch.references:
            return self.references
        return self.batch.images / self.mixture.level.unsqueeze(1)

    def outcome(self, job: Job) -> Outcome:
        """A batch that raises is tried again mixture by mixture, so that only the culprits fail."""
        try:
            return self._evaluate(job)
        except (Exception, SystemExit) as error:
            pass_on_if_signalled(error)
            if len(self.batch.indices) == 1:
                return self._failed(job, one_line(error))
            if isinstance(error, torch.OutOfMemoryError):
                raise
        singles = map(self.batch.alone, range(len(self.batch.indices)))
        outcomes = [Evaluation(single, self.scene).outcome(job) for single in singles]
        return Outcome(
            [rows for one in outcomes for rows in one.rows],
            {k: example for one in outcomes for k, example in one.examples.items()},
            {k: arrays for one in outcomes for k, arrays in one.estimates.items()},
        )

    def given_to(self, method: Pipeline) -> MixtureBatch:
        separator = method.separator
        truth: dict[str, Any] = {name: getattr(self, name) for name in separator.sees}
        mixture = replace(self.mixture, **truth)
        spectra = self.scene.mixed_per_bin(self.batch, separator.stft(mixture.sample_rate))
        return mixture if spectra is None else replace(mixture, spectra=spectra / mixture.level.unsqueeze(-1))

    def _evaluate(self, job: Job) -> Outcome:
        indices, device = self.batch.indices, self.batch.mixture.device
        kept = [] if job.must_separate(indices) else read_stages([job.estimates[k] for k in indices], device)
        timed = [(stage, {"seconds": np.nan}) for stage in kept] or self._separated(job.cell.method)

        rows, matches = [], {}
        for stage, costs in timed:
            match = matches[stage.name] = self._match(stage)
            match.scores([metric for metric in job.metrics if not metric.on_host])
            columns = costs | self.rows.details(stage.details, match)
            columns |= self.rows.beside_scores(job, match)
            rows.append(partial(self.rows.scored, job, stage.name, match, columns))
        to_keep = [k for k in indices if job.cell.run.keep_audio and k not in job.estimates]
        return Outcome(
            rows,
            {k: self._example(indices.index(k), matches) for k in indices if job.needs_example(k)},
            {k: as_arrays([stage for stage, _ in timed], indices.index(k)) for k in to_keep},
            was_separated=not kept,
        )

    def _separated(self, method: Pipeline) -> list[tuple[Stage, dict[str, Any]]]:
        """Each stage, with what it cost."""
        mixture, device = self.given_to(method), self.batch.mixture.device
        reset_peak(device)
        start = mixture.clock()
        timed = [(stage, (mixture.clock() - start) / len(self.batch.indices)) for stage in method(mixture)]
        memory = peak_megabytes(device)
        return [(stage, {"seconds": seconds, "peak_memory_mb": memory}) for stage, seconds in timed]

    def _match(self, stage: Stage) -> Match:
        """A stage that was reused is not scored again, unless another STFT is to judge it."""
        estimate, match = self.scored.get(stage.name, (None, None))
        if estimate is not stage.estimate or match is None:
            if not torch.stack(stage.estimate.aminmax()).isfinite().all():
                raise FloatingPointError(f"stage {stage.name} gave NaN or infinite samples")
            match = Match(self.truth, stage.estimate, stage.mics, stage.stft, stage.mask)
            self.scored[stage.name] = stage.estimate, match
        return match.with_mask_stft(stage.stft)

    def _failed(self, job: Job, error: str) -> Outcome:
        columns, stages = self.rows.of_a_failure(job.metrics), job.cell.method.separator.stage_names
        return Outcome([partial(self.rows.failed, job, stage, error, columns) for stage in stages])

    def _example(self, item: int, matches: dict[str, Match]) -> Example:
        masks = {stage: match.mask for stage, match in matches.items()}
        return Example(
            self.setup.sample_rate,
            self.mixture.waveform[item].cpu().numpy(),
            list(matches.values())[-1].reference[item].cpu().numpy(),
            {stage: match.estimate[item].cpu().numpy() for stage, match in matches.items()},
            {
                stage: mask[item, :, :: max(1, mask.shape[-2] // DRAWN_BINS)].float().cpu().numpy()
                for stage, mask in masks.items()
                if mask is not None
            },
            self.scene.floor_plan(self.batch, item),
        )
