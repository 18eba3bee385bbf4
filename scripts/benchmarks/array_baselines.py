"""The array baselines beside their peers, with the same frames, iterations and source models."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from scipy.stats import ttest_1samp

import gpusep
from gpusep.scenes.kinds import SmsWsj
from scripts.benchmarks import peers
from scripts.benchmarks.page import Rows
from scripts.benchmarks.separators import RATE, held_out, versus
from scripts.benchmarks.timing import race
from tests.material import mixtures

NFFT, ITERATIONS = 2048, 30
# The method, its options, its peers, and how many mixtures the slowest of those can afford.
JOBS = [
    ("auxiva", {"update": "iss"}, peers.STEERED_AUXIVA, 16),
    ("overiva", {"update": "iss"}, peers.OVERIVA, 4),
    ("ilrma_t", {"update": "iss"}, peers.ILRMA_T, 2),
    ("fastmnmf", {}, peers.ARRAY_FASTMNMF, 2),
    ("ar_fastmnmf", {}, peers.AR_FASTMNMF, 2),
    ("ar_fastmnmf", {}, peers.PUBLISHED_AR_FASTMNMF, 1),
    ("online_auxiva", {"iterations": 2}, peers.ONLINE_AUXIVA, 16),
]


def array_baselines(data: Path) -> Rows:
    """Two talkers for 5 s. The methods that dereverberate are scored against the early part of the room."""
    for method, options, family, count in JOBS:
        settings = {"iterations": ITERATIONS} | options
        reference = "early" if method in ("ilrma_t", "ar_fastmnmf") else "image"
        for mics in (2,) if method == "auxiva" else (3, 6):
            scene = SmsWsj(sample_rate=RATE, mics=mics, duration=5)
            batch = mixtures(scene, count, data / "speech", split="test", seed=7, reference=reference)
            ours = partial(gpusep.separate, batch.mixture, RATE, method, 2, nfft=NFFT, **settings)
            rivals = {
                name: partial(peer, batch.mixture, NFFT, settings["iterations"])
                for name, peer in family.items()
            }
            figures = versus(replace(batch, images=batch.references), ours, rivals)
            yield {
                "method": method,
                "update": options.get("update", "ip"),
                "microphones": mics,
                "mixtures": count,
                **figures,
            }


def on_six_microphones(data: Path) -> Rows:
    """SMS-WSJ's recipe, cut to 4 s for the peers' sake, with every method at its defaults."""
    scene = SmsWsj(duration=4)
    batch, rate = held_out(scene, 100, data), scene.recording.sample_rate
    pyroomacoustics, ssspy = peers.ARRAY_FASTMNMF["pyroomacoustics"], peers.ARRAY_CACG["ssspy"]
    rivals = {
        "pyroomacoustics' FastMNMF2": (
            partial(pyroomacoustics, batch.mixture, 1024, 50),
            ("auto", "fastmnmf"),
        ),
        "ssspy's cACGMM": (partial(ssspy, batch.mixture, 1024, 30), ("cacgmm",)),
    }
    for name, (peer, methods) in rivals.items():
        runs = [peer, *(partial(gpusep.separate, batch.mixture, rate, method, 2) for method in methods)]
        times, outputs = zip(*race(*runs, turns=0), strict=True)
        theirs, *ours = (gpusep.score(batch.images[:, :, 0], y, rate)["sdr"].mean(1) for y in outputs)
        for method, seconds, sdr in zip(methods, times[1:], ours, strict=True):
            low, high = ttest_1samp(sdr - theirs, 0).confidence_interval()
            yield {
                "method": method,
                "peer": name,
                "ms": 1000 * seconds / len(sdr),
                "times faster": times[0] / seconds,
                "SDR": float(sdr.mean()),
                "peer's SDR": float(theirs.mean()),
                "95% interval of the lead": f"{low:.1f} to {high:.1f}",
            }
