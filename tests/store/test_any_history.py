"""Random sequences of commands into one folder, each judged against a fresh run."""

import os
import random
import shutil

import numpy as np
import pytest

import gpusep
from gpusep.experiment import shard_writer
from gpusep.scenes.speech.corpora import Demo

METHOD = """
import numpy as np
import core

def mine(mixture):
    return core.cancel(mixture, core.LEAK + float(open("offset.txt").read()))

def gap(reference, estimate):
    return np.abs(reference - estimate).max() ** {power}
"""
CORE = "LEAK = {leak}\n\ndef cancel(x, leak):\n    return x - leak * x[::-1]\n"
CHOICES = {"leak": (0.2, 0.7), "offset": (0.0, 0.1), "power": (1, 2), "extra_talker": (False, True)}
METRICS = ("sdr", "si_sdr", "gap")
MOST = 5


class Project:
    """A user's files, which can be edited and moved."""

    def __init__(self, home):
        self.home, self.moves = home, 0
        self.state = {name: values[0] for name, values in CHOICES.items()}
        shutil.copytree(Demo().folder(), self.speech, ignore=shutil.ignore_patterns("*[3-6].ogg"))
        self.code.mkdir()
        self.edit()

    speech = property(lambda self: self.home / f"speech{self.moves}")
    code = property(lambda self: self.home / f"code{self.moves}")

    def edit(self, remark="", **changes):
        self.state |= changes
        (self.code / "m.py").write_text(METHOD.format(**self.state) + remark)
        (self.code / "core.py").write_text(CORE.format(**self.state) + remark)
        (self.home / "offset.txt").write_text(str(self.state["offset"]))
        os.utime(self.home / "offset.txt", (0, 0))
        (self.speech / "extra.ogg").unlink(missing_ok=True)
        if self.state["extra_talker"]:
            shutil.copy(Demo().folder() / "low3.ogg", self.speech / "extra.ogg")

    def move(self):
        speech, code = self.speech, self.code
        self.moves += 1
        speech.rename(self.speech)
        code.rename(self.code)

    def study(self, methods, metrics, **settings):
        return gpusep.study(
            {"method": [f"{self.code}/m.py:mine" if name == "mine" else name for name in methods]},
            {
                "scene": "anechoic",
                "scene.duration": 0.25,
                "scene.sample_rate": 8000,
                "speech.path": self.speech,
            },
            metrics=[f"{self.code}/m.py:gap" if name == "gap" else name for name in metrics],
            **{"examples": 0} | settings,
        )


def scores(table):
    """By cell and column, then by mixture and source."""
    columns = [name for name in table if name.partition("@")[0] in METRICS]
    by_cell = table.set_index(["mixture", "source"]).groupby(["cell", "method"])
    found = {(*cell, name): rows[name].dropna() for cell, rows in by_cell for name in columns}
    return {key: values for key, values in found.items() if len(values)}


def plain(key):
    """The method and the metric, without what tells their versions apart."""
    return tuple(name.partition("@")[0].rpartition(":")[2] for name in key[1:])


def holds(whole, part):
    return part.index.isin(whole.index).all() and np.allclose(whole[part.index], part, atol=1e-3)


@pytest.mark.filterwarnings("ignore:.*unfinished")
@pytest.mark.parametrize("seed", range(8))
def test_no_finished_score_is_lost_and_each_is_a_fresh_runs(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    draw, project, write = random.Random(seed), Project(tmp_path), shard_writer.write_shard
    fresh, ever_finished, shown = {}, set(), {}

    def origins(key, values):
        """The states in which a fresh run gives a whole column. There is none for a mix of two."""
        method, metric = plain(key)
        return [state for state, known in fresh.items() if holds(known[method, metric], values)]

    for _ in range(14):
        for name in draw.sample([*CHOICES, "move", "remark", *[None] * 4], 2):
            if name in CHOICES:
                project.edit(**{name: draw.choice(CHOICES[name])})
            elif name == "move":
                project.move()
                ever_finished.clear()  # a file that is both moved and edited counts as a new one
            elif name:
                project.edit(f"\ndef other():\n    return {draw.random()}")
        state = tuple(project.state.items())
        if state not in fresh:
            table = project.study(["mine", "unprocessed"], METRICS, mixtures=MOST)
            fresh[state] = {key[1:]: values for key, values in scores(table).items()}

        methods = draw.sample(["mine", "unprocessed"], draw.randint(1, 2))
        metrics, mixtures = draw.sample(METRICS, draw.randint(1, 3)), draw.randint(1, MOST)
        more = draw.choice([{}, {}, {"keep_audio": True}, {"verify": 1}, {"examples": 1}])
        left, written = draw.choice([99, 99, 99, 0, 1, 2]), []

        def write_until_interrupted(shard, left=left, written=written):
            if len(written) == left:
                raise KeyboardInterrupt
            written.append(write(shard))

        with monkeypatch.context() as patch:
            patch.setattr(shard_writer, "write_shard", write_until_interrupted)
            try:
                project.study(methods, metrics, mixtures=mixtures, shard_size=2, out="out", **more)
            except KeyboardInterrupt:
                is_finished = False
            else:
                is_finished = True
        table = gpusep.load_results("out")
        before, shown = shown, scores(table)

        assert not table.duplicated(["cell", "mixture", "source"]).any()
        assert all(origins(key, values) for key, values in shown.items())
        # A score is still there, or another version has all that its column had, on the same speech.
        for key, values in before.items():
            talkers = {dict(state)["extra_talker"] for state in origins(key, values)}
            assert any(
                plain(key) == plain(other)
                and values.index.isin(now.index).all()
                and talkers & {dict(state)["extra_talker"] for state in origins(other, now)}
                for other, now in shown.items()
            )
        if is_finished:
            asked = {(state, m, name, k) for m in methods for name in metrics for k in range(mixtures)}
            assert more or not written or not asked <= ever_finished  # nothing is computed twice
            ever_finished |= asked
            latest = scores(table[~(table["speech"] + table["method"]).str.contains("@")])
            for method, metric in {(m, name) for _, m, name, _ in asked}:
                expected = fresh[state][method, metric][: 2 * mixtures]
                assert any(
                    holds(now, expected)
                    for key, now in latest.items()
                    if (plain(key)[0], key[2]) == (method, metric)
                )
