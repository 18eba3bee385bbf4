"""Whole sweeps from the command line."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from mir_eval.separation import bss_eval_sources
from scipy.signal import fftconvolve

import gpusep
from gpusep.scenes.kinds import Room
from scripts.benchmarks import peers
from scripts.benchmarks.page import Rows
from scripts.benchmarks.separators import RATE
from scripts.benchmarks.timing import command, race
from tests.material import responses, sample

STUDY, LOOPED = 2000, 60


def whole_study(data: Path) -> Rows:
    """The loop is linear in the mixtures, so it is timed on the first few, with no start-up."""
    scene = Room(rt60=0.2, sample_rate=RATE)
    h, turns = responses(scene), (sample(scene, k, speech=data / "speech").turns for k in range(LOOPED))
    dry = [np.array([excerpt.signal for excerpt in one.excerpts]) for one in turns]

    def one(s: np.ndarray) -> float:
        images = fftconvolve(s[:, None], h, axes=-1)[..., : 5 * RATE]
        (y,) = peers.AUXIVA["pyroomacoustics"](torch.from_numpy(images.sum(0))[None].float(), 2048, 30)
        return bss_eval_sources(images[:, 0].astype(float), y.numpy().astype(float))[0].mean()

    one(dry[0])
    ((seconds, theirs),) = race(lambda: np.mean(list(map(one, dry))), turns=0)
    loop = seconds * STUDY / LOOPED
    yield {"run": f"the loop, scaled from {LOOPED} mixtures", "s": loop, "times faster": 1.0, "SDR": theirs}
    line = f"run method=auxiva scene.rt60=0.2 scene.sample_rate={RATE} mixtures={STUDY} metrics=[sdr,sir,sar]"
    for name, more in (("gpusep run", []), ("with hydra/launcher=joblib", ["hydra/launcher=joblib"])):
        with TemporaryDirectory() as out:
            seconds, _ = command(*line.split(), *more, f"speech.path={data / 'speech'}", f"out={out}")
            ours = gpusep.load_results(out).query(f"mixture < {LOOPED}")["sdr"].mean()
        yield {"run": name, "s": seconds, "times faster": loop / seconds, "SDR": ours}


def side_by_side(data: Path) -> Rows:
    for line in ("method=auxiva metrics=[sdr] mixtures=300", "mixtures=100"):

        def seconds(runs: int, line: str = line) -> float:
            with TemporaryDirectory() as out, ThreadPoolExecutor() as threads:
                words = ("run", *line.split(), f"speech.path={data / 'speech'}")
                return max(threads.map(lambda k: command(*words, f"out={out}/{k}")[0], range(runs)))

        alone, together = seconds(1), seconds(2)
        yield {
            "gpusep run": f"`{line}`",
            "alone, s": alone,
            "two at once, s": together,
            "ratio": together / alone,
        }


def overheads(data: Path) -> Rows:
    yield {"job": "gpusep --help", "s": command("--help")[0]}

    settings = {"speech.path": data / "speech"}
    gammas = [k / 10 for k in range(10)]
    gpusep.study(None, settings, mixtures=2)
    for name, sweeps in (
        ("a sweep of ten values of γ, 20 mixtures", [gammas]),
        ("the same as ten studies in one process", [[gamma] for gamma in gammas]),
    ):
        start = time.perf_counter()
        for values in sweeps:
            gpusep.study({"method.gamma_peak": values}, settings, mixtures=20)
        yield {"job": name, "s": time.perf_counter() - start}

    line = "run -m method=auxiva scene.duration=1 metrics=[sdr] examples=0"
    for name, more in (
        (
            "200 cells of 4 one-second mixtures",
            "mixtures=4 method.iterations=range(20,40) scene.noise_db=range(-40,-30)",
        ),
        ("one cell of 800", "mixtures=800 scene.noise_db=-35"),
    ):
        with TemporaryDirectory() as out:
            for when in ("", ", run again with nothing to compute"):
                yield {"job": name + when, "s": command(*line.split(), *more.split(), f"out={out}")[0]}
