"""Keeping the allocator quick, and measuring how much it hands out."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import torch

MEGABYTE = 2**20
SLACK_MEGABYTES = 96
BLOCK, BLOCKS = 31 * MEGABYTE, 16
LARGE_JOB = 2**19  # samples
_owns_process = False


@cache
def _glibc() -> ctypes.CDLL | None:
    if platform.libc_ver()[0] != "glibc":
        return None
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    return libc


def take_over_process() -> None:
    """For a process that is gpusep's own: the library never calls this.

    glibc hands large blocks back to the kernel, and faulting them in again triples an FFT. Each batch
    also gets a peak of memory of its own.
    """
    global _owns_process
    _owns_process = True
    if libc := _glibc():
        trim_threshold, mmap_threshold = -1, -3
        # Before 2.35, glibc refuses over 32 MB, and is then left at 128 kB.
        libc.mallopt(mmap_threshold, 32 * MEGABYTE)
        libc.mallopt(mmap_threshold, 128 * MEGABYTE)
        libc.mallopt(trim_threshold, 512 * MEGABYTE)


@contextmanager
def reusing_memory(samples: int = LARGE_JOB) -> Iterator[None]:
    """The same gain inside one call on so many samples, with no setting changed.

    glibc gives back only the top of its heap. An untouched block is held up there, and tensors come
    and go in the gap below it. A small job is better off without: it reuses what the last call left.
    """
    libc = None if _owns_process else _glibc()
    if libc:
        libc.free(libc.malloc(BLOCK))  # as after any tensor of this size, the next comes from the heap
    if not libc or samples < LARGE_JOB:
        yield
        return
    *gap, top = sorted(libc.malloc(BLOCK) or 0 for _ in range(BLOCKS))
    for block in gap:
        libc.free(block)
    try:
        yield
    finally:
        libc.free(top)


def release_freed_memory() -> None:
    if libc := _glibc():
        libc.malloc_trim(0)


class HeapWatch:
    """glibc cannot always refill the holes that aligned tensors leave, so a long run would creep up."""

    def __init__(self) -> None:
        self.settled: float | None = None

    def release_if_grown(self) -> None:
        resident = _status_megabytes("VmRSS")
        if self.settled is None:
            self.settled = resident
        elif resident > self.settled + SLACK_MEGABYTES:
            release_freed_memory()
            self.settled = None


def reset_peak(device: torch.device) -> None:
    """Unless the process, and so its counters, are a caller's."""
    if not _owns_process:
        return
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    else:
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")


def peak_megabytes(device: torch.device) -> float:
    """Since ``reset_peak``: the GPU's tensors, or the whole process on Linux; elsewhere NaN."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / MEGABYTE
    return _status_megabytes("VmHWM")


def _status_megabytes(field: str) -> float:
    with suppress(OSError, IndexError):
        return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024
    return float("nan")
