"""Upper bounds for masking methods: masks made from the true sources, at microphone 0."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from gpusep.dsp.elementwise import nonzero, power
from gpusep.dsp.masks import ideal_binary_mask
from gpusep.methods.base import MaskingMethod, Stage
from gpusep.methods.mixture_batch import MixtureBatch
from gpusep.runtime.chunks import in_chunks


@dataclass(frozen=True, kw_only=True)
class Oracle(MaskingMethod):
    sees = ("references",)
    takes_spectra = True  # microphone 0 hears the same under either way of mixing
    min_channels = 1
    needs_a_channel_per_source = False

    @abstractmethod
    def mask(self, S: Tensor) -> Tensor: ...

    def stages(self, mixture: MixtureBatch) -> Iterator[Stage]:
        stft = self.stft(mixture.sample_rate)

        def of_chunk(x: Tensor, s: Tensor) -> tuple[Tensor, ...]:
            mask = self.mask(stft.forward(s))
            return stft.inverse(mask * stft.forward(x), mixture.length), mask

        estimate, mask = in_chunks(
            of_chunk,
            mixture.waveform[:, :1],
            self.truth(mixture.references)[:, :, 0],
            largest=mixture.sources * stft.bytes_of(mixture.waveform[:, 0]),
        )
        yield Stage("output", estimate, stft=stft, mask=mask)


@dataclass(frozen=True, kw_only=True)
class OracleIbm(Oracle):
    name = "oracle_ibm"

    def mask(self, S: Tensor) -> Tensor:
        return ideal_binary_mask(S)


@dataclass(frozen=True, kw_only=True)
class OracleWiener(Oracle):
    name = "oracle_wiener"

    def mask(self, S: Tensor) -> Tensor:
        own = power(S.mT)
        return (own / nonzero(own.sum(1, keepdim=True))).mT
