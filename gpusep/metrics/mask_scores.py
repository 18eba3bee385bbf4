"""The scores of the binary-mask papers (Pedersen et al., 2008; Jan, Wang and Wang, 2011).

Their reference is not the talker but the mixture heard through the ideal binary mask, so they move
with the STFT. They judge a mask; methods are to be ranked by SDR.
"""

from torch import Tensor

from gpusep.dsp.elementwise import energy
from gpusep.dsp.masks import ideal_binary_mask
from gpusep.dsp.stft import Stft
from gpusep.metrics.bss_eval import decibels
from gpusep.runtime.chunks import in_chunks


def ideally_masked(sources: Tensor, mixture: Tensor, stft: Stft) -> tuple[Tensor, ...]:
    """The signal I and the ideal mask of each source, for ``mixture`` ``(batch, 1, sample)``."""

    def of_chunk(s: Tensor, x: Tensor) -> tuple[Tensor, ...]:
        ideal = ideal_binary_mask(stft.forward(s))
        return stft.inverse(ideal * stft.forward(x), x.shape[-1]), ideal

    return in_chunks(of_chunk, sources, mixture, item_bytes=_bytes(sources, stft))


def snr(wanted: Tensor, heard: Tensor) -> Tensor:
    return decibels(energy(wanted), energy(heard - wanted))


def mask_errors(ideal: Tensor, mask: Tensor, mixture: Tensor, stft: Stft) -> tuple[Tensor, ...]:
    """The energies of e1, which only the ideal mask lets through, and e2, which only ``mask`` does."""

    def of_chunk(ideal: Tensor, mask: Tensor, x: Tensor) -> tuple[Tensor, ...]:
        X = stft.forward(x)
        return tuple(energy(stft.inverse(only * X, x.shape[-1])) for only in (ideal > mask, mask > ideal))

    return in_chunks(of_chunk, ideal, mask, mixture, item_bytes=_bytes(mixture, stft))


def _bytes(signals: Tensor, stft: Stft) -> int:
    return 16 * signals.shape[1] * stft.units(signals.shape[-1])
