"""The free field of the EBS paper: every path is one attenuation and one exact delay."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

import numpy as np
import torch
from torch import Tensor

from gpusep.dsp.linalg import transform
from gpusep.dsp.steering import SPEED_OF_SOUND, delay_matrix
from gpusep.dsp.stft import Stft
from gpusep.errors import InputError
from gpusep.options import Range, RecordingSetup
from gpusep.scenes.array import ArrayScene
from gpusep.scenes.mixing import Duration, Layout
from gpusep.scenes.pool import LAYOUT, stream
from gpusep.scenes.scene import Batch, SceneInputs


@dataclass(frozen=True, kw_only=True)
class Anechoic(ArrayScene):
    name = "anechoic"
    usual_spacing = 0.02
    only_with = {"min_separation": {"angles": None, "angle_step": None}, "angle_step": {"angles": None}}

    duration: Duration = 3.0
    mixing: Literal["time", "per_bin"] = "time"
    angle_step: Annotated[float, Range(1, 180, "degrees")] | None = None

    def resolve(self) -> Self:
        if self.angle_step and len(self._grid()) < self.sources:
            raise InputError(f"scene.angle_step leaves too few angles for {self.sources} sources")
        if self.mixing == "per_bin" and self.pickup != "omni":
            raise InputError("scene.mixing=per_bin needs scene.pickup=omni")
        return super().resolve()

    def setup(self) -> RecordingSetup:
        return replace(super().setup(), per_bin=self.mixing == "per_bin")

    def layout(self, seed: int, mixture: int) -> Layout:
        random = stream(seed, LAYOUT, mixture)
        if self.angles is not None:
            name, angles = "fixed", self.angles
        elif self.angle_step:
            angles = tuple(random.permutation(self._grid())[: self.sources].tolist())
            name = " ".join(f"{angle:g}°" for angle in sorted(angles))
        else:
            name, angles = f"random {mixture}", self.random_angles(random)
        return Layout((name,) * self.sources, angles)

    def _grid(self) -> np.ndarray:
        return np.arange(0, 180.001, self.angle_step)

    def tail(self) -> int:
        across = (self.spacing or 0) * self.mics / SPEED_OF_SOUND
        return 2048 + round(across * self.sample_rate)  # a fractional delay rings both ways

    def at_capsules(self, layouts: list[Layout], nfft: int, inputs: SceneInputs, early: bool) -> Tensor:
        return self._paths([layout.angles for layout in layouts], nfft, inputs.device)

    def mixed_per_bin(self, batch: Batch, stft: Stft) -> Tensor | None:
        """``H_r S`` in each bin of the sources' spectra, where the narrow-band model is exact."""
        if self.mixing != "per_bin":
            return None
        angles = np.reshape([fact["angle"] for fact in batch.facts], (-1, self.sources)).tolist()
        H = self._paths(angles, stft.nfft, batch.images.device).transpose(1, 2)
        X = transform(H, stft.forward(batch.images[:, :, 0]))
        return X if batch.noise is None else X + stft.forward(batch.noise)

    def _paths(self, angles: list[tuple[float, ...]], nfft: int, device: torch.device) -> Tensor:
        """Relative to microphone 0, which therefore hears each talker unchanged."""
        cosine = np.cos(np.radians(angles))[..., None]
        x, r = (self.spacing or 0) * np.arange(self.mics), self.distance
        path = np.sqrt(r**2 + x**2 - 2 * r * x * cosine)
        gain = 1 + cosine * [0.5, -0.5] if self.pickup == "directional" else r / path
        gains, delays = (
            torch.tensor(values, dtype=torch.float32, device=device)
            for values in (gain, (path - r) / SPEED_OF_SOUND)
        )
        frequencies = torch.fft.rfftfreq(nfft, 1 / self.sample_rate, device=device)
        return gains[..., None] * delay_matrix(delays, frequencies)
