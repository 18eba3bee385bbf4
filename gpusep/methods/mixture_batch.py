"""What a method is given."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from gpusep.dsp.elementwise import peak
from gpusep.runtime.compiling import seconds_compiling
from gpusep.runtime.devices import clock


class StepCache:
    """The latest result of each step on one batch, for the next cell of a sweep to reuse."""

    def __init__(self) -> None:
        self.latest: dict[str, tuple[Hashable, Any, float]] = {}
        self.seconds_saved = 0.0


@dataclass(frozen=True, eq=False)
class MixtureBatch:
    """A batch of recordings, each scaled to a peak of 1 so that no method depends on gain."""

    waveform: Tensor  # (batch, channel, sample), float32
    level: Tensor  # (batch, 1, 1): what each recording was divided by
    sample_rate: int
    sources: int
    spectra: Tensor | None = None  # given where mixing was done bin by bin
    # The truth, (batch, source, channel, sample), for a method that names it in `sees`:
    images: Tensor | None = None  # each talker as the microphones hear it
    references: Tensor | None = None  # what is scored against, which may hold less of the room
    mic_positions: Tensor | None = None  # (batch, channel, 3) in metres, where they are known
    names: Sequence[tuple[str, ...]] = ()  # what each mixture's files may be called
    history: Hashable = None  # what has been done to the waveform
    cache: StepCache = field(default_factory=StepCache)

    @classmethod
    def of(cls, recordings: Tensor, sample_rate: int, sources: int, **rest: Any) -> Self:
        level = peak(recordings, (-2, -1))
        return cls((recordings / level).to(torch.float32), level, sample_rate, sources, **rest)

    def with_images(self, images: Tensor) -> Self:
        """With these as its images and as its references."""
        images = (images / self.level.unsqueeze(1)).float()
        return replace(self, images=images, references=images)

    @property
    def length(self) -> int:
        return self.waveform.shape[-1]

    def reuse[T](self, step: str, options: Hashable, compute: Callable[[], T]) -> T:
        """``compute()``, unless this step was last run with these very options."""
        cache, key = self.cache, (self.history, options)
        if step in cache.latest and cache.latest[step][0] == key:
            cache.seconds_saved += cache.latest[step][2]
        else:
            cache.latest.pop(step, None)
            start = self.clock()
            result = compute()
            cache.latest[step] = key, result, self.clock() - start
        return cache.latest[step][1]

    def refund(self, seconds: float) -> None:
        """Takes work off the clock, so that what follows is not charged for it."""
        self.cache.seconds_saved -= seconds

    def clock(self) -> float:
        """Seconds, on a clock that charges a reused step what it first cost, and stops for compiling."""
        return clock(self.waveform.device) + self.cache.seconds_saved - seconds_compiling()
