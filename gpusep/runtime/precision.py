"""The torch settings that gpusep computes under. The caller's own come back afterwards."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self

import torch

BACKENDS: tuple[Any, ...] = (torch.backends.cuda, torch.backends.mkldnn)


@dataclass
class _Settings:
    precisions: list[str]  # of matrix products, for each backend
    dtype: torch.dtype  # and device: those of a tensor that is made with none
    device: torch.device

    @classmethod
    def current(cls) -> Self:
        precisions = [backend.matmul.fp32_precision for backend in BACKENDS]
        return cls(precisions, torch.get_default_dtype(), torch.get_default_device())

    @contextmanager
    def in_force(self) -> Iterator["_Settings"]:
        """Yields those that it replaces. It keeps what is changed meanwhile."""
        others = self.current()
        self._set()
        try:
            # A default device slows every call, so none is set where none is needed.
            with self.device if self.device != others.device else nullcontext():
                yield others
        finally:
            changed = self.current()
            self.precisions, self.dtype = changed.precisions, changed.dtype
            others._set()

    def _set(self) -> None:
        torch.set_default_dtype(self.dtype)
        for backend, precision in zip(BACKENDS, self.precisions, strict=True):
            backend.matmul.fp32_precision = precision


_callers: ContextVar[_Settings | None] = ContextVar("the caller's settings", default=None)


@contextmanager
def computing(with_gradients: bool = False) -> Iterator[None]:
    """Full-precision matrix products and torch's own defaults, whatever the caller has chosen."""
    with (
        _Settings(["ieee"] * len(BACKENDS), torch.float32, torch.device("cpu")).in_force() as callers,
        torch.set_grad_enabled(with_gradients),
        torch.autocast("cuda", enabled=False),
        torch.autocast("cpu", enabled=False),
    ):
        token = _callers.set(callers)
        try:
            yield
        finally:
            _callers.reset(token)


def callers_settings() -> AbstractContextManager[object]:
    """For a user's own code inside ``computing``: torch refuses to read a mix of its flags and ours."""
    callers = _callers.get()
    return callers.in_force() if callers else nullcontext()
