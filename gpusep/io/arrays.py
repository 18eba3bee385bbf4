"""Users' arrays as tensors that are safe to compute on, and results as the kind that they gave."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpusep.errors import InputError

Signal = Tensor | np.ndarray


def as_tensor(name: str, signal: Signal, axis: str, most: int, keeps_gradient: bool = False) -> Tensor:
    """A real tensor ``(..., axis, sample)``. Integers keep their values, less an unsigned type's offset."""
    parts: Any = signal if isinstance(signal, list | tuple) else []
    if (
        all(isinstance(p, Tensor) and p.is_floating_point() for p in parts)
        and len({p.shape for p in parts}) == 1
    ):
        signal = torch.stack(parts)
    if not isinstance(signal, Tensor):
        array = _centred(name, signal)
        kind = np.float32 if array.dtype.kind == "f" and array.itemsize <= 4 else np.float64
        signal = torch.from_numpy(np.require(array, kind, ["C", "W"]))
    elif signal.dtype != torch.bool and not signal.dtype.is_signed:
        signal = signal.float() - 2.0 ** (8 * signal.itemsize - 1)
    shape = tuple(signal.shape)
    if signal.is_complex() or signal.dtype == torch.bool:
        raise InputError(f"{name} must be real numbers, got {signal.dtype}")
    if signal.ndim < 2 or 0 in shape:
        raise InputError(f"{name} must be (..., {axis}, sample) and not empty, got {shape}")
    if shape[-2] > min(most, shape[-1]):
        hint = "is it transposed?" if shape[-2] > shape[-1] else f"the limit is {most} {axis}s"
        raise InputError(f"{name} must be (..., {axis}, sample), got {shape}: {hint}")
    signal = signal if keeps_gradient else signal.detach()
    signal = signal if signal.dtype in (torch.float32, torch.float64) else signal.float()
    if not torch.stack(signal.detach().aminmax()).isfinite().all():
        raise InputError(f"{name} holds NaN or infinite samples")
    return signal


def _centred(name: str, signal: Any) -> np.ndarray:
    if isinstance(signal, list | tuple) and signal and not np.isscalar(signal[0]):
        parts = [_centred(name, part) for part in signal]  # each may have a type of its own
        if len(shapes := {part.shape for part in parts}) > 1:
            raise InputError(f"the signals in {name} must have one shape, got {sorted(shapes)}")
        return np.stack(parts)
    array = np.asarray(signal)
    if array.dtype.kind not in "fiu":
        raise InputError(f"{name} must be real numbers, got {array.dtype}")
    return array - 2.0 ** (8 * array.itemsize - 1) if array.dtype.kind == "u" else array


def full_scale(signal: Any) -> float:
    """1, or for the integers that audio is stored in, the largest."""
    while isinstance(signal, list | tuple):
        signal = signal[0]
    kind = str(getattr(signal, "dtype", "")).removeprefix("torch.").removeprefix("u")
    return {"int8": 2.0**7, "int16": 2.0**15, "int32": 2.0**31}.get(kind, 1.0)


def like(given: Signal, result: Tensor) -> Signal:
    """The kind that was given. Only a tensor can carry gradients."""
    return result if isinstance(given, Tensor) or result.requires_grad else result.cpu().numpy()
