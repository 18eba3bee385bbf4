"""The host's share of a sweep: loading, PESQ and writing. Beside a GPU, it runs meanwhile."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch

from gpusep.runtime.threads import OUR_THREADS

BUSY_DEVICES = ("cpu",)  # which leave no core idle for the host


class BackgroundWorker:
    """Does one job at a time, in order, so that memory stays flat."""

    def __init__(self, device: torch.device) -> None:
        self.thread = None if device.type in BUSY_DEVICES else ThreadPoolExecutor(1, OUR_THREADS)
        self.job: Future[Any] | None = None

    def do(self, work: Callable[[], object]) -> None:
        self.wait()
        if self.thread:
            self.job = self.thread.submit(work)
        else:
            work()

    def ahead[T](self, loads: Iterable[Callable[[], T]]) -> Iterator[T]:
        """Each result, while the next is being made."""
        previous = None
        for load in loads:
            current = self.thread.submit(load).result if self.thread else load
            if previous:
                yield previous()
            previous = current
        if previous:
            yield previous()

    def wait(self) -> None:
        job, self.job = self.job, None
        if job:
            job.result()

    def close(self) -> None:
        if self.thread:
            self.thread.shutdown()
        self.wait()
