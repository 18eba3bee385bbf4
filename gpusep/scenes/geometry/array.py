"""An array of microphones, in its own frame."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from gpusep.dsp.elementwise import phasor
from gpusep.dsp.fft import fast_length, irfft_
from gpusep.dsp.steering import SPEED_OF_SOUND
from gpusep.errors import InputError
from gpusep.options import DERIVED, MAX_CHANNELS, Drawn, Options, Range, RecordingSetup, Spacing
from gpusep.scenes.draws import is_range, span
from gpusep.scenes.geometry.points import at_angles
from gpusep.scenes.recording import Recording

DIFFERENTIAL_SPACING, USUAL_RADIUS = 0.012, 0.1
GOLDEN_ANGLE = 180 * (3 - 5**0.5)
SCATTERED = 2000  # points in a ball, of which the first that are far enough apart are taken
Position = tuple[Annotated[float, Range(-100, 100, "metres")], ...]


@dataclass(frozen=True, kw_only=True)
class Array(Options):
    group = "scene"

    array: Literal["line", "circle", "sphere", "ball"] | tuple[Position, ...] = "line"
    spacing: Drawn[Spacing] = DERIVED
    max_spacing: Spacing | None = None
    radius: Drawn[Spacing] = DERIVED
    pickup: Literal["omni", "directional", "differential"] = "omni"

    def unused(self) -> dict[str, str]:
        of_a_line = dict.fromkeys(["spacing", "max_spacing"] * (self.array != "line"), "scene.array=line")
        return of_a_line | ({} if self._is_round else {"radius": "scene.array=circle, sphere or ball"})

    def own_mics(self) -> int | None:
        """How many it has, if that is not for the user to choose."""
        return len(self.array) if isinstance(self.array, tuple) else None if self.pickup == "omni" else 2

    def resolve(self, mics: int, usual_spacing: float) -> Self:
        if self.pickup != "omni" and (mics != 2 or self.array != "line"):
            raise InputError(
                f"scene.pickup={self.pickup} has 2 microphones in a line, not {mics} in a {self.array}"
            )
        if self.pickup == "directional" and self.spacing is not None:
            raise InputError("scene.pickup=directional has coincident microphones: no spacing")
        if isinstance(self.array, tuple):
            self._check_positions(self.array, mics)
        spacing = {"omni": usual_spacing, "differential": DIFFERENTIAL_SPACING}.get(self.pickup)
        unused: dict[str, Any] = dict.fromkeys(self.unused())
        array = replace(self.defaulting(spacing=spacing, radius=USUAL_RADIUS), **unused)
        if array.max_spacing and (is_range(array.spacing) or not 0 < array.extent()[0] <= array.max_spacing):
            raise InputError("scene.max_spacing needs one scene.spacing below it")
        return array

    def setup(self, recording: Recording) -> RecordingSetup:
        kept, omni = recording.kept, self.pickup == "omni"
        spacing = None
        if omni and not (self.is_drawn or self.array == "ball"):
            spacing = even_spacing(self.positions(recording.mics, np.random.default_rng(0))[kept])
        return RecordingSetup(
            recording.sample_rate, len(kept), recording.sources, spacing, not omni, has_positions=omni
        )

    @property
    def is_drawn(self) -> bool:
        return is_range(self.spacing) or is_range(self.radius) or self.max_spacing is not None

    def extent(self) -> tuple[float, float]:
        """The least and the greatest spacing of a line, or radius of a round array."""
        low, high = span((self.radius if self._is_round else self.spacing) or 0)
        return low, self.max_spacing or high

    def widest(self) -> Self:
        widest: Any = self.extent()[1] or None
        return replace(self, spacing=widest, radius=widest, max_spacing=None)

    def positions(self, mics: int, random: np.random.Generator) -> np.ndarray:
        """``(mic, 3)``."""
        extent, m = random.uniform(*self.extent()), np.arange(mics)
        if is_range(self.spacing) or is_range(self.radius):  # whatever the talkers have drawn before
            extent = random.spawn(1)[0].uniform(*self.extent())
        if isinstance(self.array, tuple):
            given = np.array([(*position, 0)[:3] for position in self.array])
            return given - given.mean(0)
        if self.array == "line":
            return at_angles(np.zeros(mics), extent * (m - (mics - 1) / 2))
        if self.array == "circle":
            return at_angles(360 * m / mics, extent)
        if self.array == "sphere":  # Fibonacci's lattice covers it evenly
            z = 1 - (2 * m + 1) / mics
            return extent * at_angles(GOLDEN_ANGLE * m, np.sqrt(1 - z**2), z)
        return extent * _in_a_ball(mics, random.spawn(1)[0])

    def facts(self, positions: np.ndarray) -> dict[str, float]:
        if self._is_round:
            return {"radius_drawn": float(np.linalg.norm(positions[0]))}
        has_spacing = self.spacing and len(positions) > 1
        return {"spacing_drawn": float(positions[1, 0] - positions[0, 0])} if has_spacing else {}

    def patterns(self, facing: float) -> np.ndarray | None:
        """``1 ± 0.5 cos θ``, as the image-source method takes them."""
        if self.pickup != "directional":
            return None
        return np.column_stack([np.ones(2), at_angles(np.array([facing, facing + 180]), 0.5)])

    def front_end(self, x: Tensor, positions: list[np.ndarray], sample_rate: int) -> Tensor:
        """Two close omnidirectional capsules as the patterns ``A ± B cos θ`` (Pedersen et al., 2008)."""
        if self.pickup != "differential":
            return x
        spacings = [np.ptp(one[:, 0]) for one in positions]
        nfft = fast_length(x.shape[-1] + 128)
        first, second = torch.fft.rfft(x, nfft).unbind(-2)
        delay = phasor(-2 * torch.pi * torch.fft.rfftfreq(nfft, device=x.device))
        A, B = 0.75, 0.25 * SPEED_OF_SOUND / (sample_rate * x.new_tensor(spacings)[:, None, None])
        pressure = A * (1 - delay) * (first + second)
        gradient = B * (1 + delay) * (second - first)
        patterns = torch.stack([pressure + gradient, pressure - gradient], -2)
        return irfft_(patterns / (2 * (1 - 0.75 * delay)))[..., : x.shape[-1]]

    @property
    def _is_round(self) -> bool:
        return self.array in ("circle", "sphere", "ball")

    def _check_positions(self, positions: tuple[Position, ...], mics: int) -> None:
        if {len(position) for position in positions} not in ({2}, {3}) or len(positions) > MAX_CHANNELS:
            raise InputError(
                f"scene.array lists up to {MAX_CHANNELS} positions in metres, as [[x,y,z],[x,y,z]]"
            )
        if len(set(positions)) < len(positions):
            raise InputError("scene.array has two microphones at one position")
        if mics != len(positions):
            raise InputError(f"scene.mics={mics}, but scene.array has {len(positions)} positions")


def even_spacing(positions: np.ndarray) -> float | None:
    """Of microphones that stand in a line at equal steps."""
    steps = np.diff(positions, axis=0)
    is_even = len(steps) and np.allclose(steps, steps[0], atol=1e-9)
    return round(float(np.linalg.norm(steps[0])), 12) if is_even else None


def _in_a_ball(mics: int, random: np.random.Generator) -> np.ndarray:
    """Two opposite each other on its surface, and the others anywhere inside, half a radius apart."""
    ways = random.standard_normal((SCATTERED, 3))
    ways /= np.linalg.norm(ways, axis=1, keepdims=True)
    points, inside = [ways[0], -ways[0]], iter(ways[1:] * np.cbrt(random.random((SCATTERED - 1, 1))))
    while len(points) < mics:
        if np.linalg.norm(points - (point := next(inside)), axis=1).min() >= 0.5:
            points.append(point)
    return np.array(points[:mics])
