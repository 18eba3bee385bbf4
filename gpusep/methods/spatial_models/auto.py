"""The best blind separation that we can make, with no tuning and no trained model.

Short frames tell who speaks when; long frames can undo a room. So clustering, whose bins are
aligned, gives a first estimate, and each later step takes the powers of the one before as its
model of the talkers. Between steps the estimates are waveforms, so each has frames of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import torch
from torch import Tensor

from gpusep.bss.clustering import Directions, InEachBand, aligned, in_each_bin, masks_from_delays
from gpusep.bss.crosstalk import as_heard, completed, without_crosstalk
from gpusep.bss.delays import estimate_delays
from gpusep.bss.full_rank import FullRank
from gpusep.bss.guided import Guided, sharpened
from gpusep.bss.motion import are_moving, in_blocks
from gpusep.bss.noise import noise_share
from gpusep.bss.scaling import at_mics
from gpusep.dsp.elementwise import energy, power
from gpusep.dsp.stft import Stft, power_of_two
from gpusep.methods.base import AnyMicMethod, Stage
from gpusep.methods.footprint import Footprint
from gpusep.methods.mixture_batch import MixtureBatch
from gpusep.options import Range
from gpusep.runtime.chunks import in_chunks

LONG_SECONDS = 0.512
FEWEST_LONG_FRAMES = 12  # end to end; shorter clips get shorter frames
CLUSTER_SECONDS, MASK_SECONDS = 0.128, 0.048
BAND_HZ = 400
FLOOR, DRY_FLOOR = 0.03, 1e-3  # of a talker's variance, relative to its bin's mean
DRY_DB = 19
BLOCK_SECONDS, BLOCK_FRAME_SECONDS = 1.5, 0.064


@dataclass(frozen=True, kw_only=True)
class Auto(AnyMicMethod):
    name = "auto"
    version = 3
    needs_a_channel_per_source = False
    footprint = Footprint(copies=2)

    rounds: Annotated[int, Range(1, 100)] = 4

    def stft(self, sample_rate: int) -> Stft:
        return _frames(power_of_two(LONG_SECONDS, sample_rate), overlap=8)

    def separate_at_mics(self, mixture: MixtureBatch, mics: tuple[int, ...]) -> Stage:
        x = mixture.waveform - mixture.waveform.mean(-1, keepdim=True)
        steps = Steps(mixture.sample_rate, mics, self.rounds)
        moving = _in_chunks(partial(are_moving, sample_rate=mixture.sample_rate, talkers=len(mics)), x)
        y = x.new_empty(len(x), len(mics), mixture.length)
        for chosen, separate in ((~moving, steps.at_rest), (moving, steps.in_motion)):
            if chosen.any():
                y[chosen] = _in_chunks(separate, x[chosen])
        return Stage("output", y, mics)


@dataclass(frozen=True)
class Steps:
    """Each takes mixtures ``x``, and gives talker n at ``mics[n]``."""

    sample_rate: int
    mics: tuple[int, ...]
    rounds: int

    def at_rest(self, x: Tensor) -> Tensor:
        seconds = x.shape[-1] / self.sample_rate / FEWEST_LONG_FRAMES
        long = self.samples(max(0.064, min(LONG_SECONDS, seconds)))
        guide = self.clustered(x, min(long // 2, self.samples(CLUSTER_SECONDS)))
        sizes = long // 8, long // 2
        if not 1 < len(self.mics) <= x.shape[1]:  # no linear filter can cancel the others
            return self.wiener(x, guide, sizes, self.rounds, updates=3)

        linear = self.cancelled(x, self.unmixed(x, guide, long), long // 4)
        blended = self.blended(x, linear, self.wiener(x, linear, sizes, rounds=1, updates=2))

        # If one short frame does as well, the room is dry, and its few coefficients are better estimated.
        at_short = Guided.of(x, _frames(long // 4), self.mics, linear)
        dry = at_short.linear(at_short.linear(linear, DRY_FLOOR), DRY_FLOOR)
        is_dry = energy(linear).sum(-1) > 10 ** (DRY_DB / 10) * energy(linear - dry).sum(-1)
        return torch.where(is_dry[:, None, None], dry, blended)

    def in_motion(self, x: Tensor) -> Tensor:
        size, hop = self.samples(BLOCK_FRAME_SECONDS), round(BLOCK_SECONDS / 2 * self.sample_rate)

        def of_blocks(x: Tensor) -> Tensor:
            return self.wiener(x, self.clustered(x, size), (size,), rounds=1, updates=self.rounds)

        return in_blocks(partial(_in_chunks, of_blocks), x, hop, _frames(size, 2))

    def clustered(self, x: Tensor, size: int) -> Tensor:
        """cACGMM from the delays across the array: first each bin alone, and then with its neighbours."""
        stft, talkers, pair = _frames(size), len(self.mics), (0, x.shape[1] // 2)
        X = stft.forward(x)
        masks = masks_from_delays(
            at_mics(X, pair), estimate_delays(at_mics(x, pair), self.sample_rate, talkers)
        )
        directions, bands = Directions.of(X, talkers), max(1, round(self.sample_rate / 2 / BAND_HZ))
        masks = directions.clustered(masks, in_each_bin, iterations=10)
        masks = directions.clustered(aligned(masks), InEachBand.of(X.shape[2], bands, like=x), iterations=12)
        return stft.inverse(masks * at_mics(X, self.mics), x.shape[-1])

    def unmixed(self, x: Tensor, guide: Tensor, size: int) -> Tensor:
        """Twice, and no more: further rounds fit the few long frames too well."""
        mixture = Guided.of(x, _frames(size), self.mics, guide)
        return mixture.linear(sharpened(mixture.linear(guide, FLOOR), self.masking), FLOOR)

    def cancelled(self, x: Tensor, unmixed: Tensor, size: int) -> Tensor:
        stft, masking, length = _frames(size), self.masking, x.shape[-1]
        Y, images = without_crosstalk(stft.forward(unmixed), self.rounds), {}
        for mic in set(self.mics):
            y = stft.inverse(as_heard(Y, stft.forward(x[:, mic, None])), length)
            images[mic] = masking.inverse(
                completed(masking.forward(y), masking.forward(x[:, mic, None])), length
            )
        return torch.stack([images[mic][:, n] for n, mic in enumerate(self.mics)], 1)

    def wiener(self, x: Tensor, guide: Tensor, sizes: tuple[int, ...], rounds: int, updates: int) -> Tensor:
        """Frames of different ``sizes`` err differently, so their mean guides the next round."""
        models = [FullRank.of(Guided.of(x, _frames(size, 2), self.mics, guide), guide) for size in sizes]
        for number in range(rounds):
            models = [(model.guided_by(guide) if number else model).refitted(updates) for model in models]
            guide = torch.stack([model.talkers() for model in models]).mean(0)
        return guide

    def blended(self, x: Tensor, linear: Tensor, wiener: Tensor) -> Tensor:
        """Linear filters distort least. Within 10 dB of the noise, Wiener filters leave less of it."""
        noise = noise_share(power(self.masking.forward(at_mics(x, self.mics))))
        share = (0.15 + 10 * noise).clamp_max(1)
        return linear + self.masking.inverse(share * self.masking.forward(wiener - linear), x.shape[-1])

    @property
    def masking(self) -> Stft:
        return _frames(self.samples(MASK_SECONDS))

    def samples(self, seconds: float) -> int:
        return power_of_two(seconds, self.sample_rate)


def _in_chunks(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    any_frames = _frames(1024)  # every length gives as many units
    return in_chunks(function, x, largest=any_frames.bytes_of(x))


def _frames(size: int, overlap: int = 4) -> Stft:
    return Stft(size, size, size // overlap)
