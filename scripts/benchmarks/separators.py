"""Separators beside their peers, with the SDR of both."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import gpusep
from gpusep.bss.delays import estimate_delays
from gpusep.scenes.kinds import Anechoic, Measured, Room
from gpusep.scenes.scene import Batch, Scene
from scripts.benchmarks import peers
from scripts.benchmarks.page import Rows
from scripts.benchmarks.timing import race
from tests.material import mixtures
from tests.oracles import multistage as numpy_version

RATE = 16_000
FAMILIES = {"auxiva": peers.AUXIVA, "ilrma": peers.ILRMA, "fastmnmf": peers.FASTMNMF, "cacgmm": peers.CACG}


def held_out(scene: Scene, count: int, data: Path) -> Batch:
    return mixtures(scene, count, data / "speech", split="test", seed=7)


def sdr(batch: Batch, estimate: Tensor) -> float:
    return float(gpusep.score(batch.images[: len(estimate), :, 0], estimate, RATE)["sdr"].mean())


def versus(
    batch: Batch, ours: Callable[[], Tensor], rivals: dict[str, Callable[[], Tensor]]
) -> dict[str, object]:
    """Against the fastest rival's time, and the best rival's SDR on the mixtures that it was given."""
    (seconds, y), *others = race(ours, *rivals.values())
    times = {name: t / len(z) for name, (t, z) in zip(rivals, others, strict=True)}
    fastest, shared = min(times, key=times.__getitem__), max(len(z) for _, z in others)
    return {
        "ms": 1000 * seconds / len(y),
        "fastest peer": fastest,
        "its ms": 1000 * times[fastest],
        "times faster": times[fastest] * len(y) / seconds,
        "SDR": sdr(batch, y[:shared]),
        "peers' SDR": max(sdr(batch, z) for _, z in others if len(z) == shared),
    }


def baselines(data: Path) -> Rows:
    for talkers in (2, 3, 4):
        room = Room(sample_rate=RATE, rt60=0.2, sources=talkers, spacing=0.08, layouts=8)
        for method in FAMILIES:
            count = 32 if method in ("auxiva", "ilrma") else 8  # the others' peers take seconds each
            figures = _beside_peers(method, held_out(room, count, data), count, count)
            yield {"method": method, "talkers": talkers, "mixtures": count, **figures}


def sizes(data: Path) -> Rows:
    jobs = [("auxiva", 2, batch, seconds) for batch in (1, 32, 1000) for seconds in (1, 5)]
    jobs += [("auxiva", 2, 1, 60), ("auxiva", 4, 1, 1), ("auxiva", 4, 1, 5), ("ilrma", 2, 1, 60)]
    jobs += [(method, 2, 1, 1) for method in ("ilrma", "fastmnmf", "cacgmm")]
    for method, talkers, size, seconds in jobs:
        scored = max(1, 16 // seconds) if size == 1 else 16
        room = Room(sample_rate=RATE, rt60=0.2, sources=talkers, duration=seconds)
        figures = _beside_peers(method, held_out(room, max(size, scored), data), scored, size)
        yield {"method": method, "talkers": talkers, "batch": size, "s": seconds, **figures}


def _beside_peers(method: str, batch: Batch, scored: int, size: int) -> dict[str, object]:
    """The counterpart separates ``scored`` mixtures; the other peers are there for their speed alone."""
    counterpart = next(name for name in FAMILIES[method] if name != "torchiva")
    rivals = {
        name: partial(core, batch.mixture[: scored if name == counterpart else 2], 2048, 30)
        for name, core in FAMILIES[method].items()
    }

    def ours() -> Tensor:
        first, *rest = (gpusep.separate(x, RATE, method, iterations=30) for x in batch.mixture.split(size))
        return torch.cat([first, *rest]) if rest else first

    return versus(batch, ours, rivals)


def ebs(data: Path) -> Rows:
    for talkers in (2, 3, 4):
        batch = held_out(Anechoic(sources=talkers), 16, data)
        separate = partial(gpusep.separate, batch.mixture, RATE, spacing=0.02)
        ours = {"fdica, 100 iterations": partial(separate, "fdica", iterations=100, step=0.1)}
        ours |= {method: partial(separate, method) for method in ("fdica", "vica", "ebs")}
        peer = partial(peers.ssspy_fdica, batch.mixture[:4], 512, 100)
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
        x, level = x.double().numpy(), x.abs().amax((1, 2)).numpy()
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
    common = {"sample_rate": RATE, "duration": 8}
    sets: dict[str, Scene] = {
        f"Surrey {x.upper()}": Measured(path=data / f"rooms/surrey_{x}", **common) for x in "ab"
    }
    for rt60, spacing, talkers in (
        (0.13, 0.04, 3),
        (0.13, 0.5, 2),
        (0.25, 0.1, 3),
        (0.3, 1, 2),
        (0.45, 0.04, 2),
        (0.6, 0.3, 2),
    ):
        room = Room(rt60=rt60, spacing=spacing, sources=talkers, size=(6.5, 4.5, 2.8), layouts=5, **common)
        sets[f"RT {rt60 * 1000:.0f} ms, {spacing * 100:.0f} cm, {talkers} talkers"] = room
    families = {"AuxIVA": peers.AUXIVA, "ILRMA": peers.ILRMA, "FastMNMF2": peers.FASTMNMF}
    for name, scene in sets.items():
        batch = held_out(scene, 5, data)
        ((seconds, y),) = race(partial(gpusep.separate, batch.mixture, RATE), turns=0)
        row, times = {"set": name, "auto": sdr(batch, y)}, []
        for method, family in families.items():
            runs = [partial(family["pyroomacoustics"], batch.mixture, nfft, 50) for nfft in (2048, 4096)]
            times, outputs = zip(*race(*runs, turns=0), strict=True)
            row[method] = max(sdr(batch, z) for z in outputs)
        lead = row["auto"] - max(row[method] for method in families)
        yield row | {"lead": lead, "times faster than FastMNMF2": min(times) / seconds}
