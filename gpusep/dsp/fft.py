"""Real FFTs of a quick length, with the same result on every device."""

from typing import Literal

import torch
from torch import Tensor


def fast_length(at_least: int) -> int:
    """An even FFT length with small prime factors, at most a quarter longer."""
    unit = 2 ** max(1, at_least.bit_length() - 4)
    return next(k * unit for k in (8, 9, 10, 12, 15, 16) if k * unit >= at_least)


def irfft_(spectrum: Tensor, length: int | None = None, norm: Literal["forward"] | None = None) -> Tensor:
    """``torch.fft.irfft``, having zeroed in place the imaginary parts that no real signal has.

    A fractional delay leaves one at the Nyquist bin. A CPU ignores it, but at some lengths and batch
    sizes cuFFT spreads it over the result.
    """
    length = length or 2 * (spectrum.shape[-1] - 1)
    spectrum = spectrum.clone() if spectrum.requires_grad else spectrum  # the backward pass needs it as it is
    spectrum.imag[..., :: length if length % 2 else length // 2].zero_()
    return torch.fft.irfft(spectrum, length, norm=norm)  # noqa: TID251
