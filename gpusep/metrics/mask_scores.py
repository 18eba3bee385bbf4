"""The scores of the binary-mask papers (Pedersen et al., 2008; Jan, Wang and Wang, 2011).

Their reference is not the talker but the mixture heard through the ideal binary mask, so they move
with the STFT. They judge a mask; methods are to be ranked by SDR.
"""

from functools import partial
from typing import TYPE_CHECKING

from torch import Tensor

from gpusep.dsp.elementwise import energy
from gpusep.dsp.masks import ideal_binary_mask
from gpusep.dsp.stft import Stft
from gpusep.metrics.bss_eval import decibels
from gpusep.metrics.declaration import Metric
from gpusep.runtime.chunks import in_chunks

if TYPE_CHECKING:
    from gpusep.metrics.scorer import Match


def ideally_masked(sources: Tensor, mixture: Tensor, stft: Stft) -> tuple[Tensor, ...]:
    """The signal I and the ideal mask of each source, for ``mixture`` ``(batch, 1, sample)``."""

    def of_chunk(s: Tensor, x: Tensor) -> tuple[Tensor, ...]:
        ideal = ideal_binary_mask(stft.forward(s))
        return stft.inverse(ideal * stft.forward(x), x.shape[-1]), ideal

    return in_chunks(of_chunk, sources, mixture, largest=stft.bytes_of(sources))


def snr(wanted: Tensor, heard: Tensor) -> Tensor:
    return decibels(energy(wanted), energy(heard - wanted))


def mask_errors(ideal: Tensor, mask: Tensor, mixture: Tensor, stft: Stft) -> tuple[Tensor, ...]:
    """The energies of e1, which only the ideal mask lets through, and e2, which only ``mask`` does."""

    def of_chunk(ideal: Tensor, mask: Tensor, x: Tensor) -> tuple[Tensor, ...]:
        X = stft.forward(x)
        return tuple(energy(stft.inverse(only * X, x.shape[-1])) for only in (ideal > mask, mask > ideal))

    return in_chunks(of_chunk, ideal, mask, mixture, largest=stft.bytes_of(mixture))


def _snr_in(match: "Match") -> Tensor:
    """Without the microphone noise, as in the multistage paper's Table 5."""
    talkers = match.at_own_mic(lambda mic: match.truth.images[:, :, mic].sum(1, keepdim=True))
    return snr(match.reference, talkers)


def _snr_out(match: "Match") -> Tensor:
    return snr(match.ideal, match.estimate)


_by_ideal_mask = partial(Metric, is_default=True, moves_with_stft=True, needs=("reference", "mixture"))
_percent = partial(
    _by_ideal_mask,
    unit="%",
    higher_is_better=False,
    needs=("reference", "mixture", "binary mask"),
    why_missing="defined for binary masks alone",
)
PEL = _percent("pel", "PEL", rank=30, compute=lambda m: 100 * m.mask_errors[0] / energy(m.ideal))
PNR = _percent("pnr", "PNR", rank=31, compute=lambda m: 100 * m.mask_errors[1] / energy(m.estimate))
SNR_IN = Metric(
    "snr_in", "input SNR", "dB", rank=32, is_default=True, compute=_snr_in, why_missing="the talker is silent"
)
_against_ideal = partial(
    _by_ideal_mask,
    unit="dB",
    higher_is_better=True,
    why_missing="the talker dominates no time-frequency unit",
)
SNR_OUT = _against_ideal("snr_out", "output SNR", rank=33, plot_rank=1, compute=_snr_out)
DELTA_SNR = _against_ideal("delta_snr", "ΔSNR", rank=34, compute=lambda m: _snr_out(m) - _snr_in(m))
