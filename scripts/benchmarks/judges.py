"""WER and DNSMOS beside plain scripts of the same models."""

from functools import partial
from pathlib import Path

import numpy as np
from speechmos import dnsmos

import gpusep
from gpusep.io import audio
from gpusep.metrics.wer import Recognition
from gpusep.scenes.speech.transcripts import transcript_near
from scripts.benchmarks.page import Rows
from scripts.benchmarks.timing import race
from tests.oracles.judges import plain_recogniser, plain_wer

RATE = 16_000


def judges(data: Path) -> Rows:
    files = sorted(audio.find(data / "transcribed"), key=lambda file: audio.inspect(file).length)
    for some in (files[10:11], files[40:52]):
        clips, texts = (
            [audio.read(file)[0][0] for file in some],
            [transcript_near(file).text for file in some],
        )
        s = np.stack([audio.fitted(clip, len(clips[-1])) for clip in clips])[:, None]
        y = (s + 0.2 * s.std() * np.random.default_rng(0).standard_normal(s.shape)).astype(np.float32)
        jobs = {
            f"wer, {name}": (
                partial(_wer, name, s, y, texts),
                partial(_script, plain_recogniser(name), y, texts),
            )
            for name in (Recognition().recogniser, "facebook/wav2vec2-base-960h")
        }
        jobs["dnsmos"] = partial(_dnsmos, y), partial(_package, y)
        for job, runners in jobs.items():
            for run in runners:  # loading the model, and compiling the package's features
                run()
            (own, found), (theirs, expected) = race(*runners, turns=2)
            yield {
                "job": job,
                "clips": len(s),
                "s of audio": s.shape[-1] / RATE,
                "s": own,
                "the script's s": theirs,
                "times faster": theirs / own,
                "score": f"{found:.3f}",
                "the script's": f"{expected:.3f}",
            }


def _wer(name: str, s: np.ndarray, y: np.ndarray, texts: list[str]) -> float:
    scores = gpusep.score(s, y, RATE, "wer", transcripts=texts, recogniser=name, details=True)
    return np.average(scores["wer"], weights=scores["wer_words"])


def _script(hear, y: np.ndarray, texts: list[str]) -> float:
    return plain_wer(texts, list(map(hear, y[:, 0])))


def _dnsmos(y: np.ndarray) -> float:
    return gpusep.score(None, y, RATE, "dnsmos")["dnsmos"].mean()


def _package(y: np.ndarray) -> float:
    """A list is its fastest form: it takes several clips at once."""
    return np.mean([one["ovrl_mos"] for one in dnsmos.run(list(y[:, 0]), RATE, return_df=False)])
