"""The best blind separation that we can make, with no tuning and no trained model.

Short frames tell who speaks when; long frames can undo a room. So cACGMM, whose bins are aligned,
gives a first estimate, and filters on long frames and masks on short ones then improve each other
in turn. If a short filter agrees with the long one, the room is dry, and the short one is better
estimated. Otherwise the long one is averaged with a longer one and a multichannel Wiener filter.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import torch
from torch import Tensor

from gpusep.bss.guided import Guided, sharpened
from gpusep.dsp.elementwise import energy
from gpusep.dsp.stft import Stft, power_of_two
from gpusep.methods.base import Method, Stage
from gpusep.methods.footprint import Footprint
from gpusep.methods.mixture_batch import MixtureBatch
from gpusep.methods.spatial_models.cacgmm import Cacgmm
from gpusep.methods.spectral import WantedOutputs
from gpusep.options import Range
from gpusep.runtime.chunks import in_chunks

LONG_SECONDS = 0.512
FEWEST_LONG_FRAMES = 12  # end to end; shorter clips get shorter frames
MASK_SECONDS = 0.048
FLOOR, DRY_FLOOR = 0.03, 1e-3  # of a talker's variance, relative to its bin's mean
DRY_DB = 16.5


@dataclass(frozen=True, kw_only=True)
class Auto(Method):
    name = "auto"
    version = 2
    needs_a_channel_per_source = False
    footprint = Footprint(copies=2)

    rounds: Annotated[int, Range(1, 100)] = 4

    def stft(self, sample_rate: int) -> Stft:
        return _frames(power_of_two(LONG_SECONDS, sample_rate), overlap=8)

    def stages(self, mixture: MixtureBatch) -> Iterator[Stage]:
        separate = partial(self._separate, wanted=WantedOutputs(mixture.sample_rate, (0,) * mixture.sources))
        x = mixture.waveform
        yield Stage("output", in_chunks(separate, x, item_bytes=16 * x[0].numel()))

    def _separate(self, x: Tensor, wanted: WantedOutputs) -> Tensor:
        rate, length = wanted.sample_rate, x.shape[-1]
        long = power_of_two(max(0.064, min(LONG_SECONDS, length / rate / FEWEST_LONG_FRAMES)), rate)
        start, masking = _frames(long // 4), _frames(power_of_two(MASK_SECONDS, rate))
        y = start.inverse(Cacgmm().separate(start.forward(x), wanted).spectra, length)

        if wanted.sources > x.shape[1]:  # no time-invariant filter can separate them
            short = Guided.of(x, start)
            for _ in range(self.rounds):
                y = short.wiener(y)
            return y

        at_long = Guided.of(x, _frames(long, overlap=8))
        for _ in range(self.rounds):
            linear = at_long.linear(y, FLOOR)
            y = sharpened(linear, masking)
        del at_long  # the largest thing in memory
        wiener = Guided.of(x, _frames(long // 2)).wiener(linear)
        reverberant = (Guided.of(x, _frames(2 * long, overlap=8)).linear(y, FLOOR) + wiener) / 2

        at_short = Guided.of(x, start)
        dry = at_short.linear(at_short.linear(y, DRY_FLOOR), DRY_FLOOR)
        agreement = energy(linear).sum(-1) / energy(linear - dry).sum(-1)
        is_dry = agreement[:, None, None] > 10 ** (DRY_DB / 10)
        return torch.where(is_dry, dry, (linear + reverberant) / 2)


def _frames(size: int, overlap: int = 4) -> Stft:
    return Stft(size, size, size // overlap)
