"""Which output is whose. Scores of pairs are ``(batch, source, output)``, and orders ``(batch, source)``."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from gpusep.dsp.alignment import explained_shares
from gpusep.dsp.assignment import best_order
from gpusep.metrics.bss_eval import CEILING_DB, TAPS, decibels
from gpusep.metrics.truth import Truth

CLEAR = 0.5  # of an output's energy, explained by its talker with no filter
Ratios = dict[str, Tensor]


def ratios_of_pairs(truth: Truth, outputs: Tensor, mics: Sequence[int], taps: int = TAPS) -> Ratios:
    each = _by_mic(lambda mic, y: torch.stack([*truth.bss(mic, taps).ratios(y).values()]), outputs, mics)
    return dict(zip(("sdr", "sir", "sar"), each, strict=True))


def order_by_sir(pairs: Ratios) -> Tensor:
    """BSS Eval's own: the largest total SIR."""
    sir = pairs["sir"].detach().nan_to_num(0)
    if sir.shape[-1] == sir.shape[-2]:
        return best_order(sir)
    # SIR is deaf to noise: by it, an output of noise with a trace of one talker would pass for that talker.
    chosen = best_order(pairs["sdr"].detach().nan_to_num(-2 * CEILING_DB)).sort(-1).values
    return chosen.gather(-1, best_order(sir.take_along_dim(chosen.unsqueeze(1), -1)))


def order_by_sir_where_in_doubt(truth: Truth, outputs: Tensor, mics: Sequence[int]) -> Tensor:
    """The same order, with BSS Eval spared where each output is plainly one talker's."""
    shares = _shares(truth, outputs, mics)
    order = best_order(shares)
    own = shares.gather(-1, order.unsqueeze(-1))
    is_clear = (own > CLEAR).all((1, 2)) & ((shares > CLEAR / 2).sum((1, 2)) == order.shape[1])
    is_clear &= outputs.shape[1] == order.shape[1]  # a filter may make a spare output the better one
    if outputs.shape[1] == 1 or is_clear.all():
        return order
    doubtful = Truth(truth.images[~is_clear], None, truth.sample_rate) if is_clear.any() else truth
    order[~is_clear] = order_by_sir(ratios_of_pairs(doubtful, outputs.detach()[~is_clear], mics))
    return order


def order_by_si_sdr(truth: Truth, outputs: Tensor, mics: Sequence[int]) -> Tensor:
    """That of permutation-invariant training: the largest total SI-SDR."""
    shares = _shares(truth, outputs, mics)
    return best_order(decibels(shares, 1 - shares))


def _shares(truth: Truth, outputs: Tensor, mics: Sequence[int]) -> Tensor:
    return _by_mic(lambda mic, y: explained_shares(truth.images[:, :, mic], y), outputs.detach(), mics)


def _by_mic(score: Callable[[int, Tensor], Tensor], outputs: Tensor, mics: Sequence[int]) -> Tensor:
    """Each output is scored at the microphone where it is heard."""
    if len(set(mics)) == 1:
        return score(mics[0], outputs)
    return torch.cat([score(mic, outputs[:, n, None]) for n, mic in enumerate(mics)], -1)
