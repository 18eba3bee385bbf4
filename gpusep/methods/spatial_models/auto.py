"""The best blind separation that we can make, with no tuning and no trained model.

Short frames tell who speaks when; long frames can undo a room. So clustering, whose bins are
aligned, gives a first estimate, and each later step takes the last one's powers as its model of
the talkers.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import torch
from torch import Tensor

from gpusep.bss.clustering import Directions, aligned, in_each_band, in_each_bin, masks_from_delays
from gpusep.bss.crosstalk import as_heard, without_crosstalk
from gpusep.bss.delays import estimate_delays
from gpusep.bss.full_rank import FullRank
from gpusep.bss.guided import Guided, consistent, sharpened
from gpusep.bss.motion import in_blocks, restlessness
from gpusep.bss.scaling import at_mics
from gpusep.dsp.elementwise import energy
from gpusep.dsp.stft import Stft, power_of_two
from gpusep.methods.base import Method, Stage
from gpusep.methods.footprint import Footprint
from gpusep.methods.mixture_batch import MixtureBatch
from gpusep.methods.spectral import WantedOutputs
from gpusep.options import Range
from gpusep.runtime.chunks import in_chunks

LONG_SECONDS = 0.512
FEWEST_LONG_FRAMES = 12  # end to end; shorter clips get shorter frames
MASK_SECONDS = 0.048
BAND_HZ = 400
SPARE_COMPONENTS = 2  # more only fit the few long frames too well
WIENER_COMPONENTS = 2
FLOOR, DRY_FLOOR = 0.03, 1e-3  # of a talker's variance, relative to its bin's mean
DRY_DB = 19
RESTLESS = 0.11
BLOCK_SECONDS = 1.5
LINEAR_ROUNDS = 2
AGAIN = 0
WW = 1/3
RU = 1
WS=(2,)
SHARP = True


@dataclass(frozen=True, kw_only=True)
class Auto(Method):
    name = "auto"
    version = 3
    needs_a_channel_per_source = False
    footprint = Footprint(copies=2)

    rounds: Annotated[int, Range(1, 100)] = 4

    def stft(self, sample_rate: int) -> Stft:
        return _frames(power_of_two(LONG_SECONDS, sample_rate), overlap=8)

    def stages(self, mixture: MixtureBatch) -> Iterator[Stage]:
        yield self.separate_at_mics(mixture, (0,) * mixture.sources)

    def separate_at_mics(self, mixture: MixtureBatch, mics: tuple[int, ...]) -> Stage:
        x, wanted = mixture.waveform, WantedOutputs(mixture.sample_rate, mics)
        x = x - x.mean(-1, keepdim=True)
        moves = _in_cache(partial(restlessness, sample_rate=wanted.sample_rate, talkers=len(mics)), x) > RESTLESS
        y = x.new_empty(len(x), len(mics), mixture.length)
        for chosen, separate in ((~moves, self._at_rest), (moves, _moving)):
            if chosen.any():
                y[chosen] = _in_cache(partial(separate, wanted=wanted), x[chosen])
        return Stage("output", y, mics)

    def _at_rest(self, x: Tensor, wanted: WantedOutputs) -> Tensor:
        seconds = max(0.064, min(LONG_SECONDS, x.shape[-1] / wanted.sample_rate / FEWEST_LONG_FRAMES))
        long = power_of_two(seconds, wanted.sample_rate)
        guide = _clustered(x, _frames(min(long // 2, power_of_two(0.128, wanted.sample_rate))), wanted)
        if 1 < wanted.sources <= x.shape[1]:
            return _unmixed(x, guide, long, wanted, self.rounds)
        return _wiener_filtered(x, guide, (long // 8, long // 2), wanted, self.rounds)


def _moving(x: Tensor, wanted: WantedOutputs) -> Tensor:
    size = power_of_two(0.064, wanted.sample_rate)

    def of_blocks(x: Tensor) -> Tensor:
        return _wiener_filtered(x, _clustered(x, _frames(size), wanted), (size,), wanted, rounds=1)

    return in_blocks(partial(_in_cache, of_blocks), x, round(BLOCK_SECONDS / 2 * wanted.sample_rate))


def _clustered(x: Tensor, stft: Stft, wanted: WantedOutputs) -> Tensor:
    """cACGMM from the delays across the array, first in each bin alone and then with its neighbours."""
    X, pair = stft.forward(x), (0, x.shape[1] // 2)
    delays = estimate_delays(at_mics(x, pair), wanted.sample_rate, wanted.sources)
    directions = Directions.of(X, wanted.sources)
    masks = directions.clustered(masks_from_delays(at_mics(X, pair), delays), in_each_bin, iterations=10)
    pooled = in_each_band(X.shape[2], max(1, round(wanted.sample_rate / 2 / BAND_HZ)), like=x)
    masks = directions.clustered(aligned(masks), pooled, iterations=12)
    return stft.inverse(masks * at_mics(X, wanted.mics), x.shape[-1])


def _wiener_filtered(
    x: Tensor, guide: Tensor, sizes: tuple[int, ...], wanted: WantedOutputs, rounds: int, updates: int = 3
) -> Tensor:
    """The mean of the filters on frames of several ``sizes`` guides the next round: they err differently."""
    components = wanted.sources + WIENER_COMPONENTS
    models = [FullRank.of(Guided.of(x, _frames(n, 2), wanted.mics, components), guide) for n in sizes]
    for number in range(rounds):
        models = [(model.guided_by(guide) if number else model).refitted(updates) for model in models]
        guide = torch.stack([model.talkers() for model in models]).mean(0)
    return guide


def _unmixed(x: Tensor, guide: Tensor, long: int, wanted: WantedOutputs, rounds: int) -> Tensor:
    """With a microphone for each talker, linear filters can cancel the others and distort no one."""
    length, mics, components = x.shape[-1], wanted.mics, wanted.sources + SPARE_COMPONENTS
    short, masking = _frames(long // 4), _frames(power_of_two(MASK_SECONDS, wanted.sample_rate))

    at_long = Guided.of(x, _frames(long), mics, components)
    for _ in range(LINEAR_ROUNDS):
        linear = at_long.linear(guide, FLOOR)
        guide = sharpened(linear, masking) if len(mics) == x.shape[1] or SHARP else linear
    del at_long  # the largest thing in memory

    Y, heard = without_crosstalk(short.forward(linear), rounds), {}
    for mic in set(mics):
        images = short.inverse(as_heard(Y, short.forward(x[:, mic, None])), length)
        heard[mic] = masking.inverse(consistent(masking.forward(images), masking.forward(x[:, mic, None])), length)
    cancelled = torch.stack([heard[mic][:, n] for n, mic in enumerate(mics)], 1)
    if AGAIN:
        images = short.inverse(as_heard(without_crosstalk(short.forward(cancelled), AGAIN), short.forward(x[:, :1])), length)
        cancelled = masking.inverse(consistent(masking.forward(images), masking.forward(x[:, :1])), length)
    wiener = _wiener_filtered(x, cancelled, [long // k for k in WS], wanted, rounds=1, updates=RU)

    # If one short frame does as well, the room is dry, and its few coefficients are better estimated.
    at_short = Guided.of(x, short, mics, components)
    dry = at_short.linear(at_short.linear(cancelled, DRY_FLOOR), DRY_FLOOR)
    is_dry = energy(cancelled).sum(-1) > 10 ** (DRY_DB / 10) * energy(cancelled - dry).sum(-1)
    return torch.where(is_dry[:, None, None], dry, torch.lerp(cancelled,wiener,WW))


def _in_cache(function, x: Tensor) -> Tensor:
    return in_chunks(function, x, item_bytes=64 * x[0].numel())


def _frames(size: int, overlap: int = 4) -> Stft:
    return Stft(size, size, size // overlap)
