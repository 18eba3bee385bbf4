"""Sharing the cores with other processes.

Between two operations, torch's threads spin. That is quickest on a quiet machine, but two processes that
spin on the same cores slow each other 25 times. GNU OpenMP spins only briefly while it has more threads
than there are cores (see GOMP_SPINCOUNT in its manual), so on a crowded machine we give it idle ones. No
setting changes, and no result.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import torch

LOOK_SECONDS = 0.1
CROWDED = 0.25  # of its time, that the working thread spends waiting for a core
QUIET_LOOKS = 20  # in a row, after which the crowd has gone
ELEMENTS_FOR_A_THREAD = 2**16


@contextmanager
def sharing_cores() -> Iterator[None]:
    statistics, done = Path(f"/proc/self/task/{threading.get_native_id()}/schedstat"), threading.Event()
    if torch.get_num_threads() == 1 or not statistics.exists():
        yield
        return
    with statistics.open("rb") as file:
        watcher = threading.Thread(
            target=_watch, args=(file.fileno(), torch.get_num_threads(), done), daemon=True
        )
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()


def _watch(statistics: int, threads: int, done: threading.Event) -> None:
    def seconds_waited() -> float:
        return int(os.pread(statistics, 100, 0).split()[1]) / 1e9

    def crowding() -> Iterator[bool]:
        before = seconds_waited()
        while not done.wait(LOOK_SECONDS):
            before, waited = (now := seconds_waited()), now - before
            yield waited > CROWDED * LOOK_SECONDS

    looks = crowding()
    while any(looks):
        with _idle_teams(len(os.sched_getaffinity(0)) // (threads - 1), threads):
            while any(islice(looks, QUIET_LOOKS)):
                pass


@contextmanager
def _idle_teams(count: int, threads: int) -> Iterator[None]:
    """A thread's first parallel operation starts a team, which lasts as long as that thread."""
    dismissed = threading.Event()

    def lead() -> None:
        torch.ones(threads * ELEMENTS_FOR_A_THREAD, device="cpu")
        dismissed.wait()

    leaders = [threading.Thread(target=lead, daemon=True) for _ in range(count)]
    for leader in leaders:
        leader.start()
    try:
        yield
    finally:
        dismissed.set()
        for leader in leaders:
            leader.join()
