"""The array baselines beside their peers, with the same frames, iterations and source models."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from scipy.stats import ttest_rel

import gpusep
from gpusep.scenes.kinds import SmsWsj
from scripts.benchmarks import peers
from scripts.benchmarks.page import Rows
from scripts.benchmarks.separators import RATE, held_out, versus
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
            rivals = peers.entrants(family, batch.mixture, NFFT, settings["iterations"])
            figures = versus(replace(batch, images=batch.references), ours, rivals)
            yield {
                "method": method,
                "update": options.get("update", "ip"),
                "microphones": mics,
                "mixtures": count,
                **figures,
            }


def beside_fastmnmf2(data: Path) -> Rows:
    """``auto`` on SMS-WSJ's recipe as it stands, against 50 iterations."""
    batch = held_out(SmsWsj(), 2, data)
    rivals = peers.entrants(peers.ARRAY_FASTMNMF, batch.mixture, 1024, 50)
    yield versus(batch, partial(gpusep.separate, batch.mixture, 8000, "auto", 2), rivals)


def quality_on_six_microphones(data: Path) -> Rows:
    """SMS-WSJ's recipe, cut to 4 s for the peers' sake, with every method at its defaults."""
    batch = held_out(SmsWsj(duration=4), 100, data)
    for method, family, iterations in (
        ("fastmnmf", peers.ARRAY_FASTMNMF, 50),
        ("cacgmm", peers.ARRAY_CACG, 30),
    ):
        ((name, peer),) = family.items()
        outputs = (
            gpusep.separate(batch.mixture, 8000, method, 2),
            peer(batch.mixture.double(), 1024, iterations),
        )
        ours, theirs = (gpusep.score(batch.images[:, :, 0], y, 8000)["sdr"].mean(1).numpy() for y in outputs)
        low, high = ttest_rel(ours, theirs).confidence_interval()
        yield {
            "method": method,
            "peer": name,
            "SDR": ours.mean(),
            "peer's SDR": theirs.mean(),
            "95% interval of the lead": f"{low:.1f} to {high:.1f}",
        }
