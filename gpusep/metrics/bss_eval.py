"""SDR, SIR and SAR of BSS Eval version 3 (Vincent, Gribonval and Févotte, 2006), and SI-SDR.

An estimate is projected on 512 delayed copies of its own reference, which gives the target, and
on those of all references, which adds the interference; the rest is artefact. The three ratios
need only the energies of those projections. All is in double precision.
"""

from functools import cached_property, partial

import torch
from torch import Tensor

from gpusep.dsp.elementwise import energy, nonzero
from gpusep.dsp.toeplitz import DelaySpan, correlate
from gpusep.metrics.declaration import Metric
from gpusep.runtime.chunks import in_chunks

TAPS = 512
CEILING_DB = 100.0  # of every ratio: a perfect estimate scores this, never infinity
LOADING = 1e-13


def decibels(wanted: Tensor, unwanted: Tensor) -> Tensor:
    """A ratio of energies, limited to ±100 dB; NaN where both are zero."""
    ratio = wanted.clamp_min(0) / unwanted.clamp_min(0)
    return (10 * ratio.log10()).clamp(-CEILING_DB, CEILING_DB)


class BssEval:
    """The references ``(batch, source, sample)`` of a batch, prepared once for any estimates."""

    def __init__(self, reference: Tensor) -> None:
        self.reference = reference
        correlation = correlate(reference, reference, TAPS)
        level = correlation[..., 0].diagonal(dim1=1, dim2=2)
        self.scale = nonzero(level).rsqrt()[:, :, None, None]
        self.correlation = correlation * self.scale * self.scale.transpose(1, 2)
        # A silent reference becomes white noise that correlates with nothing.
        self.correlation[..., 0].diagonal(dim1=1, dim2=2).fill_(1 + LOADING)

    @cached_property
    def each_source(self) -> DelaySpan:
        return DelaySpan(self.correlation.diagonal(dim1=1, dim2=2).mT.reshape(-1, 1, 1, TAPS))

    @cached_property
    def all_sources(self) -> DelaySpan:
        return DelaySpan(self.correlation)

    def ratios(self, estimate: Tensor) -> dict[str, Tensor]:
        """SDR, SIR and SAR of every estimate against every source, ``(batch, source, output)``."""
        cross = correlate(self.reference, estimate, TAPS) * self.scale
        total = energy(estimate).unsqueeze(1)
        target = self.each_source.energy(cross.flatten(0, 1).unsqueeze(1)).view(cross.shape[:3])
        explained = self.all_sources.energy(cross).unsqueeze(1)
        return {
            "sdr": decibels(target, total - target),
            "sir": decibels(target, explained - target),
            "sar": decibels(explained, total - explained).expand_as(target),
        }


def si_sdr(reference: Tensor, estimate: Tensor) -> Tensor:
    """Scale-invariant SDR (Le Roux, Wisdom, Erdogan and Hershey, 2019); no mean is removed."""

    def of_chunk(s: Tensor, y: Tensor) -> Tensor:
        s, y = s.double(), y.double()
        target = torch.linalg.vecdot(s, y).square() / energy(s)
        return decibels(target, energy(y) - target)

    return in_chunks(of_chunk, reference, estimate, item_bytes=24 * reference[0].numel())


_ratio = partial(
    Metric,
    unit="dB",
    higher_is_better=True,
    is_default=True,
    why_missing="the references are filtered copies of one another",
)
SDR = _ratio("sdr", "SDR", rank=0, compute=lambda match: match.ratios["sdr"])
SIR = _ratio("sir", "SIR", rank=1, plot_rank=5, compute=lambda match: match.ratios["sir"])
SAR = _ratio(
    "sar", "SAR", rank=2, plot_rank=6, compute=lambda match: match.ratios["sar"], rewards_doing_nothing=True
)
SI_SDR = _ratio("si_sdr", "SI-SDR", rank=3, compute=lambda match: si_sdr(match.reference, match.estimate))
SDR_GAIN = _ratio(
    "sdr_gain",
    "SDR gain",
    rank=4,
    needs_mixture=True,
    compute=lambda match: match.ratios["sdr"] - match.at_own_mic(match.truth.unprocessed_sdr),
    why_missing="the microphone is silent",
)
