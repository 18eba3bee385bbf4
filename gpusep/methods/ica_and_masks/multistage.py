"""The multistage separator of Jan, Wang and Wang (2011): convolutive ICA, mask, smoothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from torch import Tensor

from gpusep.bss.cepstral import pitch_quefrency, smooth_mask
from gpusep.bss.scaling import at_mics
from gpusep.dsp.elementwise import peak
from gpusep.dsp.masks import dominance_mask
from gpusep.dsp.stft import Stft, mask_stft
from gpusep.errors import InputError
from gpusep.methods.base import Method, Stage
from gpusep.methods.ica_and_masks.joint_diag import Diagonalisation, JointDiag
from gpusep.methods.iva.auxiva import AuxIva
from gpusep.methods.iva.ilrma import Ilrma
from gpusep.methods.mixture_batch import MixtureBatch
from gpusep.methods.spatial_models.cacgmm import Cacgmm
from gpusep.methods.spatial_models.fastmnmf import FastMnmf
from gpusep.methods.spectral import FramedMethod
from gpusep.options import DERIVED, MAX_CHANNELS, Fraction, Iterations, Range, RecordingSetup, Samples
from gpusep.runtime.chunks import in_chunks

FIRST_STAGES: dict[str, type[FramedMethod]] = {
    kind.name: kind for kind in (JointDiag, AuxIva, Ilrma, FastMnmf, Cacgmm)
}
PAPER_RATE = 10_000
PAPER_QUEFRENCIES = {"l_env": 8, "l_low": 16, "l_high": 120}


@dataclass(frozen=True, kw_only=True)
class Multistage(Method, Diagonalisation):
    name = "multistage"
    stage_names = ("ica", "mask", "smooth")
    needs_a_channel_per_source = False  # its first stage decides
    only_with = {name: {"first_stage": "joint_diag"} for name in Diagonalisation.names()}

    # In the order in which the stages use them, which is the order in which a sweep runs.
    first_stage: Literal["joint_diag", "auxiva", "ilrma", "fastmnmf", "cacgmm"] = "joint_diag"
    ica_nfft: Samples = DERIVED
    iterations: Iterations = DERIVED
    mic: Annotated[int, Range(0, MAX_CHANNELS - 1)] | None = None  # None: output i at microphone i

    window_length: Samples = DERIVED
    nfft: Samples = DERIVED
    hop: Samples = DERIVED
    tau: Annotated[float, Range(0.01, 100)] = 1.0

    l_low: Samples = DERIVED
    l_high: Samples = DERIVED
    l_env: Annotated[int, Range(0, 65_536)] = DERIVED
    gamma_env: Fraction = 0.0
    gamma_pitch: Fraction = 0.4
    gamma_peak: Fraction = 0.8
    mask_floor: Annotated[float, Range(1e-6, 1)] = 0.1
    smooth_on: Literal["masked", "mixture"] = "masked"

    def stft(self, sample_rate: int) -> Stft:
        return mask_stft(sample_rate, self.window_length, self.nfft, self.hop)

    def resolve(self, setup: RecordingSetup) -> Self:
        method = super().resolve(setup)
        first = self._first().resolve(setup).values()
        scale = setup.sample_rate / PAPER_RATE
        method = method.defaulting(
            ica_nfft=first["nfft"],
            iterations=first["iterations"],
            filter_length=first.get("filter_length"),
            **{name: round(l * scale) for name, l in PAPER_QUEFRENCIES.items()},
        )
        l_env, l_low, l_high = method.l_env, method.l_low, method.l_high
        if not l_env < l_low <= l_high <= self.stft(setup.sample_rate).nfft // 2:
            raise InputError(
                f"the quefrencies must keep l_env < l_low <= l_high <= nfft / 2, "
                f"got {l_env}, {l_low}, {l_high} and nfft {method.nfft}"
            )
        if (self.mic or 0) >= setup.channels:
            raise InputError(f"method.mic={self.mic}, but there are {setup.channels} microphones")
        if setup.is_scored_at_mic_0 and self.mic:
            raise InputError(f"method.mic={self.mic}, but the references are mono, and so of microphone 0")
        return method.defaulting(mic=0) if setup.is_scored_at_mic_0 else method

    def stages(self, mixture: MixtureBatch) -> Iterator[Stage]:
        channels, stft = mixture.waveform.shape[1], self.stft(mixture.sample_rate)
        mics = tuple(n % channels if self.mic is None else self.mic for n in range(mixture.sources))
        x, first = at_mics(mixture.waveform, mics), self._first()

        def mask(x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
            M = dominance_mask(stft.forward(y / peak(y)), self.tau)  # eqs. 5 to 8
            masked = stft.inverse(M * stft.forward(x), mixture.length)  # eqs. 9 and 10
            return masked, M, pitch_quefrency(stft.forward(masked), self.l_low, self.l_high)

        def smooth(x: Tensor, M: Tensor, l_pitch: Tensor) -> tuple[Tensor, ...]:
            gain = smooth_mask(
                M,
                l_pitch,
                floor=self.mask_floor,
                l_env=self.l_env,
                l_high=self.l_high,
                gamma_env=self.gamma_env,
                gamma_pitch=self.gamma_pitch,
                gamma_peak=self.gamma_peak,
            )
            gain = gain.mul_(M) if self.smooth_on == "masked" else gain.clamp_max_(1)
            return stft.inverse(gain * stft.forward(x), mixture.length), gain  # eq. 16

        ica = mixture.reuse("ica", (first, mics), lambda: first.separate_at_mics(mixture, mics))
        yield Stage("ica", ica.estimate, mics, stft)
        y = ica.estimate if ica.unscaled is None else ica.unscaled
        masked, M, l_pitch = mixture.reuse(
            "mask",
            (first, mics, stft, self.tau, self.l_low, self.l_high),
            lambda: in_chunks(mask, x, y, largest=stft.bytes_of(y)),
        )
        yield Stage("mask", masked, mics, stft, M)
        smoothed, gain = in_chunks(smooth, x, M, l_pitch, largest=stft.bytes_of(y))
        yield Stage("smooth", smoothed, mics, stft, gain)

    def inner_methods(self) -> tuple[Method, ...]:
        return (self._first(),)

    def _first(self) -> FramedMethod:
        kind = FIRST_STAGES[self.first_stage]
        given = {name: getattr(self, name) for name in ("iterations", *Diagonalisation.names())}
        given["nfft"] = self.ica_nfft
        return kind(**{k: v for k, v in given.items() if v is not None and k in kind.names()})
