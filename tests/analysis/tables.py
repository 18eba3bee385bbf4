"""Simulated result tables."""

from itertools import product

import numpy as np
import pandas as pd

from gpusep.metrics.declaration import Measure
from gpusep.store.columns import Roles

HOSTILE = "=1+1 <img src=x onerror=alert(1)> $\\frac{ & 50%_#"


def simulated(mixtures, effect=0.0, talkers=12, layouts=10, spread=(1.0, 0.5), trials=1, seed=0):
    """Two methods, with talkers and layouts that favour one or the other. Each trial is a metric."""
    random = np.random.default_rng(seed)
    who = random.random((mixtures, talkers)).argsort()[:, :2].ravel()
    mixture = np.repeat(np.arange(mixtures), 2)
    rows = {
        "mixture": mixture,
        "source": np.tile([0, 1], mixtures),
        "talker": who,
        "layout": mixture % layouts,
    }
    base = 3 * random.normal(size=(mixtures, trials))[mixture]
    favour = spread[0] * random.normal(size=(talkers, trials))[who]
    favour += spread[1] * random.normal(size=(layouts, trials))[rows["layout"]]
    names = ["sdr", *(f"trial{k}" for k in range(1, trials))]
    return pd.concat(
        [
            pd.DataFrame(scores + random.normal(size=base.shape), columns=names).assign(
                cell=method, method=method, **rows
            )
            for method, scores in (("a", base), ("b", base + favour + effect))
        ],
        ignore_index=True,
    )


UNITS = {"sdr": "dB", "loss": "%", "plain": "", "pel": "%"}
DIRECTIONS = {"sdr": True, "loss": False, "plain": None, "pel": False}


def random_study(seed):
    """A ragged study, with failures, ties, swept options, stages, and scores of each direction."""
    random = np.random.default_rng(seed)

    def one_of(*choices):
        return choices[random.integers(len(choices))]

    most, talkers, layouts = one_of(1, 2, 5, 12, 30, 30), one_of(2, 4, 12, 40), one_of(1, 2, 5, 30)
    methods = random.permutation(["alpha", "beta", "twin", "staged", "oracle_x"])[: random.integers(1, 5)]
    rt60s, noises = one_of([0.1], [0.1, 0.3], [0.1, 0.2, 0.3, 0.4, 0.5]), one_of([None], [None], [None, -20])
    who = random.random((most, talkers)).argsort()[:, :2]
    shared, angles = random.normal(8, 3, (most, 2)), random.uniform(0, 180, most)
    parts = []
    for method in methods:
        settings = one_of([{}], [{}], [{"iterations": n} for n in (1, 5, 20)], [{}, {"beamformer": "mvdr"}])
        failing, skill = one_of(0, 0, 0, 0.3, 1), random.normal(0, one_of(0.2, 3))
        for number, (rt60, noise, options) in enumerate(product(rt60s, noises, settings)):
            if number and random.random() < 0.05:
                continue
            n = most if random.random() < 0.9 else random.integers(1, most + 1)
            failed = np.repeat(random.random(n) < failing, 2)
            for stage in ("mask", "smooth") if method == "staged" else ("output",):
                own = skill + random.normal(0, 0.5) + random.normal(size=2 * n)
                x = shared[:n].ravel() - 10 * rt60 + (0 if method in ("alpha", "twin") else own)
                scores = {"sdr": x, "loss": 40 - x, "plain": x / 10, "pel": x if stage == "mask" else np.nan}
                stand_ins = {"unprocessed_sdr": 0.0, "unprocessed_plain": 0.0}
                part = {
                    "cell": f"{method} {number}",
                    "mixture": np.repeat(np.arange(n), 2),
                    "source": np.tile([0, 1], n),
                    "method": method,
                    "stage": stage,
                    "final": stage != "mask",
                    "talker": who[:n].ravel(),
                    "layout": np.repeat(np.arange(n) % layouts, 2),
                    "angle_between": np.repeat(angles[:n], 2),
                    "status": np.where(failed, "failed", "ok"),
                }
                part |= {"rt60": rt60, "noise_db": noise, "iterations": None, "beamformer": None} | options
                part |= {name: np.where(failed, np.nan, values) for name, values in scores.items()}
                part |= {name: np.where(failed, value, np.nan) for name, value in stand_ins.items()}
                parts.append(pd.DataFrame(part))
    types = {"rt60": "Float64", "noise_db": "Float64", "iterations": "Int64", "beamformer": "string"}
    table = pd.concat(parts, ignore_index=True).astype(types)
    table["error"] = table["status"].map({"failed": "it raised"})
    measures = {name: Measure(name, name.upper(), UNITS[name], DIRECTIONS[name]) for name in UNITS}
    return Roles(measures, ["rt60", "noise_db"], ["iterations", "beamformer"]).attach(table)
