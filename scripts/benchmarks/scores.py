"""BSS Eval, STOI and WPE beside their peers."""

from functools import partial
from pathlib import Path

import fast_bss_eval
import numpy as np
import pystoi
import torch
from mir_eval.separation import bss_eval_images
from nara_wpe.wpe import wpe_v6, wpe_v8
from torch import Tensor

import gpusep
from gpusep.bss.wpe import wpe_stft
from gpusep.metrics.stoi import intelligibility
from gpusep.scenes.kinds import Room
from scripts.benchmarks import peers
from scripts.benchmarks.page import Rows
from scripts.benchmarks.separators import RATE, held_out
from scripts.benchmarks.timing import race
from scripts.benchmarks.torch_peers import fast_bss_eval_sdr

PEER_MIXTURES = 4


def scores(data: Path) -> Rows:
    for count, seconds, talkers in ((1, 1, 2), (1, 5, 2), (1, 60, 2), (32, 5, 2), (32, 5, 4), (1000, 1, 2)):
        batch = held_out(Room(sample_rate=RATE, rt60=0.2, duration=seconds, sources=talkers), count, data)
        s = batch.images[:, :, 0].contiguous()
        y = s + 0.2 * batch.images[:, :, 1].roll(1, 1)
        few = s[:PEER_MIXTURES].double(), y[:PEER_MIXTURES].double()
        jobs = {
            "BSS Eval": (
                partial(_ours, "sdr", s, y),
                [partial(form, *few) for form in (fast_bss_eval_sdr, _bss_each, _bss_numpy)],
            ),
            "STOI": (partial(intelligibility, s, y, RATE, False), [partial(_pystoi, *few, False)]),
        }
        if (count, seconds, talkers) in ((1, 1, 2), (32, 5, 2)):
            jobs["ESTOI"] = partial(intelligibility, s, y, RATE, True), [partial(_pystoi, *few, True)]
            jobs["SI-SDR"] = partial(_ours, "si_sdr", s, y), [partial(fast_bss_eval.si_sdr, *few)]
            jobs["ISR"] = partial(_ours, "isr", s, y), [partial(_isr, *few)]
        if count * seconds <= 160 and talkers == 2:
            x = batch.mixture[:8]
            ours = partial(gpusep.separate, x, RATE, "unprocessed", 1, wpe=True)
            jobs["WPE"] = ours, [partial(_nara, form, x[:2]) for form in (wpe_v6, wpe_v8)]
        for job, (ours, forms) in jobs.items():
            (own, found), *others = race(ours, *forms, turns=2)
            theirs, expected = min(others, key=lambda other: other[0])
            ms, peer_ms = 1000 * own / len(found), 1000 * theirs / len(expected)
            difference = float(np.abs(found[: len(expected)].numpy() - np.asarray(expected)).max())
            yield {
                "job": job,
                "mixtures": len(found),
                "s": seconds,
                "talkers": talkers,
                "ms": ms,
                "peer's ms": peer_ms,
                "times faster": peer_ms / ms,
                "largest difference": f"{difference:.0e}",
            }


def _ours(metric: str, s: Tensor, y: Tensor) -> Tensor:
    return gpusep.score(s, y, RATE, metric)[metric]


def _isr(s: Tensor, y: Tensor) -> list[np.ndarray]:
    """Of one mixture, which is slow enough."""
    return [bss_eval_images(s[0].numpy(), y[0].numpy(), compute_permutation=False)[1]]


def _bss_each(s: Tensor, y: Tensor) -> Tensor:
    return torch.stack(list(map(fast_bss_eval_sdr, s, y)))


def _bss_numpy(s: Tensor, y: Tensor) -> list[np.ndarray]:
    return list(map(fast_bss_eval_sdr, s.numpy(), y.numpy()))


def _pystoi(s: Tensor, y: Tensor, extended: bool) -> list[list[float]]:
    return [
        [pystoi.stoi(a, b, RATE, extended) for a, b in zip(*pair, strict=True)]
        for pair in zip(s.numpy(), y.numpy(), strict=True)
    ]


def _nara(form, mixtures: Tensor) -> np.ndarray:
    def core(X: np.ndarray, iterations: int) -> np.ndarray:
        return form(np.ascontiguousarray(X.swapaxes(0, 1)), 10, 3, iterations).swapaxes(0, 1)[:1]

    return peers.in_numpy(core)(mixtures.double(), wpe_stft(RATE).nfft, 3).numpy()  # as ours is
