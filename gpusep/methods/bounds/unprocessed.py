"""The lower bound: microphone 0, as it is, for every talker."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpusep.methods.base import Method, Stage
from gpusep.methods.mixture_batch import MixtureBatch


@dataclass(frozen=True, kw_only=True)
class Unprocessed(Method):
    name = "unprocessed"
    is_differentiable = True
    takes_spectra = True  # microphone 0 hears the same under either way of mixing
    min_channels = 1
    needs_a_channel_per_source = False

    def stages(self, mixture: MixtureBatch) -> Iterator[Stage]:
        yield Stage("output", mixture.waveform[:, :1].repeat(1, mixture.sources, 1))
