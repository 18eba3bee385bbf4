"""Stored rows of a user's code hold for as long as all that it reaches is the same, and no longer."""

import sys
import threading
import time
from dataclasses import dataclass
from functools import partial, singledispatch, update_wrapper
from pathlib import Path
from textwrap import dedent

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch

import gpusep
from gpusep.store.columns import Roles

MINE = """
import numpy as np

LEAK = 0.5

def cancel(x, leak):
    return x - leak * x[::-1]

def separate(mixture):
    other = cancel(mixture, LEAK)
    return other

def mse(reference, estimate):
    return np.mean((reference - estimate) ** 2)
"""
SMALL = {"scene": "anechoic", "scene.duration": 0.3, "mixtures": 2, "metrics": ["sdr"], "examples": 0}


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(dedent(text))


def results(folder="out"):
    return gpusep.load_results(folder)


def assert_as_fresh(sweep, line):
    sweep(f"{line} out=fresh").ok()
    np.testing.assert_allclose(results()["sdr"], results("fresh")["sdr"], atol=1e-3)


@pytest.mark.parametrize(
    "edited",
    [
        "# a comment\n" + MINE.replace("    return other", "\n    return (other)  # another"),
        '"""A docstring."""' + MINE.replace("(mixture):", '(mixture):\n    """And another."""'),
        MINE + "\nimport scipy\nWINDOW = np.hanning(8)\ndef other(x):\n    return scipy.fft(WINDOW * x)",
        MINE + "\nif __name__ == '__main__':\n    print(separate(np.eye(2)))",
        "import gpusep" + MINE.replace("def mse", "@gpusep.metric(higher_is_better=False)\ndef mse"),
    ],
    ids=["comments", "docstrings", "a second function", "a main block", "a declaration"],
)
def test_an_edit_that_changes_no_number_computes_nothing(sweep, edited):
    line = "method=my.py:separate,auxiva metrics=[sdr,my.py:mse]"
    write({"my.py": MINE})
    sweep(line).ok()
    before = results()
    write({"my.py": edited})
    assert "0 computed" in sweep(line).ok()
    pd.testing.assert_frame_equal(results(), before)


def test_editing_a_metric_leaves_the_methods_and_other_scores(sweep):
    line = "method=my.py:separate,auxiva metrics=[sdr,my.py:mse]"
    write({"my.py": MINE})
    sweep(line).ok()
    before = results()
    write({"my.py": MINE.replace("np.mean(", "2 * np.mean(")})
    sweep(line).ok()
    pd.testing.assert_frame_equal(results().drop(columns="mse"), before.drop(columns="mse"))
    np.testing.assert_allclose(results()["mse"], 2 * before["mse"], rtol=1e-4)


