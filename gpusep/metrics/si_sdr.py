"""Scale-invariant SDR (Le Roux, Wisdom, Erdogan and Hershey, 2019). No mean is removed."""

from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gpusep.dsp.elementwise import energy, nonzero
from gpusep.metrics.bss_eval import decibels
from gpusep.metrics.declaration import Metric
from gpusep.runtime.chunks import in_chunks

if TYPE_CHECKING:
    from gpusep.metrics.scorer import Match


def si_sdr(reference: Tensor, estimate: Tensor) -> Tensor:
    """NaN where either is silent; no gradient comes back from there."""

    def of_chunk(s: Tensor, y: Tensor) -> Tensor:
        s, y = s.double(), y.double()
        wanted, total = energy(s), energy(y)
        target = torch.linalg.vecdot(s, y).square() / nonzero(wanted)
        return decibels(target, nonzero(total) - target).masked_fill((wanted == 0) | (total == 0), torch.nan)

    return in_chunks(of_chunk, reference, estimate, largest=torch.double.itemsize * reference[0].numel())


def _of_estimate(match: "Match") -> Tensor:
    return si_sdr(match.reference, match.estimate)


def _gain(match: "Match") -> Tensor:
    return _of_estimate(match) - si_sdr(match.reference, match.mixture)


_declared = partial(Metric, unit="dB", higher_is_better=True, is_differentiable=True)
SI_SDR = _declared(
    "si_sdr", "SI-SDR", rank=3, is_default=True, compute=_of_estimate, why_missing="a signal has no energy"
)
SI_SDR_GAIN = _declared(
    "si_sdr_gain",
    "SI-SDR gain",
    rank=5,
    needs=("reference", "mixture"),
    compute=_gain,
    why_missing="the microphone is silent",
)
