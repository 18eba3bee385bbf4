"""The simulator, and a study with a new room for every mixture."""

import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyroomacoustics as pra
import torch
import torchrir.config
import torchrir.sim
from mir_eval.separation import bss_eval_sources
from scipy.signal import butter, fftconvolve, sosfilt

import gpusep
from gpusep.scenes.geometry.placement import Placed
from gpusep.scenes.kinds import Room, SmsWsj
from scripts.benchmarks import peers
from scripts.benchmarks.page import Rows
from scripts.benchmarks.timing import command, race
from tests.material import agreement_db, inputs

STUDY, LOOPED, LAYOUTS = 1332, 40, 8
# Size, RT60, microphones and sample rate.
ROOMS = (
    ((8, 6, 3), 0.5, 6, 16_000),
    ((4, 4, 2.5), 0.1, 2, 16_000),
    ((5, 5, 3), 0.15, 2, 16_000),
    ((7, 5, 2.7), 0.3, 4, 48_000),
    ((15, 10, 5), 1.2, 8, 16_000),
)


def in_pyroomacoustics(
    size: np.ndarray, talkers: np.ndarray, mics: np.ndarray, rate: int, rt60: float
) -> np.ndarray:
    """At the absorption and order that it recommends, with our high-pass, which is quicker than its own."""
    pra.constants.set("rir_hpf_enable", False)
    absorption, order = pra.inverse_sabine(rt60, size)
    room = pra.ShoeBox(size, fs=rate, materials=pra.Material(absorption), max_order=order)
    room.add_microphone_array(mics.T)
    for talker in talkers:
        room.add_source(talker)
    room.compute_rir()
    h = np.zeros(
        (len(talkers), len(mics), max(len(path) for paths in room.rir for path in paths)), np.float32
    )
    for n, m in np.ndindex(h.shape[:2]):
        h[n, m, : len(room.rir[m][n])] = room.rir[m][n]
    return sosfilt(_high_pass(rate), h)


def in_torchrir(
    size: np.ndarray, talkers: np.ndarray, mics: np.ndarray, rate: int, rt60: float
) -> torch.Tensor:
    absorption, order = pra.inverse_sabine(rt60, size)
    scene = torchrir.StaticScene(
        room=torchrir.Room.shoebox(size.tolist(), fs=rate, beta=[(1 - absorption) ** 0.5] * 6),
        sources=torchrir.Source.from_positions(talkers.tolist()),
        mics=torchrir.MicrophoneArray.from_positions(mics.tolist()),
    )
    config = torchrir.config.SimulationConfig(
        max_order=order, tmax=rt60, device="cpu", image_chunk_size=2**14
    )
    return torchrir.sim.simulate(scene, config).rirs


def rooms(data: Path) -> Rows:
    for size, rt60, mics, rate in ROOMS:
        scene = Room(size=size, mics=mics, array="circle", distance=[0.8, 1.5], duration=0.1).resolve()
        placed = [scene.sample(inputs(), k).layout.placed for k in range(LAYOUTS)]
        layouts = [(one.size, one.talkers_at(one.angles), one.mics, rate) for one in placed]
        together = *(np.array(some) for some in list(zip(*layouts, strict=True))[:3]), rate
        (ours, h), (batched, _), (fitted, _), (theirs, expected), (torchrirs, _) = race(
            lambda: [gpusep.room_responses(*one, rt60=rt60, absorption="sabine") for one in layouts],  # noqa: B023
            lambda: gpusep.room_responses(*together, rt60=rt60, absorption="sabine"),  # noqa: B023
            lambda: [gpusep.room_responses(*one, rt60=rt60) for one in layouts],  # noqa: B023
            lambda: [in_pyroomacoustics(*one, rt60) for one in layouts],  # noqa: B023
            lambda: in_torchrir(*layouts[0], rt60),  # noqa: B023
        )
        yield {
            "room, m": " × ".join(map(str, size)),
            "RT60": rt60,
            "mics": mics,
            "kHz": rate // 1000,
            "ms": 1000 * ours / LAYOUTS,
            "in a batch": 1000 * batched / LAYOUTS,
            "fitted": 1000 * fitted / LAYOUTS,
            "pyroomacoustics": 1000 * theirs / LAYOUTS,
            "torchrir": 1000 * torchrirs,
            "times faster": min(theirs, torchrirs * LAYOUTS) / ours,
            "agreement, dB": agreement_db(*(_in_band(x[0], rate, rt60) for x in (expected, h))),
        }


