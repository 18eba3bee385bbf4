"""``gpusep separate`` and ``gpusep score`` beside the scripts that one would write in their place."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import gpusep
from gpusep.io import audio
from gpusep.scenes.kinds import Room
from scripts.benchmarks.page import Rows
from scripts.benchmarks.separators import RATE, held_out
from scripts.benchmarks.timing import race

SEPARATE = """
import sys, pyroomacoustics as pra, soundfile
from scipy.signal import istft, stft
for name in sys.argv[1:]:
    x, rate = soundfile.read(name, dtype="float32")
    frames = dict(nperseg=2048, noverlap=1536)
    Y = pra.bss.auxiva(stft(x.T, **frames)[2].T.copy(), n_iter=30)
    for k, y in enumerate(istft(Y.T, **frames)[1], 1):
        soundfile.write(f"peer/{name[:-4]}_{k}.wav", y[: len(x)], rate, "FLOAT")
"""
SCORE = """
import sys, mir_eval, soundfile
print(mir_eval.separation.bss_eval_sources(*(soundfile.read(name)[0].T for name in sys.argv[1:]))[0].mean())
"""


def commands(data: Path) -> Rows:
    for count, seconds in ((1, 5), (1, 60), (32, 5)):
        batch = held_out(Room(sample_rate=RATE, rt60=0.2, duration=seconds), count, data)
        s, names = batch.images[:, :, 0].numpy(), [f"{k}.wav" for k in range(count)]
        with TemporaryDirectory() as scratch:
            folder = Path(scratch)
            (folder / "peer").mkdir()
            for name, x in zip(names, batch.mixture.numpy(), strict=True):
                audio.write(folder / name, x, RATE)
            line = [
                "separate",
                *names,
                "--method",
                "auxiva",
                "--sources",
                "2",
                "--out",
                "ours",
                "--overwrite",
            ]
            (ours, _), (theirs, _) = _race(folder, line, [SEPARATE, *names])
            y, z = (_outputs(folder / side, count) for side in ("ours", "peer"))
            sdr = [gpusep.score(s, outputs, RATE)["sdr"].mean() for outputs in (y, z)]
            yield _row("separate", count, seconds, ours, theirs, *sdr)
            if count == 1:
                audio.write(folder / "s.wav", s[0], RATE)
                audio.write(folder / "y.wav", y[0], RATE)
                line = ["score", "--reference", "s.wav", "--estimate", "y.wav", "--metrics", "sdr", "--csv"]
                (ours, table), (theirs, mean) = _race(folder, line, [SCORE, "s.wav", "y.wav"])
                found = np.mean([float(row.rpartition(",")[2]) for row in table.splitlines()[1:]])
                yield _row("score", count, seconds, ours, theirs, found, float(mean))


def _race(folder: Path, line: list[str], script: list[str]) -> list[tuple[float, str]]:
    run = partial(subprocess.check_output, cwd=folder, text=True)
    python = [sys.executable, "-W", "ignore"]
    return race(partial(run, [*python, "-m", "gpusep", *line]), partial(run, [*python, "-c", *script]))


def _outputs(folder: Path, count: int) -> np.ndarray:
    return np.array([[audio.read(folder / f"{k}_{n}.wav")[0][0] for n in (1, 2)] for k in range(count)])


def _row(name: str, files: int, seconds: int, ours: float, theirs: float, *sdr: float) -> dict[str, object]:
    return {
        "command": name,
        "files": files,
        "s of audio": seconds,
        "s": ours,
        "the script's s": theirs,
        "times faster": theirs / ours,
        "SDR": sdr[0],
        "the script's SDR": sdr[1],
    }
