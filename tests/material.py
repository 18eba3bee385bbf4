"""Mixtures for tests and benchmarks."""

from functools import cache

import numpy as np
import torch

from gpusep.scenes.pool import Pool
from gpusep.scenes.scene import SceneInputs
from gpusep.scenes.speech import Demo, Speech


@cache
def pool(path=None, split="all"):
    return Pool(Speech(path=str(path), split=split) if path else Demo(split=split))


def mixtures(scene, count, speech=None, split="all", seed=0, early=False):
    inputs = SceneInputs(pool(speech, split), seed, "early" if early else "image", torch.device("cpu"))
    (mix,) = scene.resolve().load(inputs, range(count))
    return mix()


def agreement_db(expected, found):
    expected, found = np.asarray(expected), np.asarray(found)
    error = float(np.square(np.abs(found - expected)).sum())
    return 10 * np.log10(float(np.square(np.abs(expected)).sum()) / max(error, 1e-200))