USE = "def separate(x):\n    return x - {} * x[::-1]\n"
REACHED = {
    "a constant": {"m.py": "LEAK = 0.1\n" + USE.format("LEAK")},
    "a module": {"m.py": "import core\n" + USE.format("core.leak()"), "core.py": "def leak(): return 0.1"},
    "an alias": {"m.py": "from core import A as B\n" + USE.format("B"), "core.py": "A = 0.1"},
    "a star": {"m.py": "from core import *\n" + USE.format("A"), "core.py": "A = 0.1"},
    "a package": {
        "m.py": "from kit.outer import A\n" + USE.format("A"),
        "kit/__init__.py": "",
        "kit/outer.py": "from .deep.inner import A",
        "kit/deep/inner.py": "from .. import far\nA = far.A",
        "kit/far.py": "A = 0.1",
    },
    "an import in the function": {
        "m.py": USE.format("A").replace("    return", "    from core import A\n    return"),
        "core.py": "A = 0.1",
    },
    "another folder": {
        "m.py": "import sys\nsys.path.insert(0, 'lib')\nimport core\n" + USE.format("core.A"),
        "lib/core.py": "A = 0.1",
    },
    "import_module": {
        "m.py": "import importlib\n" + USE.format("importlib.import_module('co' + 're').A"),
        "core.py": "A = 0.1",
    },
    "getattr": {"m.py": "import core\n" + USE.format("getattr(core, 'a'.upper())"), "core.py": "A = 0.1"},
    "a registry": {
        "m.py": "import plugin\nfrom table import TABLE\n" + USE.format("TABLE[0]()"),
        "table.py": "TABLE = []\ndef register(f): TABLE.append(f)",
        "plugin.py": "from table import register\n@register\ndef unnamed(): return 0.1",
    },
    "a later statement": {"m.py": "A = {}\n" + USE.format("A['k']") + "A['k'] = 0.1"},
    "a file read on import": {
        "m.py": "A = float(open('a' + '.txt').read())\n" + USE.format("A"),
        "a.txt": "0.1",
    },
    "a file read in the call": {
        "m.py": "import numpy\n" + USE.format("numpy.loadtxt(f'{1}.txt')"),
        "1.txt": "0.1",
    },
    "a file read once": {
        "m.py": "import functools, pathlib\n@functools.cache\n"
        "def leak(): return float(pathlib.Path(__file__).with_suffix('.txt').read_text())\n"
        + USE.format("leak()"),
        "m.txt": "0.1",
    },
}


@pytest.mark.parametrize("how", REACHED)
def test_an_edit_to_anything_that_is_reached_renews_the_rows_and_undoing_it_brings_them_back(sweep, how):
    files, line = REACHED[how], "method=m.py:separate mixtures=4 shard_size=1"
    write(files)
    sweep(f"{line} mixtures=2").ok()
    first = results()
    write({name: text.replace("0.1", "0.9") for name, text in files.items()})
    assert "4 computed" in sweep(line).ok()
    assert_as_fresh(sweep, line)
    assert not np.allclose(results()["sdr"][:4], first["sdr"], atol=0.1)
    write(files)
    assert "0 computed" in sweep(f"{line} mixtures=2").ok()
    np.testing.assert_array_equal(results().query("method == 'separate'")["sdr"], first["sdr"])


def test_a_file_that_a_c_library_reads_is_watched(sweep):
    head = "import pathlib, soundfile\nHERE = pathlib.Path(__file__).parent\n"
    write({"m.py": head + USE.format("soundfile.read(HERE / 'data' / 'a.wav')[0][0]"), "data/a.wav": ""})
    for leak in (0.1, 0.9):
        soundfile.write("data/a.wav", [leak], 8000)
        assert "3 computed" in sweep("method=m.py:separate").ok()
    assert_as_fresh(sweep, "method=m.py:separate")


def test_a_file_that_was_looked_for_in_vain_is_watched(sweep):
    leak = "def leak():\n    try: return float(open('a.txt').read())\n    except OSError: return 0\n"
    write({"m.py": leak + USE.format("leak()")})
    sweep("method=m.py:separate").ok()
    write({"a.txt": "0.9"})
    assert "3 computed" in sweep("method=m.py:separate").ok()


def test_what_a_method_writes_itself_is_no_input(sweep):
    outside = """
        import io, soundfile
        def separate(x, log="calls.txt"):
            print(file=open(log, "a"))
            soundfile.write("scratch.wav", x.T, 8000, "FLOAT")
            return soundfile.read(io.BytesIO(open("scratch.wav", "rb").read()))[0].T
    """
    write({"m.py": outside})
    assert "3 computed" in sweep("method=m.py:separate batch_size=1").ok()
    assert "0 computed" in sweep("method=m.py:separate").ok()
    assert results()["cell"].nunique() == 1


