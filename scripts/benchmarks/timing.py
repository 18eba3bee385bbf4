import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch

TURN_SECONDS, ENOUGH_SECONDS = 0.15, 3
SETTLE_SECONDS = 0.15  # for the last runner's threads to stop spinning


def race(*runners: Callable[[], Any], turns: int = 3) -> list[tuple[float, Any]]:
    """Each runner's best seconds and its result, taking turns.

    The first turn is the warm-up, unless it takes so long that warming up cannot matter.
    """
    best: list[tuple[float, Any]] = [(0.0, None)] * len(runners)
    for turn in range(turns + 1):
        for number, run in enumerate(runners):
            if best[number][0] < ENOUGH_SECONDS:
                seconds, result = _turn(run)
                best[number] = seconds if turn < 2 else min(seconds, best[number][0]), result
    return best


def compiling[T](choice: str, run: Callable[[], T]) -> Callable[[], T]:
    """``run``, whatever this process has compiled before."""
    return patch.dict(os.environ, GPUSEP_COMPILE=choice)(lambda: run())


def _turn(run: Callable[[], Any]) -> tuple[float, Any]:
    """A short job is repeated, so that waking its threads is not what is timed; the median counts."""
    time.sleep(SETTLE_SECONDS)
    times: list[float] = []
    while sum(times) < TURN_SECONDS:
        start = time.perf_counter()
        result = run()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return median(times), result


def command(*words: object, checkout: Path | None = None) -> tuple[float, float]:
    """The seconds and peak megabytes of one gpusep process, start-up included.

    It compiles what it needs anew, with an empty cache.
    """
    # A child's peak starts from its parent's size, so a small launcher stands between us.
    launcher = (
        "import resource, subprocess, sys, time; start = time.perf_counter(); "
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )
    line = [sys.executable, "-c", launcher, sys.executable, "-m", "gpusep", *map(str, words)]
    with TemporaryDirectory() as cache:
        anew = os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache, "TMPDIR": cache}
        ended = subprocess.run(line, check=True, stdout=subprocess.PIPE, cwd=checkout, env=anew)
    seconds, megabytes = ended.stdout.split()
    return float(seconds), float(megabytes)
