"""The line of microphones that the simulated scenes share.

Angles are in degrees from the array's axis, which points from microphone 0 to the last one.
"""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor

from gpusep.dsp.elementwise import phasor
from gpusep.dsp.steering import SPEED_OF_SOUND
from gpusep.errors import InputError
from gpusep.options import DERIVED, Range, RecordingSetup, Spacing
from gpusep.scenes.mixing import Layout, MixedScene
from gpusep.scenes.scene import SceneInputs

ANGLE_RANGE = (20.0, 160.0)
DIFFERENTIAL_SPACING = 0.012
Degrees = Annotated[float, Range(-360, 360, "degrees")]


@dataclass(frozen=True, kw_only=True)
class ArrayScene(MixedScene):
    spacing: Spacing = DERIVED
    angles: tuple[Degrees, ...] = DERIVED  # stays None where each layout draws its own
    min_separation: Annotated[float, Range(0, 140, "degrees")] = DERIVED
    distance: Annotated[float, Range(0.05, 100, "metres")] = 1.5
    pickup: Literal["omni", "directional", "differential"] = "omni"

    usual_spacing: ClassVar[float]
    only_with = {"min_separation": {"angles": None}}

    def resolve(self) -> Self:
        spacing = {"omni": self.usual_spacing, "differential": DIFFERENTIAL_SPACING}
        scene = self.defaulting(
            mics=self.sources if self.pickup == "omni" else 2,
            spacing=spacing.get(self.pickup),
            min_separation=min(30.0, 100 / self.sources),
        )
        if self.pickup != "omni" and scene.mics != 2:
            raise InputError(f"scene.pickup={self.pickup} has 2 microphones, not {scene.mics}")
        if self.pickup == "directional" and self.spacing is not None:
            raise InputError("scene.pickup=directional has coincident microphones: no spacing")
        if self.angles is not None and len(self.angles) != self.sources:
            raise InputError(f"scene.angles has {len(self.angles)} angles for {self.sources} sources")
        if scene._slack() < 0:
            raise InputError(
                f"{self.sources} talkers {scene.min_separation:g}° apart do not fit between "
                f"{ANGLE_RANGE[0]:g}° and {ANGLE_RANGE[1]:g}°: lower scene.min_separation"
            )
        return scene

    def setup(self) -> RecordingSetup:
        omni = self.pickup == "omni"
        return RecordingSetup(
            self.sample_rate, self.mics, self.sources, self.spacing if omni else None, not omni
        )

    def random_angles(self, random: np.random.Generator) -> tuple[float, ...]:
        """Uniform over all the ways to keep the talkers ``min_separation`` apart."""
        gaps = np.arange(self.sources) * self.min_separation
        angles = ANGLE_RANGE[0] + np.sort(random.uniform(0, self._slack(), self.sources)) + gaps
        return tuple(random.permutation(angles).tolist())

    def _slack(self) -> float:
        return ANGLE_RANGE[1] - ANGLE_RANGE[0] - (self.sources - 1) * self.min_separation

    def at_capsules(self, layouts: list[Layout], nfft: int, inputs: SceneInputs, early: bool) -> Tensor:
        return super().transfer(layouts, nfft, inputs, early)

    def transfer(self, layouts: list[Layout], nfft: int, inputs: SceneInputs, early: bool = False) -> Tensor:
        H = self.at_capsules(layouts, nfft, inputs, early)
        return self._differential(H, nfft) if self.pickup == "differential" else H

    def _differential(self, H: Tensor, nfft: int) -> Tensor:
        """Two close omnidirectional capsules as the patterns ``A ± B cos θ`` (Pedersen et al., 2008)."""
        delay = phasor(-2 * torch.pi * torch.fft.rfftfreq(nfft, device=H.device))
        A, B = 0.75, 0.25 * SPEED_OF_SOUND / (self.sample_rate * self.spacing)
        first, second = H.unbind(-2)
        pressure = A * (1 - delay) * (first + second)
        gradient = B * (1 + delay) * (second - first)
        patterns = torch.stack([pressure + gradient, pressure - gradient], -2)
        return patterns / (2 * (1 - 0.75 * delay))
