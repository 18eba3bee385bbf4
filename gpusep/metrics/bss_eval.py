"""SDR, SIR and SAR of BSS Eval version 3 (Vincent, Gribonval and Févotte, 2006).

An estimate is projected on (by default 512) delayed copies of its own reference, which gives the target, and
on those of all references, which adds the interference; the rest is artefact. The three ratios
need only the energies of those projections. All is in double precision.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated

import torch
from torch import Tensor

from gpusep.dsp.elementwise import energy, nonzero
from gpusep.dsp.toeplitz import DelaySpan, correlate
from gpusep.metrics.declaration import Metric
from gpusep.options import Options, Range

if TYPE_CHECKING:
    from gpusep.metrics.scorer import Match

TAPS = 512
CEILING_DB = 100.0  # of every ratio: a perfect estimate scores this, never infinity
LOADING = 1e-13


@dataclass(frozen=True, kw_only=True)
class Filters(Options):
    group = "metric"

    taps: Annotated[int, Range(1, 4096)] = TAPS


def decibels(wanted: Tensor, unwanted: Tensor) -> Tensor:
    """A ratio of energies, limited to ±100 dB; NaN where both are zero."""
    wanted, unwanted, least = wanted.clamp_min(0), unwanted.clamp_min(0), 10 ** (-2 * CEILING_DB / 10)
    is_undefined = wanted + unwanted == 0
    over, under = wanted.maximum(least * unwanted), unwanted.maximum(least * wanted)
    ratio = (over + is_undefined) / (under + is_undefined)  # all with a finite gradient
    return (10 * ratio.log10()).clamp(-CEILING_DB, CEILING_DB).masked_fill(is_undefined, torch.nan)


class BssEval:
    """The references ``(batch, source, sample)`` of a batch, prepared once for any estimates."""

    def __init__(self, reference: Tensor, taps: int = TAPS) -> None:
        self.reference, self.taps = reference, taps
        correlation = correlate(reference, reference, taps)
        level = correlation[..., 0].diagonal(dim1=1, dim2=2)
        self.scale = nonzero(level).rsqrt()[:, :, None, None]
        self.correlation = correlation * self.scale * self.scale.transpose(1, 2)
        # A silent reference becomes white noise that correlates with nothing.
        self.correlation[..., 0].diagonal(dim1=1, dim2=2).fill_(1 + LOADING)

    @cached_property
    def each_source(self) -> DelaySpan:
        return DelaySpan(self.correlation.diagonal(dim1=1, dim2=2).mT.reshape(-1, 1, 1, self.taps))

    @cached_property
    def all_sources(self) -> DelaySpan:
        return DelaySpan(self.correlation)

    def explained(self, signal: Tensor) -> Tensor:
        """The energy ``(batch, signal)`` that filters of all the references explain."""
        return self.all_sources.energy(self._cross(signal))

    def ratios(self, estimate: Tensor) -> dict[str, Tensor]:
        """SDR, SIR and SAR of every estimate against every source, ``(batch, source, output)``."""
        cross = self._cross(estimate)
        total = energy(estimate).unsqueeze(1)
        target = self.each_source.energy(cross.flatten(0, 1).unsqueeze(1)).view(cross.shape[:3])
        explained = self.all_sources.energy(cross).unsqueeze(1)
        return {
            "sdr": decibels(target, total - target),
            "sir": decibels(target, explained - target),
            "sar": decibels(explained, total - explained).expand_as(target),
        }

    def _cross(self, signal: Tensor) -> Tensor:
        return correlate(self.reference, signal, self.taps) * self.scale


def _sdr_gain(match: "Match", taps: int) -> Tensor:
    return match.ratios(taps)["sdr"] - match.at_own_mic(partial(match.truth.unprocessed_sdr, taps=taps))


_ratio = partial(
    Metric,
    unit="dB",
    higher_is_better=True,
    options=Filters(),
    is_default=True,
    is_differentiable=True,
    why_missing="the references are filtered copies of one another",
)
SDR = _ratio("sdr", "SDR", rank=0, compute=lambda match, taps: match.ratios(taps)["sdr"])
SIR = _ratio("sir", "SIR", rank=1, plot_rank=5, compute=lambda match, taps: match.ratios(taps)["sir"])
SAR = _ratio(
    "sar",
    "SAR",
    rank=2,
    plot_rank=6,
    compute=lambda match, taps: match.ratios(taps)["sar"],
    rewards_doing_nothing=True,
)
SDR_GAIN = _ratio(
    "sdr_gain",
    "SDR gain",
    rank=4,
    needs=("reference", "mixture"),
    compute=_sdr_gain,
    why_missing="the microphone is silent",
)
