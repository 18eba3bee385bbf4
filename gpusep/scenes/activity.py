"""When each talker speaks, and how loud."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import torch
from torch import Tensor

from gpusep.dsp.elementwise import nonzero
from gpusep.options import Drawn, Options, Range
from gpusep.scenes.draws import Draws, span
from gpusep.scenes.recording import Recording
from gpusep.scenes.speech.pool import Excerpt, Pool, at_usual_level


@dataclass(frozen=True)
class Turns:
    """The speech of one mixture; each sequence has an entry for each source."""

    length: int
    excerpts: list[Excerpt]
    onsets: np.ndarray  # in samples
    levels: np.ndarray | None  # of the images, in dB; None leaves them as the room makes them
    facts: dict[str, Any]

    def write_into(self, speech: np.ndarray) -> None:
        """``(source, sample)``."""
        for row, onset, excerpt in zip(speech, self.onsets, self.excerpts, strict=True):
            end = onset + len(excerpt.signal)
            row[:onset], row[onset:end], row[end:] = 0, excerpt.signal, 0


@dataclass(frozen=True, kw_only=True)
class Activity(Options):
    group = "scene"

    level_db: Drawn[Annotated[float, Range(0, 60, "dB")]] | None = None
    level_draw: Literal["gap", "talkers"] = "gap"
    overlap: Drawn[Annotated[float, Range(0.01, 1)]] = 1.0

    def unused(self) -> dict[str, str]:
        return {} if isinstance(self.level_db, tuple) else {"level_draw": "a range of scene.level_db"}

    def turns(self, pool: Pool, recording: Recording, draws: Draws) -> Turns:
        sources, rate, of_speech = recording.sources, recording.sample_rate, Draws(draws.seed, draws.number)
        if pool.has_whole_utterances:
            excerpts = pool.utterances(of_speech, sources, rate)
            lengths = np.array([len(excerpt.signal) for excerpt in excerpts])
            length, overlap = -(-lengths.max() // rate) * rate, lengths.min() / lengths.max()
        else:
            length, overlap = recording.length, draws.value("overlap", self.overlap)
            first, *later = pool.excerpts(of_speech, sources, length, rate)
            excerpts = [first, *(_cut(excerpt, max(1, round(overlap * length))) for excerpt in later)]
            lengths = np.array([len(excerpt.signal) for excerpt in excerpts])
        spare = lengths.max() - lengths
        onsets = (draws.stream("onsets").random(sources) * spare).astype(int) if spare.any() else spare
        levels = self._levels(sources, draws)
        facts = {"overlap_drawn": overlap, "onset_drawn": onsets / rate}
        if levels is not None:
            facts["level_db_drawn"] = np.ptp(levels)
        return Turns(int(length), excerpts, onsets, levels, facts)

    def _levels(self, sources: int, draws: Draws) -> np.ndarray | None:
        if self.level_db is None or sources == 1:
            return None
        (low, high), shares = span(self.level_db), draws.stream("levels").random(sources)
        gap = draws.value("level_db", self.level_db)
        if self.level_draw == "talkers":  # each is given a level of its own, so wide gaps are rare
            gap = low + (high - low) * np.ptp(shares)
        return gap * (shares - shares.mean()) / np.ptp(shares)


def level_gains(images: Tensor, turns: list[Turns]) -> Tensor:
    """``(batch, source)``. A talker's level is its power while it speaks, over all the microphones."""
    spoken = images.new_tensor([[len(excerpt.signal) for excerpt in one.excerpts] for one in turns])
    now = 10 * (nonzero(torch.linalg.vector_norm(images, dim=-1).square().sum(-1)) / spoken).log10()
    wanted = images.new_tensor(np.array([one.levels for one in turns])) + now.mean(1, keepdim=True)
    return 10 ** ((wanted - now) / 20)


def _cut(excerpt: Excerpt, length: int) -> Excerpt:
    if length == len(excerpt.signal):
        return excerpt
    return Excerpt(excerpt.talker, excerpt.files, at_usual_level(excerpt.signal[:length]))