@pytest.mark.filterwarnings("ignore:.*unfinished")
def test_an_input_that_changes_during_the_run_is_not_mixed_in(sweep, monkeypatch):
    from gpusep.experiment.shard_writer import ShardWriter

    write({"m.py": USE.format("float(open('a.txt').read())"), "a.txt": "0.1"})
    end_span = ShardWriter.end_span
    monkeypatch.setattr(ShardWriter, "end_span", lambda *given: (end_span(*given), write({"a.txt": "0.9"})))
    sweep("method=m.py:separate batch_size=1").failed("a.txt changed while it was in use")
    assert results()["mixture"].unique() == [0]


@pytest.mark.parametrize("files", [("v1.py", "v2.py"), ("v1/m.py", "v2/m.py")])
@pytest.mark.parametrize("together", [False, True])
def test_functions_of_one_name_in_two_files_are_two_methods(sweep, files, together):
    write({file: USE.format(leak) for file, leak in zip(files, (0.1, 0.9), strict=True)})
    names = [f"{file}:separate" for file in files]
    for methods in [",".join(names)] if together else names:
        sweep(f"method={methods}").ok()
    assert gpusep.compare(results(), "sdr")[["a", "b"]].to_numpy().tolist() == [names]


def test_two_folders_each_get_their_own_core(sweep, monkeypatch):
    for folder, leak in (("a", 0.1), ("b", 0.9)):
        write({f"{folder}/m.py": "import core\n" + USE.format("core.A"), f"{folder}/core.py": f"A = {leak}"})
    path = list(sys.path)
    for folder in "ab":
        monkeypatch.chdir(folder)
        sweep("method=m.py:separate out=../out").ok()
        monkeypatch.chdir("..")
    assert results().groupby("method")["sdr"].mean().nunique() == 2
    assert sys.path == path and "core" not in sys.modules


def test_moved_code_and_checkpoints_are_the_same_cell(sweep):
    write({"a/m.py": USE.format("float(open(w).read())").replace("(x)", "(x, w)"), "a/w.txt": "0.3"})
    sweep("method=a/m.py:separate method.w=a/w.txt").ok()
    Path("a").rename("b")
    assert "0 computed" in sweep("method=b/m.py:separate method.w=b/w.txt").ok()
    assert results()["cell"].nunique() == 1


def test_one_checkpoint_of_a_sweep_is_renewed_alone(sweep):
    write({"m.py": USE.format("float(open(w).read())").replace("(x)", "(x, w)"), "a": "0.3", "b": "0.6"})
    line = "method=m.py:separate method.w=a,b"
    sweep(line).ok()
    write({"a": "0.1"})
    assert "3 computed" in sweep(line).ok() and set(results()["method"]) == {"separate"}


def test_a_live_function_is_judged_by_what_is_loaded_and_not_by_its_file(cli, monkeypatch):
    write({"live_m.py": "import live_core\n" + USE.format("live_core.A"), "live_core.py": "A = 0.1"})
    monkeypatch.syspath_prepend(".")
    import live_core
    from live_m import separate

    def sdr(**more):
        return gpusep.study(None, SMALL | more, method=separate)["sdr"]

    first = sdr(out="out")
    live_core.A = 0.9
    np.testing.assert_array_equal(sdr(out="out"), sdr())
    assert not np.allclose(sdr(out="out"), first)


def test_a_live_function_that_fills_a_cache_stays_one_version(cli):
    write({"a.txt": "0.1"})
    time.sleep(0.03)
    cache = {}

    def mine(x):
        cache["calls"] = cache.get("calls", 0) + 1
        return x - float(Path("a").with_suffix(".txt").read_text()) * x[::-1]

    def run(noise):
        return gpusep.study({"scene.noise_db": noise}, SMALL, method=mine, out="out")

    run([-20])
    first, calls = run([-30]), cache["calls"]
    assert set(first["method"]) == {"mine"} and run([-20, -30]).equals(first) and cache["calls"] == calls
    write({"a.txt": "0.9"})
    assert (run([-20, -30])["sdr"] != first["sdr"]).all()


