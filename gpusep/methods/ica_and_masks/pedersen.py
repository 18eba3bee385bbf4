"""Iterative ICA with binary masks (Pedersen, Wang, Larsen and Kjems, 2008).

Two channels are split in two by instantaneous ICA and a mask, and each half again, until a part
holds one direction. Parts of one talker are then merged. It finds its own number of talkers.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Self

import torch
from torch import Tensor

from gpusep.bss.infomax import infomax
from gpusep.bss.merging import Nodes, merge
from gpusep.dsp.elementwise import energy, tiny
from gpusep.dsp.fft import fast_length
from gpusep.dsp.masks import dominance_mask
from gpusep.dsp.stft import Stft
from gpusep.methods.base import MaskingMethod, Stage
from gpusep.methods.footprint import Footprint
from gpusep.methods.mixture_batch import MixtureBatch
from gpusep.options import DERIVED, Fraction, Range, RecordingSetup
from gpusep.runtime.chunks import in_chunks

INSTANTANEOUS = {"tau_c": 3000.0, "tau_e": 20.0, "tau_c1": 0.15, "tau_c2": 0.06}
REVERBERANT = {"tau_c": 200.0, "tau_e": 25.0, "tau_c1": 0.3, "tau_c2": 0.15}
BAND_HZ, BAND_ORDER = (500, 3500), 8
DISCARDED_DB = 30
MAX_LEVELS, MAX_PASSES = 30, 4


@dataclass(frozen=True, kw_only=True)
class Pedersen(MaskingMethod):
    name = "pedersen"
    needs_a_channel_per_source = False
    counts_sources = True
    footprint = Footprint(per_unit=16)  # its tree

    reverberant: bool = DERIVED  # chooses the thresholds below, and merging by envelopes
    tau: Annotated[float, Range(1, 100)] = 1.0
    tau_c: Annotated[float, Range(1, 1e9)] = DERIVED  # a condition number that means one source
    tau_e: Annotated[float, Range(0, DISCARDED_DB, "dB")] = DERIVED  # a part too weak to split
    tau_c1: Fraction = DERIVED  # the correlation at which candidates merge
    tau_c2: Fraction = DERIVED  # and at which a weak part joins one

    def resolve(self, setup: RecordingSetup) -> Self:
        method = super().resolve(setup).defaulting(reverberant=setup.reverberant)
        return method.defaulting(**REVERBERANT if method.reverberant else INSTANTANEOUS)

    def facts(self, setup: RecordingSetup) -> dict[str, object]:
        return {"outside_assumptions": not setup.directional}

    def stages(self, mixture: MixtureBatch) -> Iterator[Stage]:
        stft = self.stft(mixture.sample_rate)
        estimate, mask, found = in_chunks(
            partial(self._separate, stft=stft, rate=mixture.sample_rate, outputs=mixture.sources),
            mixture.waveform[:, :2],
            largest=stft.units(mixture.length),  # a mask: spectra are made in chunks of their own
        )
        yield Stage("output", estimate, stft=stft, mask=mask, details={"sources_found": found})

    def _separate(self, x: Tensor, stft: Stft, rate: int, outputs: int) -> tuple[Tensor, ...]:
        X, total = stft.forward(x), energy(x).sum(-1) + tiny(x)
        whole = Nodes(torch.arange(len(x), device=x.device), torch.ones_like(X[:, 0].mT, dtype=torch.bool), x)
        is_alone = band_condition(x, rate) > self.tau_c  # ICA has nothing to split there
        nodes, candidates, background = whole[~is_alone], whole[is_alone], whole
        levels = torch.zeros_like(whole.item)

        def decibels(nodes: Nodes) -> Tensor:
            return 10 * (energy(nodes.signal).sum(-1) / total[nodes.item]).log10()

        for _ in range(MAX_PASSES):
            poor = whole[:0]
            nodes = nodes[decibels(nodes) >= -self.tau_e]
            while len(nodes := nodes[levels[nodes.item] < MAX_LEVELS]):
                levels[nodes.item.unique()] += 1
                children, is_single = self._split(nodes, X, stft, rate)
                level = decibels(children)
                is_weak = level < -self.tau_e
                poor += children[is_weak & (level >= -DISCARDED_DB)]
                candidates += children[~is_weak & is_single]
                is_stuck = (children.mask == nodes.mask.repeat_interleave(2, 0)).flatten(1).all(-1)
                nodes = children[~(is_weak | is_single | is_stuck)]
            candidates = merge(
                candidates, poor, (self.tau_c1, self.tau_c2), rate if self.reverberant else None
            )

            claims = Nodes(whole.item, ~whole.mask, torch.zeros_like(x)) + candidates
            claimed = claims.joined(claims.item)
            previous, background = background, Nodes(whole.item, ~claimed.mask, x - claimed.signal)
            nodes = background[(background.mask != previous.mask).flatten(1).any(-1)]
        return _strongest(candidates, whole, outputs)

    def _split(self, nodes: Nodes, X: Tensor, stft: Stft, rate: int) -> tuple[Nodes, Tensor]:
        """Each node's two children, and whether each holds a single source."""

        def of_chunk(item: Tensor, mask: Tensor, signal: Tensor) -> tuple[Tensor, ...]:
            Y = stft.forward(infomax(signal) @ signal)
            masks = dominance_mask(Y, self.tau).mT & mask.unsqueeze(1)
            signals = stft.inverse(masks.mT.unsqueeze(2) * X.mT[item].mT.unsqueeze(1), signal.shape[-1])
            return masks, signals, band_condition(signals, rate) > self.tau_c

        masks, signals, is_single = in_chunks(
            of_chunk,
            nodes.item,
            nodes.mask,
            nodes.signal,
            largest=torch.cfloat.itemsize * nodes.mask[0].numel(),
        )
        children = Nodes(nodes.item.repeat_interleave(2), masks.flatten(0, 1), signals.flatten(0, 1))
        return children, is_single.flatten()


def band_condition(signal: Tensor, sample_rate: int) -> Tensor:
    """The condition number of two channels' covariance, after a Butterworth band-pass."""
    nfft = fast_length(signal.shape[-1])
    f = torch.fft.rfftfreq(nfft, 1 / sample_rate, device=signal.device)
    low, high = BAND_HZ
    gain = (1 + ((f**2 - low * high) / (f * (high - low))) ** (2 * BAND_ORDER)).rsqrt()
    passed = torch.view_as_real(torch.fft.rfft(signal, nfft) * gain).flatten(-2).double()
    small, large = torch.linalg.eigvalsh(passed @ passed.mT).unbind(-1)
    return large / small.clamp_min(tiny(small))


def _strongest(candidates: Nodes, whole: Nodes, outputs: int) -> tuple[Tensor, ...]:
    """Each mixture's talkers, strongest first and silent where there are no more, and their number."""
    strength, item = energy(candidates.signal[:, 0]), candidates.item
    rank = ((item[:, None] == item) & (strength[:, None] < strength)).sum(-1)
    kept, place = candidates[rank < outputs], rank[rank < outputs]
    estimate = whole.signal.new_zeros(len(whole), outputs, whole.signal.shape[-1])
    mask = whole.mask.new_zeros(len(whole), outputs, *whole.mask.shape[1:])
    estimate[kept.item, place], mask[kept.item, place] = kept.signal[:, 0], kept.mask
    return estimate, mask.mT, item.bincount(minlength=len(whole))
