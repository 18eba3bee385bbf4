"""The free field of the EBS paper: every path is one attenuation and one exact delay."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

import numpy as np
import torch
from torch import Tensor

from gpusep.dsp.fft import fast_length, irfft_
from gpusep.dsp.linalg import transform
from gpusep.dsp.steering import SPEED_OF_SOUND, delay_matrix
from gpusep.dsp.stft import Stft
from gpusep.errors import InputError
from gpusep.options import Options, Range, RecordingSetup
from gpusep.runtime.chunks import in_chunks
from gpusep.scenes.acoustics.image_sources import NEAREST
from gpusep.scenes.acoustics.space import Heard, Layout, Space
from gpusep.scenes.assembly import Assembly
from gpusep.scenes.draws import Draws
from gpusep.scenes.geometry.array import Array
from gpusep.scenes.geometry.points import at_angles
from gpusep.scenes.geometry.seating import Seating
from gpusep.scenes.recording import Recording

USUAL_SPACING = 0.02
RINGING = 2048  # samples: a fractional delay rings both ways


@dataclass(frozen=True, eq=False, kw_only=True)
class Paths(Layout):
    """Relative to microphone 0, which therefore hears each talker unchanged."""

    gains: np.ndarray  # (source, mic)
    delays: np.ndarray  # likewise, in seconds


@dataclass(frozen=True, kw_only=True)
class Model(Options):
    group = "scene"

    mixing: Literal["time", "per_bin"] = "time"
    angle_step: Annotated[float, Range(1, 180, "degrees")] | None = None

    def grid(self) -> np.ndarray:
        return np.arange(0, 180.001, self.angle_step)


@dataclass(frozen=True, init=False)
class FreeField(Assembly, Space):
    array: Array
    seating: Seating
    model: Model

    def unused(self) -> dict[str, str]:
        if self.seating.angles is not None:
            return super().unused() | {"angle_step": "scene.angles=null"}
        off_the_grid = self.seating.only_with if self.model.angle_step else ()
        return super().unused() | dict.fromkeys(off_the_grid, "scene.angle_step=null")

    def own_mics(self, recording: Recording) -> int | None:
        return self.array.own_mics()

    def resolve(self, recording: Recording) -> Self:
        if self.model.angle_step and len(self.model.grid()) < recording.sources:
            raise InputError(f"scene.angle_step leaves too few angles for {recording.sources} sources")
        if self.model.mixing == "per_bin" and (self.array.pickup != "omni" or recording.use_mics):
            raise InputError("scene.mixing=per_bin needs scene.pickup=omni, and no scene.use_mics")
        array = self.array.resolve(recording.mics, USUAL_SPACING)
        return self.having(array=array, seating=self.seating.resolve(recording.sources, array))

    def setup(self, recording: Recording) -> RecordingSetup:
        return replace(self.array.setup(recording), per_bin=self.model.mixing == "per_bin")

    def layout(self, recording: Recording, draws: Draws, seconds: float, has_noise_source: bool) -> Paths:
        sources, seating, random = recording.sources, self.seating, draws.stream("layout")
        name = "fixed" if seating.angles else draws.layout_name
        if self.model.angle_step and not seating.angles:
            seating = replace(seating, angles=random.permutation(self.model.grid())[:sources].tolist())
            name = " ".join(f"{angle:g}°" for angle in sorted(seating.angles))
        angles, distances = seating.draw(sources, random, draws)
        mics = self.array.positions(recording.mics, random)
        talkers = at_angles(angles, distances) + mics[0] * (self.array.array == "line")  # as in the paper
        path = np.linalg.norm(talkers[:, None] - mics, axis=-1)
        if path.min() < NEAREST:
            raise InputError("a talker stands on a microphone: change scene.distance or scene.angles")
        gains = path[:, :1] / path
        if (patterns := self.array.patterns(0)) is not None:
            gains = patterns[:, 0] + at_angles(angles, 1) @ patterns[:, 1:].T
        return Paths(
            names=[name] * sources,
            angles=angles,
            mic_positions=mics,
            facts={"distance_drawn": distances, **self.array.facts(mics)},
            gains=gains,
            delays=(path - path[:, :1]) / SPEED_OF_SOUND,
        )

    def hear(
        self, speech: Tensor, noise: Tensor | None, layouts: Sequence[Paths], reference: str, sample_rate: int
    ) -> Heard:
        length, mics = speech.shape[-1], layouts[0].gains.shape[1]
        widest = self.array.widest().positions(mics, np.random.default_rng(0))
        across = 2 * np.linalg.norm(widest, axis=1).max() / SPEED_OF_SOUND
        nfft = fast_length(length + RINGING + round(across * sample_rate))

        def delayed(s: Tensor, gains: Tensor, delays: Tensor) -> Tensor:
            H = _transfer(gains, delays, nfft, sample_rate)
            return irfft_(torch.fft.rfft(s, nfft).unsqueeze(-2) * H)[..., :length]

        transfer_bytes = torch.cfloat.itemsize * layouts[0].gains.size * (nfft // 2 + 1)
        images = in_chunks(delayed, speech, *_paths(layouts, speech.device), largest=transfer_bytes)
        images = self.array.front_end(images, [one.mic_positions for one in layouts], sample_rate)  # type: ignore[misc]
        return Heard(images, images, [{"rt60_measured": np.nan}] * len(layouts))

    def mixed_per_bin(
        self, sources: Tensor, layouts: Sequence[Paths], stft: Stft, sample_rate: int
    ) -> Tensor | None:
        """``H_r S`` in each bin of the sources' spectra, where the narrow-band model is exact."""
        if self.model.mixing != "per_bin":
            return None
        H = _transfer(*_paths(layouts, sources.device), stft.nfft, sample_rate)
        return transform(H.transpose(1, 2), stft.forward(sources))


def _paths(layouts: Sequence[Paths], device: torch.device) -> tuple[Tensor, Tensor]:
    paths = np.array([[one.gains for one in layouts], [one.delays for one in layouts]], np.float32)
    gains, delays = torch.from_numpy(paths).to(device)
    return gains, delays


def _transfer(gains: Tensor, delays: Tensor, nfft: int, sample_rate: int) -> Tensor:
    """``(batch, source, mic, freq)``."""
    return gains[..., None] * delay_matrix(
        delays, torch.fft.rfftfreq(nfft, 1 / sample_rate, device=gains.device)
    )