def test_live_modules_dataclasses_and_partials_are_told_by_their_values(tmp_path):
    @dataclass
    class Blend:
        leak: float

        def __call__(self, x):
            return x - self.leak * x[::-1]

    def blend(x, leak=0.5):
        return x - leak * x[::-1]

    def seconds(method):
        table = gpusep.study(None, SMALL, method=method, out=tmp_path / type(method).__name__)
        return tuple(table["seconds"])

    net = torch.nn.Conv1d(2, 2, 1)
    first = seconds(net), seconds(Blend(0.1))
    assert (seconds(net.eval()), seconds(Blend(0.1))) == first
    net.weight.data += 1
    assert seconds(net) != first[0] and seconds(Blend(0.2)) != first[1]
    table = gpusep.study({"method": [partial(blend, leak=0.1), partial(blend, leak=0.2)]}, SMALL)
    assert table.groupby(["method", "leak"]).size().to_dict() == {("blend", 0.1): 4, ("blend", 0.2): 4}


def test_a_metrics_bound_keywords_are_part_of_it(tmp_path):
    @gpusep.metric(higher_is_better=False)
    def power(reference, estimate, p):
        return np.mean(np.abs(reference - estimate) ** p)

    def scores(p, **more):
        return gpusep.study(None, SMALL | more, method="unprocessed", metrics=[partial(power, p=p)])

    scores(1, out=tmp_path)
    table = scores(2, out=tmp_path, mixtures=3)
    np.testing.assert_allclose(table["power"], scores(2, mixtures=3)["power"])
    assert Roles.of(table).scores["power"].higher_is_better is False


def test_a_class_is_refused_as_a_metric_before_anything_is_separated():
    with pytest.raises(ValueError, match="MSELoss is a class"):
        gpusep.study(None, SMALL, metrics=[torch.nn.MSELoss])


def test_recurrent_layers_locks_and_streams_do_not_make_code_look_new(tmp_path):
    lstm, lock, log = torch.nn.LSTM(2, 2), threading.Lock(), sys.__stderr__

    def mine(x):
        with lock:
            log.flush()
            return lstm(torch.tensor(x.T).float())[0].T

    def seconds():
        return tuple(gpusep.study(None, SMALL, method=mine, out=tmp_path)["seconds"])

    first = seconds()
    assert seconds() == first
    lstm.bias_hh_l0.data += 1
    assert seconds() != first


def with_attribute(leak):
    def mine(x):
        return x - mine.leak * x[::-1]

    mine.leak = leak
    return mine


def with_dispatch(leak):
    cancel = singledispatch(lambda x: x)
    cancel.register(np.ndarray, lambda x: x - leak * x[::-1])
    return lambda x: cancel(x)


def with_decorator(leak):
    class Leaking:
        def __init__(self, function):
            update_wrapper(self, function).leak = leak

        def __get__(self, instance, owner):
            return self

        def __call__(self, x):
            return self.__wrapped__(x) - self.leak * x[::-1]

    return Leaking(lambda x: x)


@pytest.mark.parametrize("made", [with_attribute, with_dispatch, with_decorator])
def test_a_value_is_watched_wherever_live_code_keeps_it(made, tmp_path):
    def sdr(leak, **more):
        return gpusep.study(None, SMALL | more, method=made(leak))["sdr"]

    assert not np.allclose(sdr(0.1, out=tmp_path), sdr(0.9))
    np.testing.assert_allclose(sdr(0.9, out=tmp_path), sdr(0.9))


def test_a_log_that_is_opened_on_import_is_no_input(sweep):
    log = "with open('mine.log', 'a') as log:\n    log.write('loaded')\n"
    write({"m.py": log + USE.format("0.5 + 0 * len('mine.log')")})
    sweep("method=m.py:separate").ok()
    time.sleep(0.03)
    write({"mine.log": "more"})
    time.sleep(0.03)
    assert "0 computed" in sweep("method=m.py:separate").ok()
