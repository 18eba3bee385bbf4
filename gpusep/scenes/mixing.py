"""Scenes that pass excerpts of speech through transfer functions and add microphone noise."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from torch import Tensor

from gpusep.dsp.fft import fast_length, irfft_
from gpusep.options import DERIVED, Range, SampleRate, Sources
from gpusep.runtime.chunks import in_chunks
from gpusep.scenes.pool import NOISE, stream
from gpusep.scenes.scene import Batch, Mics, Scene, SceneInputs

EARLY_SECONDS = 0.05
Duration = Annotated[float, Range(0.01, 600, "seconds")]


@dataclass(frozen=True)
class Layout:
    """Where the talkers of one mixture are; each sequence has an entry for each source."""

    names: tuple[str, ...]
    angles: tuple[float, ...]
    rt60: float = float("nan")
    responses: np.ndarray = field(default_factory=lambda: np.ones((1, 1, 1)), compare=False)
    files: tuple[Path, ...] = ()


@dataclass(frozen=True, kw_only=True)
class MixedScene(Scene):
    sources: Sources = 2
    mics: Mics = DERIVED
    sample_rate: SampleRate = 16_000
    duration: Duration = 5.0
    noise_db: Annotated[float, Range(-200, 40, "dB")] | None = None

    @abstractmethod
    def layout(self, seed: int, mixture: int) -> Layout: ...

    @abstractmethod
    def tail(self) -> int:
        """Samples that a sound can ring on for; the same for every layout."""

    def transfer(self, layouts: list[Layout], nfft: int, inputs: SceneInputs, early: bool = False) -> Tensor:
        """The frequency response of each path, ``(layout, source, mic, freq)``."""
        stacked = np.zeros((len(layouts), *layouts[0].responses.shape[:2], self.tail()), np.float32)
        for padded, layout in zip(stacked, layouts, strict=True):
            padded[..., : layout.responses.shape[-1]] = layout.responses
        responses = torch.from_numpy(stacked).to(inputs.device)
        if early:
            arrival = responses.abs().argmax(-1, keepdim=True).amin(-2, keepdim=True)
            taps = torch.arange(self.tail(), device=inputs.device)
            responses = responses * (taps < arrival + EARLY_SECONDS * self.sample_rate)
        return torch.fft.rfft(responses, nfft)

    def longest(self) -> int:
        return round(self.duration * self.sample_rate)

    def load(self, inputs: SceneInputs, indices: range) -> list[Callable[[], Batch]]:
        if inputs.pool is None:
            raise ValueError(f"scene={self.name} mixes speech, and was given none")
        length = self.longest()
        layouts = [self.layout(inputs.seed, k) for k in indices]
        speech = inputs.staged(len(indices), self.sources, length)
        excerpts = [inputs.pool.draw(inputs.seed, k, self.sources, length, self.sample_rate) for k in indices]
        np.stack([one.signal for some in excerpts for one in some], out=speech.flatten(0, 1).numpy())
        # Drawn on the host, because torch's CPU and CUDA generators differ.
        white = inputs.staged(0 if self.noise_db is None else len(indices), self.mics, length)
        for k, noise in zip(indices, white.numpy(), strict=False):
            stream(inputs.seed, NOISE, k).standard_normal(dtype=np.float32, out=noise)
        facts = [
            {
                "talker": excerpt.talker,
                "utterance": "+".join(file.stem for file in excerpt.files),
                "layout": name,
                "angle": angle,
                "rt60_measured": layout.rt60,
            }
            for some, layout in zip(excerpts, layouts, strict=True)
            for excerpt, name, angle in zip(some, layout.names, layout.angles, strict=True)
        ]
        files = {file for some in excerpts for excerpt in some for file in excerpt.files}
        files = files.union(*(layout.files for layout in layouts))

        def mix() -> Batch:
            images = self._images(speech, layouts, inputs)
            mixture, references = images[0].sum(1), images[-1]
            if self.noise_db is None:
                return Batch(indices, mixture, references, facts, files)
            level = mixture.square().mean((1, 2), keepdim=True).sqrt() * 10 ** (self.noise_db / 20)
            noise = white.to(inputs.device) * level
            return Batch(indices, mixture + noise, references, facts, files, noise)

        return [mix]

    def _images(self, speech: Tensor, layouts: list[Layout], inputs: SceneInputs) -> tuple[Tensor, ...]:
        """The talkers through the whole room, and through its early part too if that is wanted."""
        length = speech.shape[-1]
        nfft = fast_length(length + self.tail())
        distinct = layouts[:1] if len(set(layouts)) == 1 else layouts
        transfers = [
            self.transfer(distinct, nfft, inputs, early).expand(len(speech), -1, -1, -1)
            for early in ([False, True] if inputs.reference == "early" else [False])
        ]

        def convolve(s: Tensor, *transfers: Tensor) -> tuple[Tensor, ...]:
            S = torch.fft.rfft(s, nfft).unsqueeze(-2)
            return tuple(irfft_(S * H)[..., :length] for H in transfers)

        item_bytes = 16 * sum(H[0].numel() for H in transfers)
        return in_chunks(convolve, speech.to(inputs.device), *transfers, item_bytes=item_bytes)
