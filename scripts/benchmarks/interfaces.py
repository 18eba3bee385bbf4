"""Each feature through Python, its own command and a sweep, on a small input and on a large one."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import gpusep
from gpusep.io import audio
from scripts.benchmarks.page import Rows
from scripts.benchmarks.timing import command, race

SIZES, SECONDS, RATE = (1, 32), 6, 8000
SCENES: list[dict[str, Any]] = [
    {"scene": "sms_wsj"},
    {"scene": "sms_wsj", "scene.noise": "babble"},
    {"scene": "whamr", "scene.speed": 0.5},
]
METHODS: list[dict[str, Any]] = [
    {"method": "auto"},
    {"method": "auto", "sources": "auto"},
    {"method": "overiva"},
    {"method": "ilrma_t"},
    {"method": "ar_fastmnmf"},
    {"method": "online_auxiva"},
    {"method": "cacgmm", "beamformer": "mvdr"},
    {"method": "auxiva", "wpe": True, "beamformer": "wpd"},
]
METRICS = [["sdr_gain", "si_sdr_gain"], ["image_sdr", "isr"], ["dnsmos"]]
Times = tuple[str, float, float | None, float | None]  # a job, and its seconds through each interface


def interfaces(data: Path) -> Rows:
    rows: dict[str, dict[str, object]] = {}
    for count in SIZES:
        settings = {"speech.path": data / "speech", "scene.duration": SECONDS}
        with TemporaryDirectory() as scratch:
            folder = Path(scratch, "set")
            command("export", *_words(SCENES[0] | settings), f"mixtures={count}", f"out={folder}")
            for job, *times in (
                *_scenes(settings, count),
                *_methods(folder),
                *_metrics(folder),
                _report(folder),
            ):
                names = (f"{interface}, {count}" for interface in ("Python", "command", "sweep"))
                rows.setdefault(job, {"job": f"`{job}`"}).update(zip(names, times, strict=True))
    yield from rows.values()


def _scenes(settings: dict[str, Any], count: int) -> Iterator[Times]:
    for scene in SCENES:
        words = [*_words(scene | settings), f"mixtures={count}"]
        batches = iter(gpusep.mixtures(scene | settings, batch_size=min(count, 8)))
        yield (
            " ".join(_words(scene)),
            _seconds(lambda: list(islice(batches, max(1, count // 8)))),  # noqa: B023
            _into_a_folder("export", *words),
            _sweep(*words, "method=unprocessed", "metrics=[si_sdr]"),
        )


def _methods(folder: Path) -> Iterator[Times]:
    files, x = audio.find(folder / "mix"), _read(folder / "mix")
    for job in METHODS:
        options = {name: value for name, value in job.items() if name not in ("method", "sources")}
        method, sources = job["method"], job.get("sources", 2)
        flags = ["--method", method, "--sources", sources, *(f"--set={word}" for word in _words(options))]
        keys = [f"method={method}", *_words(options, "method."), "metrics=[si_sdr]"]
        yield (
            " ".join(_words(job)),
            _seconds(partial(gpusep.separate, x, RATE, method, sources, **options)),
            _into_a_folder("separate", *files, *flags, option="--out"),
            None if sources == "auto" else _sweep(*_of_files(folder), *keys),
        )


def _metrics(folder: Path) -> Iterator[Times]:
    """``gpusep score`` takes one mixture. The estimates are the references, with the other talker added."""
    x, s = _read(folder / "mix")[:, 0], np.stack([_read(folder / talker)[:, 0] for talker in ("s1", "s2")], 1)
    y, first = s + 0.2 * s[:, ::-1], audio.find(folder / "mix")[0]
    with TemporaryDirectory() as scratch:
        audio.write(references := Path(scratch, "s.wav"), s[0], RATE)
        audio.write(estimates := Path(scratch, "y.wav"), y[0], RATE)
        line = ["score", "--reference", references, "--estimate", estimates, "--mixture", first, "--metrics"]
        for metrics in METRICS:
            job = f"metrics=[{','.join(metrics)}]"
            yield (
                job,
                _seconds(partial(gpusep.score, s, y, RATE, metrics, mixture=x)),
                command(*line, *metrics)[0] if len(x) == 1 else None,
                _sweep(*_of_files(folder), "method=oracle_wiener", job),
            )


def _report(folder: Path) -> Times:
    with TemporaryDirectory() as out:
        methods = "method=unprocessed,auxiva,cacgmm"
        command("run", "-m", *_of_files(folder), methods, "metrics=[sdr,si_sdr,stoi]", f"out={out}")
        in_python = _seconds(lambda: gpusep.compare(gpusep.load_results(out), "sdr"))
        return "report", in_python, command("report", out)[0], None


def _words(settings: dict[str, Any], prefix: str = "") -> list[str]:
    return [f"{prefix}{key}={value}" for key, value in settings.items()]


def _read(folder: Path) -> np.ndarray:
    return np.stack([audio.read(file)[0] for file in audio.find(folder)])


def _of_files(folder: Path) -> list[str]:
    return ["scene=files", f"scene.path={folder}", f"mixtures={len(audio.find(folder / 'mix'))}"]


def _seconds(run: Callable[[], Any]) -> float:
    return race(run, turns=1)[0][0]


def _sweep(*words: str) -> float:
    return _into_a_folder("run", *words)


def _into_a_folder(*words: object, option: str = "out") -> float:
    with TemporaryDirectory() as out:
        return command(*words, f"{option}={out}")[0]
