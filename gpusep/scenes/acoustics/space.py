"""What a room, the free field and a measured room have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from gpusep.dsp.fft import fast_length, irfft_
from gpusep.dsp.stft import Stft
from gpusep.options import Options, RecordingSetup
from gpusep.runtime.chunks import in_chunks
from gpusep.scenes.draws import Draws
from gpusep.scenes.recording import Recording

# How long after the direct sound each kind of reference ends.
REFERENCE_SECONDS = {"early": 0.05, "direct": 0.0025}


@dataclass(frozen=True, eq=False, kw_only=True)
class Layout:
    """Where the talkers and microphones of one mixture are."""

    names: Sequence[str]  # this and the next: for each source
    angles: np.ndarray
    mic_positions: np.ndarray | None = None  # (mic, 3), in the array's own frame
    facts: dict[str, Any] = field(default_factory=dict)  # one for all sources, or an array of one each
    files: tuple[Path, ...] = ()

    def delay(self, sample_rate: int) -> float:
        """Of the latest direct sound, in samples."""
        return 0

    def floor_plan(self, mics: list[int]) -> dict[str, np.ndarray]:
        """What a report needs to draw it."""
        return {}


@dataclass(frozen=True)
class Heard:
    images: Tensor  # (batch, source, mic, sample)
    references: Tensor  # the same, of the kind that was asked for
    facts: list[dict[str, Any]]  # what only simulating or measuring tells of each layout
    noise: Tensor | None = None  # (batch, mic, sample), if it had a source
    disagreement: Callable[[int], str | None] = lambda item: None  # with another simulator


@dataclass(frozen=True, kw_only=True)
class Space(Options, ABC):
    group = "scene"

    @abstractmethod
    def own_mics(self, recording: Recording) -> int | None:
        """How many microphones it has, unless the user says."""

    @abstractmethod
    def resolve(self, recording: Recording) -> Self: ...

    @abstractmethod
    def setup(self, recording: Recording) -> RecordingSetup: ...

    @abstractmethod
    def layout(
        self, recording: Recording, draws: Draws, seconds: float, has_noise_source: bool
    ) -> Layout: ...

    @abstractmethod
    def hear(
        self, speech: Tensor, noise: Tensor | None, layouts: Sequence[Any], reference: str, sample_rate: int
    ) -> Heard:
        """``speech`` is ``(batch, source, sample)``, and ``noise`` ``(batch, 1, sample)``."""

    def check(self, recording: Recording, first: Draws, mixtures: int) -> None:
        """Raises if some of these mixtures cannot be made."""
        for number in range(min(mixtures, 100)):
            self.layout(recording, replace(first, number=number), recording.duration, False)

    def mixed_per_bin(
        self, sources: Tensor, layouts: Sequence[Any], stft: Stft, sample_rate: int
    ) -> Tensor | None:
        return None

    def folder(self) -> Path | None:
        return None

    def drawn_from(self, recording: Recording) -> dict[str, Path]:
        """The file of each position that it may draw."""
        return {}


def convolved(signals: Tensor, responses: Tensor) -> Tensor:
    """``(batch, source, sample)`` through ``(batch or 1, source, mic, tap)``, cut to the same length."""
    length, taps = signals.shape[-1], min(responses.shape[-1], signals.shape[-1])
    nfft = min(fast_length(length + taps), fast_length(max(4 * taps, 4096)))
    hop = nfft - taps
    blocks = -(-length // hop)

    def overlap_save(s: Tensor, h: Tensor) -> Tensor:
        S = torch.fft.rfft(torch.nn.functional.pad(s, (taps, blocks * hop - length)).unfold(-1, nfft, hop))
        return irfft_(S.unsqueeze(1) * torch.fft.rfft(h, nfft).unsqueeze(2))[..., taps:].flatten(-2)[
            ..., :length
        ]

    paths = responses[..., :taps].expand(len(signals), -1, -1, -1).flatten(0, 1)
    blocks_bytes = signals.itemsize * responses.shape[2] * blocks * nfft
    return in_chunks(overlap_save, signals.flatten(0, 1), paths, largest=blocks_bytes).unflatten(
        0, signals.shape[:2]
    )


def start_of(responses: Tensor, reference: str, sample_rate: int, arrivals: Tensor) -> Tensor:
    """Cut soon after ``arrivals``, ``(..., mic)``. The early part ends at all microphones at once."""
    arrivals = arrivals.amin(-1, keepdim=True) if reference == "early" else arrivals
    taps = torch.arange(responses.shape[-1], device=responses.device)
    return responses * (taps < arrivals[..., None] + REFERENCE_SECONDS[reference] * sample_rate)
