"""PESQ (ITU-T P.862) through the optional ``pesq`` package.

Its C code can crash the process that calls it, so it runs in workers: wide-band from 16 kHz up,
and narrow-band below.
"""

from concurrent.futures import BrokenExecutor
from functools import partial

import numpy as np
import torch
from torch import Tensor

from gpusep.errors import require_extra
from gpusep.metrics.declaration import Metric

MAX_SECONDS = 60  # its table of 50 utterances overflows on long clips


def pesq(reference: Tensor, estimate: Tensor, sample_rate: int) -> Tensor:
    """NaN where PESQ has no answer or crashes."""
    from loky import get_reusable_executor
    from pesq import PesqError
    from pesq import pesq as p862

    from gpusep.io.audio import resample

    rate, mode = (16_000, "wb") if sample_rate >= 16_000 else (8_000, "nb")
    x, y = (s.flatten(0, -2).float().cpu().numpy() for s in (reference, estimate))
    scores = np.full(len(x), np.nan)
    usable = np.isfinite(y).all(-1) & x.any(-1) & y.any(-1) & (x.shape[-1] <= MAX_SECONDS * sample_rate)

    def fill(rows: np.ndarray) -> None:
        workers = get_reusable_executor(torch.get_num_threads())
        pairs = ([resample(s[k] / np.abs(s[k]).max(), sample_rate, rate) for s in (x, y)] for k in rows)
        try:
            jobs = [workers.submit(p862, rate, *pair, mode, PesqError.RETURN_VALUES) for pair in pairs]
            for row, job in zip(rows, jobs, strict=True):
                if job.exception() is None or isinstance(job.exception(), BrokenExecutor):
                    scores[row] = job.result() if job.result() > 0 else np.nan  # else an error code
        except BrokenExecutor:  # a crash takes its neighbours' jobs too: find whose it was
            for half in np.array_split(rows, 2) if len(rows) > 1 else []:
                fill(half)

    fill(np.flatnonzero(usable))
    return torch.from_numpy(scores).view(reference.shape[:-1]).to(reference.device)


PESQ = Metric(
    "pesq",
    "PESQ",
    higher_is_better=True,
    rank=10,
    plot_rank=2,
    compute=lambda match: pesq(match.reference, match.estimate, match.sample_rate),
    why_missing=f"PESQ found no speech or crashed, or the clip is not 0.25 to {MAX_SECONDS} s long",
    on_host=True,
    require=partial(require_extra, "pesq", "the metric pesq", "pesq", "loky"),
)
