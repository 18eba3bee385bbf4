"""How time and memory grow."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import gpusep
from gpusep.analysis.stats.design import Design
from gpusep.io import audio
from gpusep.scenes.kinds import Room
from gpusep.store.columns import Roles
from scripts.benchmarks.page import Rows
from scripts.benchmarks.separators import held_out
from scripts.benchmarks.timing import command
from tests.analysis.tables import simulated

AUXIVA = "method=auxiva metrics=[sdr] mixtures=100"


def growth(data: Path) -> Rows:
    for overrides in (
        "mixtures=200",
        "mixtures=2000",
        f"{AUXIVA} scene.duration=6",
        f"{AUXIVA} scene.duration=60",
        f"{AUXIVA} mixtures=16 method.iterations=range(1,5)",
        f"{AUXIVA} mixtures=16 method.iterations=range(1,41)",
        f"{AUXIVA} mixtures=16 method.iterations=range(1,41) scene.noise_db=range(-40,-30)",
    ):
        with TemporaryDirectory() as out:
            seconds, megabytes = command(
                "run", "-m", *overrides.split(), f"speech.path={data / 'speech'}", f"out={out}"
            )
        yield {
            "gpusep run -m": f"`{overrides.replace('mixtures=100 mixtures', 'mixtures')}`",
            "s": seconds,
            "peak MB": round(megabytes),
        }


def report(data: Path) -> Rows:
    """On simulated tables of 10 cells and 5 metrics."""
    for rows in (10_000, 100_000, 1_000_000):
        cells = (simulated(rows // 20, trials=5, seed=k).assign(rt60=k / 10) for k in range(1, 6))
        table = pd.concat(cells).drop(columns="cell").assign(seconds=0.01)
        Roles.of(Design(table).table).attach(table)  # as a run does
        with TemporaryDirectory() as out:
            table.to_parquet(Path(out, "results.parquet"))
            seconds, megabytes = command("report", out)
            size = Path(out, "report.html").stat().st_size / 1e6
        yield {"rows": f"{len(table):,}", "s": seconds, "peak MB": round(megabytes), "page MB": size}


def recording(data: Path) -> Rows:
    """Ten minutes of 48 kHz stereo, scored minute by minute."""
    images = (
        held_out(Room(sample_rate=48_000, rt60=0.25, spacing=0.2, duration=600), 1, data).images[0].numpy()
    )
    with TemporaryDirectory() as out:
        audio.write(Path(out, "long.wav"), images.sum(0) / np.abs(images).max() / 2, 48_000)
        seconds, megabytes = command("separate", Path(out, "long.wav"), "--sources", 2, "--out", out)
        y = np.vstack([audio.read(Path(out, f"long_{k}.wav"))[0] for k in (1, 2)])
    minutes = gpusep.score(
        *(s.reshape(2, 10, -1).swapaxes(0, 1) for s in (images[:, 0], y)), 48_000, order=True
    )
    yield {
        "s": seconds,
        "peak MB": round(megabytes),
        "mean SDR": minutes["sdr"].mean(),
        "worst minute's": minutes["sdr"].mean(-1).min(),
        "minutes in swapped order": int((minutes["order"] != minutes["order"][0]).any(-1).sum()),
    }
