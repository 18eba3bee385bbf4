"""Element-wise steps that torch either lacks or does slowly on complex numbers."""

import torch
from torch import Tensor


def power(z: Tensor) -> Tensor:
    """``|z|²`` of complex values, several times faster than through ``abs``."""
    if torch.compiler.is_compiling():
        return z.real.square() + z.imag.square()
    square = torch.view_as_real(z.resolve_conj()).square()
    return square[..., 0] + square[..., 1]


def energy(signal: Tensor) -> Tensor:
    """The sum of squares over the last axis of real values, in double precision."""
    return torch.linalg.vector_norm(signal, dim=-1, dtype=torch.float64).square()


def is_silent(signal: Tensor) -> Tensor:
    """Along the last axis. ``any`` would first convert every sample."""
    return (signal.amax(-1) == 0) & (signal.amin(-1) == 0)


def relative(P: Tensor, to: Tensor | None = None) -> Tensor:
    """Powers over their own mean along the last axis, or over that of others."""
    return P / ((P if to is None else to).mean(-1, keepdim=True) + tiny(P))


def nonzero(divisor: Tensor) -> Tensor:
    """Zeros replaced by ones, so that silence divides to silence with no fixed floor."""
    return torch.where(divisor == 0, 1, divisor)


def reciprocal(z: Tensor) -> Tensor:
    """``1 / z`` of complex values, and 0 for 0."""
    conjugate = z.conj_physical()
    return conjugate * (z * conjugate).real.clamp_min(tiny(z)).reciprocal()


def tiny(like: Tensor) -> float:
    """A floor that only keeps exact zeros from being divided by."""
    return torch.finfo(like.dtype).tiny ** 0.75


def peak(waveform: Tensor, dim: int | tuple[int, ...] = -1) -> Tensor:
    """The largest magnitude along ``dim``, kept as an axis; 1 for silence."""
    return nonzero(waveform.abs().amax(dim, keepdim=True))


def phasor(angle: Tensor) -> Tensor:
    """``exp(j angle)``."""
    return torch.complex(angle.cos(), angle.sin())
