"""Mixtures for tests and benchmarks."""

from functools import cache

import numpy as np
import torch

from gpusep.scenes.scene import SceneInputs
from gpusep.scenes.speech.corpora import Demo, Speech
from gpusep.scenes.speech.pool import Pool


@cache
def pool(path=None, split="all", excerpts="fill"):
    options = {"split": split, "excerpts": excerpts}
    return Pool(Speech(path=str(path), **options) if path else Demo(**options))


def inputs(speech=None, split="all", seed=0, reference="image", excerpts="fill"):
    return SceneInputs(pool(speech, split, excerpts), seed, reference, torch.device("cpu"))


def mixtures(scene, count, *source, **settings):
    (mix,) = scene.resolve().load(inputs(*source, **settings), range(count))
    return mix()


def sample(scene, number=0, **settings):
    return scene.resolve().sample(inputs(**settings), number)


def responses(scene, number=0):
    """Of a simulated room, ``(source, mic, tap)``."""
    space, layout = scene.resolve().space, sample(scene, number).layout
    return space.simulated([layout], scene.recording.sample_rate, torch.device("cpu")).responses[0].numpy()


def agreement_db(expected, found):
    expected, found = np.asarray(expected), np.asarray(found)
    error = float(np.square(np.abs(found - expected)).sum())
    return 10 * np.log10(float(np.square(np.abs(expected)).sum()) / max(error, 1e-200))
