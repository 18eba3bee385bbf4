"""Separators beside their peers, with the SDR of both."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.stats import ttest_rel
from torch import Tensor

import gpusep
from gpusep.bss.delays import estimate_delays
from gpusep.scenes.kinds import Anechoic, Measured, Room
from gpusep.scenes.scene import Batch, Scene
from scripts.benchmarks import peers
from scripts.benchmarks.page import Rows
from scripts.benchmarks.timing import compiling, race
from scripts.studies.arrays import ROOMS
from tests.material import mixtures
from tests.oracles import multistage as numpy_version

RATE = 16_000
MIXTURES_OF_A_SET = 12
FAMILIES = {"auxiva": peers.AUXIVA, "ilrma": peers.ILRMA, "fastmnmf": peers.FASTMNMF, "cacgmm": peers.CACG}


def held_out(scene: Scene, count: int, data: Path) -> Batch:
    return mixtures(scene, count, data / "speech", split="test", seed=7)


def sdr(batch: Batch, estimate: Tensor) -> float:
    return float(gpusep.score(batch.images[: len(estimate), :, 0], estimate, RATE)["sdr"].mean())


def versus(
    batch: Batch, ours: Callable[[], Tensor], rivals: dict[str, Callable[[], Tensor]], compiled: bool = False
) -> dict[str, object]:
    """Against the fastest rival's time, and the best rival's SDR on the mixtures that it was given."""
    forms = [compiling("never", ours), *[compiling("always", ours)] * compiled]
    forms[-1]()  # compiling is not timed here, but in the whole studies
    raced = race(*forms, *rivals.values())
    others = {
        name: run for name, run in zip(rivals, raced[len(forms) :], strict=True) if run[1].isfinite().all()
    }
    times = {name: 1000 * seconds / len(z) for name, (seconds, z) in others.items()}
    fastest, shared = min(times, key=times.__getitem__), max(len(z) for _, z in others.values())
    row: dict[str, object] = {"fastest peer": fastest, "its ms": times[fastest]}
    for suffix, (seconds, y) in zip(("", ", compiled"), raced[: len(forms)], strict=False):
        ms = 1000 * seconds / len(y)
        row |= {
            f"ms{suffix}": ms,
            f"times faster{suffix}": times[fastest] / ms,
            f"SDR{suffix}": sdr(batch, y[:shared]),
        }
    return row | {"peers' SDR": max(sdr(batch, z) for _, z in others.values() if len(z) == shared)}


def baselines(data: Path) -> Rows:
    jobs = [(method, talkers) for talkers in (2, 4) for method in FAMILIES] + [("auxiva", 6), ("ilrma", 6)]
    for method, talkers in jobs:
        room = Room(sample_rate=RATE, rt60=0.2, sources=talkers, spacing=0.08, layouts=8)
        count = 32 if talkers == 2 and method in ("auxiva", "ilrma") else 8
        scored = count if method in ("auxiva", "ilrma") else 2  # the others' peers take seconds each
        figures = _beside_peers(method, held_out(room, count, data), scored, count, compiled=True)
        yield {"method": method, "talkers": talkers, "mixtures": count, **figures}


def sizes(data: Path) -> Rows:
    jobs = [("auxiva", 2, batch, seconds) for batch in (1, 1000) for seconds in (1, 5)]
    jobs += [("auxiva", 2, 1, 60), ("auxiva", 4, 1, 1), ("auxiva", 4, 1, 5), ("ilrma", 2, 1, 60)]
    jobs += [(method, 2, 1, 1) for method in ("ilrma", "fastmnmf", "cacgmm")]
    for method, talkers, size, seconds in jobs:
        scored = max(1, 8 // seconds) if size == 1 else 8
        room = Room(sample_rate=RATE, rt60=0.2, sources=talkers, duration=seconds)
        figures = _beside_peers(method, held_out(room, max(size, scored), data), scored, size)
        yield {"method": method, "talkers": talkers, "batch": size, "s": seconds, **figures}


def _beside_peers(
    method: str, batch: Batch, scored: int, size: int, compiled: bool = False
) -> dict[str, object]:
    """The counterpart separates ``scored`` mixtures; the other peers are there for their speed alone."""
    family = FAMILIES[method]
    counterpart = next(name for name in family if name != "torchiva")
    rivals = peers.entrants(family, batch.mixture[: min(scored, 2)], 2048, 30)
    rivals[f"{counterpart}, double"] = partial(family[counterpart], batch.mixture[:scored].double(), 2048, 30)

    def ours() -> Tensor:
        first, *rest = (gpusep.separate(x, RATE, method, iterations=30) for x in batch.mixture.split(size))
        return torch.cat([first, *rest]) if rest else first

    return versus(batch, ours, rivals, compiled)


def ebs(data: Path) -> Rows:
    for talkers in (2, 3, 4):
        batch = held_out(Anechoic(sources=talkers), 16, data)
        separate = partial(gpusep.separate, batch.mixture, RATE, spacing=0.02)
        ours = {"fdica, 100 iterations": partial(separate, "fdica", iterations=100, step=0.1)}
        ours |= {method: partial(separate, method) for method in ("fdica", "vica", "ebs")}
        peer = partial(peers.ssspy_fdica, batch.mixture[:4].double(), 512, 100)  # NaN in single
        timed = dict(zip(["ssspy, 100 iterations", *ours], race(peer, *ours.values(), turns=2), strict=True))
        ms = {name: 1000 * seconds / len(y) for name, (seconds, y) in timed.items()}
        for name, (_, y) in timed.items():
            yield {
                "talkers": talkers,
                "method": name,
                "ms": ms[name],
                "times faster than ssspy": ms["ssspy, 100 iterations"] / ms[name],
                "than our fdica": ms["fdica"] / ms[name],
                "SDR": sdr(batch, y[:4]),
            }


def multistage(data: Path) -> Rows:
    def in_numpy(x: Tensor) -> Tensor:
        delays = estimate_delays(x, 10_000, 2).double().numpy()
        x, level = x.numpy(), x.abs().amax((1, 2)).numpy()
        return torch.tensor(
            np.array(
                [
                    a * numpy_version.multistage(one / a, d)[-1]
                    for one, a, d in zip(x, level, delays, strict=True)
                ]
            )
        )

    for count in (1, 32):
        batch = held_out(Room(), count, data)
        ours = partial(gpusep.separate, batch.mixture, 10_000, "multistage")
        yield {"mixtures": count, **versus(batch, ours, {"NumPy": partial(in_numpy, batch.mixture[:3])})}


def auto(data: Path) -> Rows:
    """Nothing is timed, so the peers have double precision."""
    common = {"sample_rate": RATE, "duration": 8}
    sets: dict[str, Scene] = {"Surrey B": Measured(path=data / "rooms/surrey_b", **common)}
    for rt60, spacing, talkers in ROOMS:
        room = Room(
            rt60=rt60, spacing=spacing, sources=talkers, size=(6.5, 4.5, 2.8), layouts="each", **common
        )
        sets[f"RT {rt60 * 1000:.0f} ms, {spacing * 100:.0f} cm, {talkers} talkers"] = room
    families = {"AuxIVA": peers.AUXIVA, "ILRMA": peers.ILRMA, "FastMNMF2": peers.FASTMNMF}
    for name, scene in sets.items():
        batch = held_out(scene, MIXTURES_OF_A_SET, data)

        def each(y: Tensor, batch: Batch = batch) -> np.ndarray:
            """A mixture that a peer fails on scores as unprocessed."""
            y = torch.where(y.isfinite().all(-1, keepdim=True), y, batch.mixture[:, :1])
            return gpusep.score(batch.images[:, :, 0], y, RATE)["sdr"].mean(1).numpy()

        ours, theirs = each(gpusep.separate(batch.mixture, RATE)), {}
        for method, family in families.items():
            runs = (each(family["pyroomacoustics"](batch.mixture.double(), n, 50)) for n in (2048, 4096))
            theirs[method] = max(runs, key=np.mean)
        best = max(theirs.values(), key=np.mean)
        low, high = ttest_rel(ours, best).confidence_interval()
        means = {method: scores.mean() for method, scores in {"auto": ours, **theirs}.items()}
        yield {"set": name, **means, "lead": (ours - best).mean(), "95% interval": f"{low:.1f} to {high:.1f}"}
