"""Keeping the allocator quick, and measuring how much it hands out."""

import ctypes
import platform
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

MEGABYTE = 2**20
SLACK_MEGABYTES = 96
_owns_process = False


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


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
