"""Separating and scoring one batch, for each of the cells that share it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
import torch
from torch import Tensor

from gpusep.errors import one_line
from gpusep.experiment.cell import Cell
from gpusep.experiment.exchange import clip_name
from gpusep.experiment.rows import Rows
from gpusep.methods.mixture_batch import MixtureBatch, Stage
from gpusep.metrics.scorer import Match, Truth
from gpusep.runtime.memory import peak_megabytes, reset_peak
from gpusep.scenes.anechoic import Anechoic
from gpusep.scenes.scene import Batch, Scene
from gpusep.store.examples import Example

DRAWN_BINS = 256


@dataclass(frozen=True)
class Outcome:
    rows: Sequence[Callable[[], pa.Table]]  # what is left to do for them needs only the host
    examples: dict[int, Example]


class Evaluation:
    """Holds what the cells share: the mixtures, the truth, and the latest result of each stage."""

    def __init__(self, batch: Batch, scene: Scene) -> None:
        self.batch, self.scene, self.setup = batch, scene, scene.setup()
        clips = [fact["utterance"] for fact in batch.facts[:: self.setup.sources]]
        names = [
            (clip_name(k),) if scene.uses_speech else (clip, clip_name(k))
            for k, clip in zip(batch.indices, clips, strict=True)
        ]
        self.mixture = MixtureBatch.of(batch.mixture, self.setup.sample_rate, self.setup.sources, names=names)
        images = batch.images / self.mixture.level.unsqueeze(1)
        self.truth = Truth(images, self.mixture.waveform, self.setup.sample_rate)
        self.rows = Rows(batch, self.truth)
        self.scored: dict[str, tuple[Tensor, Match]] = {}

    def outcome(self, cell: Cell) -> Outcome:
        """A batch that raises is tried again mixture by mixture, so that only the culprits fail."""
        try:
            return self._evaluate(cell)
        except (Exception, SystemExit) as error:
            if len(self.batch.indices) == 1:
                return self._failed(cell, one_line(error))
            if isinstance(error, torch.OutOfMemoryError):
                raise
        singles = map(self.batch.alone, range(len(self.batch.indices)))
        outcomes = [Evaluation(single, self.scene).outcome(cell) for single in singles]
        examples = {k: example for one in outcomes for k, example in one.examples.items()}
        return Outcome([rows for one in outcomes for rows in one.rows], examples)

    def given_to(self, cell: Cell) -> MixtureBatch:
        mixture = replace(self.mixture, images=self.truth.images) if cell.method.sees_truth else self.mixture
        if not self.setup.per_bin:
            return mixture
        assert isinstance(self.scene, Anechoic)
        spectra = self.scene.mix_per_bin(self.batch, cell.method.stft(mixture.sample_rate))
        return replace(mixture, spectra=spectra / mixture.level.unsqueeze(-1))

    def _evaluate(self, cell: Cell) -> Outcome:
        mixture, device = self.given_to(cell), self.batch.mixture.device
        reset_peak(device)
        start = mixture.clock()
        timed = [(stage, mixture.clock() - start) for stage in cell.method(mixture)]
        memory = peak_megabytes(device)

        rows, matches = [], {}
        for stage, seconds in timed:
            match = matches[stage.name] = self._match(stage)
            match.scores([metric for metric in cell.metrics if metric.name != "pesq"])
            columns = {"seconds": seconds / len(self.batch.indices), "peak_memory_mb": memory}
            columns |= self.rows.details(stage.details, match)
            rows.append(partial(self.rows.scored, cell, stage.name, match, columns))
        kept = [k for k in self.batch.indices if k < cell.run.examples]
        return Outcome(rows, {k: self._example(k - kept[0], matches) for k in kept})

    def _match(self, stage: Stage) -> Match:
        """A stage that was reused is not scored again, unless another STFT is to judge it."""
        estimate, match = self.scored.get(stage.name, (None, None))
        if estimate is not stage.estimate or match is None:
            if not torch.stack(stage.estimate.aminmax()).isfinite().all():
                raise FloatingPointError(f"stage {stage.name} gave NaN or infinite samples")
            match = Match(self.truth, stage.estimate, stage.mics, stage.stft, stage.mask)
            self.scored[stage.name] = stage.estimate, match
        return match.with_mask_stft(stage.stft)

    def _failed(self, cell: Cell, error: str) -> Outcome:
        stand_ins, stages = self.rows.stand_ins(cell), cell.method.stage_names
        return Outcome([partial(self.rows.failed, cell, stage, error, stand_ins) for stage in stages], {})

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
        )
