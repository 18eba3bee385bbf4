"""Keeping the allocator quick, and measuring how much it hands out."""

import ctypes
import platform
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

MEGABYTE = 2**20
SLACK_MEGABYTES = 96


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@cache
def keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, and faulting them in again triples an FFT."""
    if libc := _glibc():
        trim_threshold, mmap_threshold = -1, -3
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
