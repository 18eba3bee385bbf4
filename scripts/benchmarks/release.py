"""Today's code beside the last release, which comes from the history and runs on today's libraries."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import gpusep
from gpusep.scenes.kinds import Room
from scripts.benchmarks.page import Rows
from scripts.benchmarks.separators import RATE, held_out
from scripts.benchmarks.sweeps import STUDY
from scripts.benchmarks.timing import command

RELEASE = "c60ea23"
ROOT = Path(__file__).parents[2]
# What turns off the steps that the release lacks.
EQUAL_SETTINGS = {
    "ilrma": {},
    "fastmnmf": {"noise_class": False, "start": "circular"},
    "cacgmm": {"noise_class": False},
}
METHODS = ["auxiva", "ilrma", "fastmnmf", "cacgmm", "auto", "multistage", "fastica", "jade", "sobi", "fdica"]
METHODS += ["vica", "ebs", "ebs_refined"]
SCORES = ["sdr", "si_sdr", "stoi", "estoi"]
TURNS = 6  # one process can run a third slower than the next
# It runs in either checkout, and prints each job's median seconds and mean score.
ONE_CLIP = """
import json, statistics, sys, time, torch, gpusep
(x, s), rate, found = torch.load(sys.argv[1]), int(sys.argv[2]), {}
for name, (method, options) in json.loads(sys.argv[3]).items():
    y, times = s + 0.2 * s.flip(0), []
    while len(times) < 5 or sum(times) < 0.3:
        start = time.perf_counter()
        result = gpusep.separate(x, rate, method, **options) if method else gpusep.score(s, y, rate, [name])
        times.append(time.perf_counter() - start)
    scores = gpusep.score(s, result, rate)["sdr"] if method else result[name]
    found[name] = statistics.median(times), scores.mean().item()
print(json.dumps(found))
"""


@contextmanager
def released() -> Iterator[Path]:
    """A checkout of it. Python finds the package of the folder that it starts in first."""
    with TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, check=True, stdout=subprocess.PIPE)
        subprocess.run(["tar", "x", "-C", folder], input=archive.stdout, check=True)
        shutil.move(Path(folder, "conf"), Path(folder, "gpusep"))  # as installing it would
        yield Path(folder)


def studies(data: Path) -> Rows:
    line = f"run scene.rt60=0.2 scene.sample_rate={RATE} mixtures={STUDY} metrics=[sdr,sir,sar]"
    with released() as release:
        for method, equal in EQUAL_SETTINGS.items():
            words, figures = [*line.split(), f"method={method}", f"speech.path={data / 'speech'}"], []
            for checkout, more in ((release, []), (ROOT, [f"method.{k}={v}" for k, v in equal.items()])):
                with TemporaryDirectory() as out:
                    seconds, _ = command(*words, *more, f"out={out}", checkout=checkout)
                    figures.append((seconds, gpusep.load_results(out)["sdr"].mean()))
            (then, its_sdr), (now, sdr) = figures
            yield {
                "method": method,
                "s": now,
                f"{RELEASE}'s s": then,
                "times faster": then / now,
                "SDR": sdr,
                f"{RELEASE}'s SDR": its_sdr,
            }


def short_clips(data: Path) -> Rows:
    batch = held_out(Room(sample_rate=RATE, rt60=0.2, spacing=0.02, duration=1), 1, data)
    jobs = {name: (name, {"spacing": 0.02} if name.startswith("ebs") else {}) for name in METHODS}
    jobs |= {"WPE": ("unprocessed", {"wpe": True})} | {name: (None, {}) for name in SCORES}
    equal = jobs | {name: (name, options) for name, options in EQUAL_SETTINGS.items()}
    with released() as release:
        torch.save((batch.mixture[0], batch.images[0, :, 0]), clip := release / "clip.pt")

        def timed(checkout: Path, jobs: dict[str, object]) -> dict[str, list[float]]:
            line = [sys.executable, "-c", ONE_CLIP, clip, str(RATE), json.dumps(jobs)]
            return json.loads(subprocess.run(line, cwd=checkout, check=True, stdout=subprocess.PIPE).stdout)

        turns = [(timed(release, jobs), timed(ROOT, equal)) for _ in range(TURNS)]
    for name in jobs:
        (then, its_score), (now, score) = (
            min(turn[name] for turn in side) for side in zip(*turns, strict=True)
        )
        yield {
            "job": name,
            "ms": 1000 * now,
            f"{RELEASE}'s ms": 1000 * then,
            "times faster": then / now,
            "score": score,
            f"{RELEASE}'s score": its_score,
        }
