"""Signals that are the same sound at different times: finding the delay, and taking it out."""

from functools import partial

import torch
from torch import Tensor

from gpusep.dsp.elementwise import nonzero
from gpusep.dsp.fft import fast_length, irfft_

LONGEST_DELAY_SECONDS = 1
RELATED = 0.2  # of an estimate's energy, explained by one reference
IN_STEP = 0.5  # explained by them all at a delay of 0, so that no other can be much better
WORTH_SAYING = 10 ** (0.5 / 10)  # in SI-SDR
CLEAR_PEAK = 10  # standard deviations of a correlation
REMAINDER_SECONDS, REMAINDER_SHARE = 0.26, 0.15  # 4096 samples at 16 kHz


def is_remainder(length: int, other: int, sample_rate: int, may_be_late: bool = False) -> bool:
    """Whether two lengths differ by no more than an STFT or a codec would leave, or a delay add."""
    if may_be_late and other > length:
        return other - length <= (LONGEST_DELAY_SECONDS + REMAINDER_SECONDS) * sample_rate
    return abs(length - other) <= min(REMAINDER_SECONDS * sample_rate, REMAINDER_SHARE * max(length, other))


def explained_shares(reference: Tensor, estimate: Tensor, norms: Tensor | None = None) -> Tensor:
    """The share ``(batch, source, output)`` of each estimate's energy that a scaled reference explains."""
    norms = _norms(reference, estimate) if norms is None else norms
    return (reference @ estimate.to(reference).mT / norms).square()


def find_delays(reference: Tensor, estimate: Tensor, sample_rate: int) -> Tensor:
    """How many samples late each estimate is, against whichever reference it is most like.

    Args:
        reference: ``(batch, source, sample)``.
        estimate: ``(batch, output, sample)``.

    Returns:
        ``(batch, output)``: negative if early, and 0 unless a shift would clearly raise its SI-SDR.
    """
    explained = partial(explained_shares, norms=_norms(reference, estimate))
    at_zero = explained(reference, estimate)
    late = explained(reference[..., :-1], estimate[..., 1:])
    early = explained(reference[..., 1:], estimate[..., :-1])
    as_it_is = at_zero.amax(1)
    is_doubtful = (at_zero.sum(1) < IN_STEP) | (as_it_is < torch.maximum(late, early).amax(1))

    delays, reach = torch.zeros_like(as_it_is, dtype=torch.long), _reach(reference, sample_rate)
    for item in is_doubtful.any(-1).nonzero()[:, 0].tolist():
        S, Y = (
            _spectrum(signal[item] / nonzero(_norm(signal[item])), reach) for signal in (reference, estimate)
        )
        best, lag = torch.stack([_near_zero(S.conj() * one, reach).square().amax(0) for one in Y]).max(-1)
        is_better = _odds(best) > WORTH_SAYING * _odds(as_it_is[item])
        delays[item] = (lag - reach) * (is_better & (best > RELATED))
    return delays


def describe_delays(delays: list[int], are_removed: bool, remedy: str, what: str = "estimate") -> str:
    found = sorted(delay for delay in delays if delay)
    ends = (
        f"{abs(k)} sample{'s' * (abs(k) > 1)} {'late' if k > 0 else 'early'}" for k in (found[0], found[-1])
    )
    so = (
        "the delay was removed" if are_removed else f"such a delay spoils the scores, and {remedy} removes it"
    )
    return f"{len(found)} of {len(delays)} {what}(s) are {' to '.join(dict.fromkeys(ends))}: {so}"


def advanced(signal: Tensor, delays: Tensor) -> Tensor:
    """``signal`` ``(..., sample)`` without its ``delays`` ``(...)``. Zeros fill the gap."""
    at = torch.arange(signal.shape[-1], device=signal.device) + delays[..., None]
    inside = at.clamp(0, signal.shape[-1] - 1)
    return signal.gather(-1, inside) * (at == inside)


def common_span(delays: Tensor, length: int) -> Tensor:
    """The samples ``(batch, 1, sample)`` that every estimate has once it is advanced."""
    at = torch.arange(length, device=delays.device) + delays[..., None]
    return ((at >= 0) & (at < length)).all(1, keepdim=True)


def hear_one_sound(channels: Tensor, sample_rate: int) -> bool:
    """Whether each of ``(channel, sample)`` has a clear GCC-PHAT peak with the first."""
    reach = _reach(channels, sample_rate)
    taper = torch.hann_window(channels.shape[-1], device=channels.device)  # all files begin and end at once
    X = _spectrum((channels - channels.mean(-1, keepdim=True)) * taper, reach)
    correlation = _near_zero((X[:1].conj() * X[1:]).sgn(), reach)
    return bool((correlation.abs().amax(-1) > CLEAR_PEAK * correlation.std(-1)).all())


def _reach(signal: Tensor, sample_rate: int) -> int:
    return max(1, min(LONGEST_DELAY_SECONDS * sample_rate, signal.shape[-1] // 2))


def _spectrum(signal: Tensor, reach: int) -> Tensor:
    return torch.fft.rfft(signal, fast_length(signal.shape[-1] + reach + 1))


def _near_zero(cross_spectrum: Tensor, reach: int) -> Tensor:
    """The correlation at lags from -reach to reach."""
    correlation = irfft_(cross_spectrum)
    return torch.cat([correlation[..., -reach:], correlation[..., : reach + 1]], -1)


def _norms(reference: Tensor, estimate: Tensor) -> Tensor:
    return nonzero(_norm(reference) * _norm(estimate).mT)


def _norm(signal: Tensor) -> Tensor:
    return torch.linalg.vector_norm(signal, dim=-1, keepdim=True)


def _odds(share: Tensor) -> Tensor:
    return share / (1 - share).clamp_min(1e-5)