def as_usual(placed: Placed, s: np.ndarray, rate: int, rt60: float) -> np.ndarray:
    """The images, as pyroomacoustics' own examples make them."""
    pra.constants.set("rir_hpf_enable", True)
    absorption, order = pra.inverse_sabine(rt60, placed.size)
    room = pra.ShoeBox(placed.size, fs=rate, materials=pra.Material(absorption), max_order=order)
    room.add_microphone_array(placed.mics.T)
    for talker, signal in zip(placed.talkers_at(placed.angles), s, strict=True):
        room.add_source(talker, signal=signal)
    return room.simulate(return_premix=True)


def tuned(placed: Placed, s: np.ndarray, rate: int, rt60: float) -> np.ndarray:
    h = in_pyroomacoustics(placed.size, placed.talkers_at(placed.angles), placed.mics, rate, rt60)
    return fftconvolve(s[:, None], h, axes=-1)


def array_study(data: Path) -> Rows:
    """A loop is linear in the mixtures, so it is timed on the first few, before our run and after it."""
    scene, source = SmsWsj().resolve(), inputs(data / "speech")
    samples, rate = [scene.sample(source, k) for k in range(LOOPED)], scene.recording.sample_rate
    loops = {
        "the usual loop": (as_usual, peers.of_pyroomacoustics(partial(pra.bss.auxiva, n_src=2))),
        "that loop, tuned": (tuned, peers.pca_auxiva),
    }

    def one(k: int, simulate: Callable[..., np.ndarray], separate: peers.Peer) -> tuple[float, float]:
        start, turns, layout = time.perf_counter(), samples[k].turns, samples[k].layout
        turns.write_into(s := np.empty((2, turns.length), np.float32))
        images = simulate(layout.placed, s, rate, layout.rt60)[..., : turns.length].astype(np.float32)
        spoken = np.array([len(excerpt.signal) for excerpt in turns.excerpts], np.float32)
        images *= (10 ** (turns.levels / 20) / np.sqrt(np.square(images).sum((1, 2)) / spoken))[:, None, None]
        x = images.sum(0)
        x += (
            np.random.default_rng(k).standard_normal(x.shape, np.float32)
            * x.std()
            * 10 ** (samples[k].noise.level_db / 20)
        )
        (y,) = separate(torch.from_numpy(x)[None], 1024, 30)
        sdr = bss_eval_sources(images[:, 0].astype(float), y.numpy().astype(float))[0].mean()
        return time.perf_counter() - start, sdr

    for loop in loops.values():
        one(0, *loop)
    before = {name: [one(k, *loop) for k in range(0, LOOPED, 2)] for name, loop in loops.items()}
    with TemporaryDirectory() as out:
        line = f"run scene=sms_wsj method=auxiva metrics=[sdr] mixtures={STUDY}"
        seconds, _ = command(*line.split(), f"speech.path={data / 'speech'}", f"out={out}")
        table = gpusep.load_results(out)
    for name, loop in loops.items():
        each, sdr = np.mean(before[name] + [one(k, *loop) for k in range(1, LOOPED, 2)], 0)
        yield {"run": name, "s": each * STUDY, "times ours": each * STUDY / seconds, "SDR": sdr}
    peaks = table.groupby(table["mixture"] * 4 // STUDY)["peak_memory_mb"].max()
    yield {
        "run": "gpusep run",
        "s": seconds,
        "SDR": table.query(f"mixture < {LOOPED}")["sdr"].mean(),
        "peak MB, by quarter": ", ".join(f"{peak:.0f}" for peak in peaks),
    }


def training_sets(data: Path) -> Rows:
    """In one process, with no workers."""
    for more in (
        {"scene": "sms_wsj"},
        {"scene": "sms_wsj", "scene.noise": "diffuse"},
        {"scene": "sms_wsj", "speech.excerpts": "utterances"},
        {"scene": "spatial_wsj"},
        {"scene": "whamr"},
        {"scene": "whamr", "scene.noise": data / "noise"},
        {"scene": "whamr", "scene.speed": 0.5, "batch_size": 1},
    ):
        settings = {"speech.path": data / "speech", "batch_size": 8} | more
        batches = iter(gpusep.mixtures(settings))
        ((seconds, _),) = race(lambda: [next(batches) for _ in range(4)], turns=2)  # noqa: B023
        named = (
            f"{key}={getattr(value, 'name', value)}" for key, value in more.items() if key != "batch_size"
        )
        yield {"gpusep.mixtures": f"`{' '.join(named)}`", "ms": 1000 * seconds / 4 / settings["batch_size"]}


@cache
def _high_pass(rate: int) -> np.ndarray:
    return butter(1, 50, "highpass", fs=rate, output="sos").astype(np.float32)


def _in_band(h: np.ndarray, rate: int, rt60: float) -> np.ndarray:
    f = np.fft.rfftfreq(length := round(2 * rt60 * rate), 1 / rate)
    return np.fft.rfft(h, length)[..., (f >= 100) & (f <= 0.375 * rate)]
