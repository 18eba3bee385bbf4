"""``method.beamformer``: the step that follows a separator, and filters the microphones by its estimates."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self

from gpusep.bss.beamforming import Beamformer, Normalisation, beamform, gev, mvdr, wpd
from gpusep.dsp.stft import Stft, power_of_two
from gpusep.errors import InputError, unknown
from gpusep.methods.base import Stage
from gpusep.methods.footprint import MAX_VALUES, Footprint
from gpusep.methods.mixture_batch import MixtureBatch
from gpusep.options import DERIVED, MAX_NFFT, Options, Range, RecordingSetup

# The longest frame in seconds, and the fewest such lengths that a clip must hold to learn a filter from.
FRAMES = {"mvdr": (0.512, 10), "gev": (0.512, 10), "wpd": (0.256, 20)}
SHORTEST_FRAME = 16


@dataclass(frozen=True, kw_only=True)
class Beamforming(Options):
    group = "method"
    version: ClassVar[int] = 1
    only_with = {
        **{name: {"beamformer": list(FRAMES)} for name in ("beamformer_nfft", "beamformer_loading")},
        "beamformer_normalisation": {"beamformer": ["gev"]},
        **{name: {"beamformer": ["wpd"]} for name in ("beamformer_taps", "beamformer_delay")},
    }

    beamformer: Literal["mvdr", "gev", "wpd"] | None = None
    beamformer_nfft: Annotated[int, Range(SHORTEST_FRAME, MAX_NFFT, "samples")] | None = None  # None: FRAMES
    # Of a covariance's trace. Any less would be lost in the rounding of single precision.
    beamformer_loading: Annotated[float, Range(1e-6, 1)] = DERIVED
    beamformer_normalisation: Normalisation = "least_squares"
    beamformer_taps: Annotated[int, Range(0, 32, "frames")] = 2
    beamformer_delay: Annotated[int, Range(1, 64, "frames")] = 2

    @classmethod
    def alone(cls, name: str, options: Mapping[str, Any], setup: RecordingSetup, length: int) -> Self:
        """Resolved, for estimates that a caller brings."""
        if name not in FRAMES:
            raise unknown("beamformer", str(name), FRAMES)
        known = [option for option in cls.names() if option != "beamformer"]
        if strange := [option for option in options if option not in known]:
            raise unknown("option of a beamformer", strange[0], known)
        step = cls.from_values({**options, "beamformer": name}).resolve(setup)
        for option, need in step.unused().items():
            if option in options:
                raise InputError(f"{option} has no effect: it needs {need}")
        if (held := step.held(setup, length)) > MAX_VALUES:
            longest = length * MAX_VALUES / held / setup.sample_rate
            raise InputError(f"{name}'s limit is {longest:.0f} s of these channels: cut the recording up")
        return step

    def resolve(self, setup: RecordingSetup) -> Self:
        if not self.beamformer:
            return self
        if setup.channels < 2:
            raise InputError(f"method.beamformer={self.beamformer} needs 2 channels or more, got 1")
        if setup.per_bin:
            raise InputError("method.beamformer works on waveforms, which scene.mixing=per_bin does not make")
        if (self.beamformer_nfft or 0) % 2:
            raise InputError(f"method.beamformer_nfft must be even, got {self.beamformer_nfft}")
        # More microphones leave a filter more freedom to fit the errors of its masks.
        return self.defaulting(beamformer_loading=1e-5 if setup.channels == 2 else 1e-4)

    def __call__(self, mixture: MixtureBatch, stage: Stage) -> Stage:
        if not self.beamformer:
            return stage
        mics, stft = (
            stage.mics or (0,) * stage.estimate.shape[1],
            self.stft(mixture.sample_rate, mixture.length),
        )
        estimate = beamform(mixture.waveform, stage.estimate, mics, stft, self._function())
        return replace(stage, estimate=estimate, mask=None, unscaled=None)

    def stft(self, sample_rate: int, length: int) -> Stft:
        longest, fewest = FRAMES[str(self.beamformer)]
        fitting = power_of_two(min(longest, length / sample_rate / fewest), sample_rate)
        size = self.beamformer_nfft or min(max(fitting, SHORTEST_FRAME), MAX_NFFT)
        return Stft(size, size, size // 4)

    def held(self, setup: RecordingSetup, length: int) -> int:
        """The values that it holds at once: the spectra of its inputs and outputs, and their frames."""
        if not self.beamformer:
            return 0
        footprint = Footprint(per_unit=2 * (setup.channels + setup.sources))
        return footprint.values(self.stft(setup.sample_rate, length), setup, length)

    def _function(self) -> Beamformer:
        loading = self.beamformer_loading
        if self.beamformer == "gev":
            return partial(gev, loading=loading, normalisation=self.beamformer_normalisation)
        if self.beamformer == "wpd":
            return partial(wpd, loading=loading, taps=self.beamformer_taps, delay=self.beamformer_delay)
        return partial(mvdr, loading=loading)
