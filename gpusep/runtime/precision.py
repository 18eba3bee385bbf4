"""The torch settings that gpusep computes under. The caller's own come back afterwards."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch

BACKENDS: tuple[Any, ...] = (torch.backends.cuda, torch.backends.mkldnn)
_callers: ContextVar[list[str] | None] = ContextVar("the caller's precision", default=None)


@contextmanager
def computing(with_gradients: bool = False) -> Iterator[None]:
    """Full-precision matrix products, whatever the caller has switched on."""
    callers = _exchange(["ieee"] * len(BACKENDS))
    token = _callers.set(callers)
    try:
        with (
            torch.set_grad_enabled(with_gradients),
            torch.autocast("cuda", enabled=False),
            torch.autocast("cpu", enabled=False),
        ):
            yield
    finally:
        _callers.reset(token)
        _exchange(callers)


@contextmanager
def callers_precision() -> Iterator[None]:
    """For a user's own code inside ``computing``: torch refuses to read a mix of its flags and ours."""
    callers = _callers.get() or []
    ours = _exchange(callers)
    try:
        yield
    finally:
        callers[:] = _exchange(ours)


def _exchange(precisions: list[str]) -> list[str]:
    before = []
    for backend, precision in zip(BACKENDS, precisions, strict=False):
        before.append(backend.matmul.fp32_precision)
        backend.matmul.fp32_precision = precision
    return before
