"""Users' own methods, metrics, data sets and outside systems."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import gpusep
from gpusep.io import audio

OWN = """
import os
import numpy as np
import torch
import gpusep

def blend(mixture, sample_rate, leak=0.5):
    assert isinstance(mixture, np.ndarray) and sample_rate == 10_000
    return mixture - leak * mixture[::-1]

@gpusep.batched
def blend_all(mixture, leak=0.5):
    return mixture - leak * mixture.flip(1)

class Net(torch.nn.Module):
    def __init__(self, checkpoint, sources):
        super().__init__()
        self.layer = torch.nn.Conv1d(2, sources, 1, bias=False)
        self.load_state_dict(torch.load(checkpoint))

    def forward(self, mixture):
        return self.layer(mixture)

def fussy(mixture, how="raise"):
    if abs(mixture[0, 5000] - float(os.environ["BAD"])) > 1e-6:
        return mixture
    if how == "raise":
        raise RuntimeError("not\\nthis one")
    if how == "exit":
        raise SystemExit(3)
    return mixture * np.nan if how == "void" else mixture[:1]

def peak_error(reference, estimate):
    return np.abs(reference - estimate).max()
"""


@pytest.fixture
def own(sweep):
    Path("my work (1).py").write_text(OWN)
    return lambda name: f"my work (1).py:{name}"


def test_functions_join_a_sweep_with_their_arguments_as_columns(sweep, own):
    methods, metrics = (
        f"method={own('blend')},{own('blend_all')},auxiva",
        f"metrics=[sdr,{own('peak_error')}]",
    )
    sweep("method.leak=0,0.9", methods, metrics).ok()
    table = gpusep.load_results("out")
    means = table.groupby(["method", "leak"])["sdr"].mean()
    np.testing.assert_allclose(means["blend"], means["blend_all"], atol=1e-3)
    assert means["blend"].nunique() == 2 and table["cell"].nunique() == 5
    assert "peak_error" in set(gpusep.compare(table)["metric"])


def test_editing_the_file_or_the_checkpoint_invalidates_results(sweep, own):
    def run():
        return sweep("method.checkpoint=net.pt", f"method={own('Net')}").ok()

    sweep("", f"method={own('Net')}").refused("method.checkpoint")
    for weight in (torch.eye(2), torch.tensor([[1, -0.9], [-0.9, 1]])):
        torch.save({"layer.weight": weight[..., None]}, "net.pt")
        assert "3 computed" in run() and "0 computed" in run()
    sweep("method.leak=0.9 out=same", f"method={own('blend')}").ok()
    np.testing.assert_allclose(
        gpusep.load_results("out")["sdr"], gpusep.load_results("same")["sdr"], atol=1e-3
    )
    Path("my work (1).py").write_text(OWN.replace("self.layer(mixture)", "2 * self.layer(mixture)"))
    assert "3 computed" in run()


@pytest.mark.parametrize(
    ("how", "why"),
    [
        ("raise", "RuntimeError: not this one"),
        ("void", "NaN"),
        ("exit", "SystemExit"),
        ("shape", "must return"),
    ],
)
def test_a_mixture_that_fails_keeps_its_rows_and_disturbs_nothing(cli, sweep, own, how, why, monkeypatch):
    cli("export mixtures=3 scene.duration=1 out=set").ok()
    monkeypatch.setenv("BAD", str(audio.read(Path("set/mix/000001.wav"))[0][0, 5000]))
    ended = sweep(f"method.how={how}", f"method={own('fussy')},unprocessed")
    ended.failed("1 mixture(s) failed", why)
    table = gpusep.load_results("out")
    fussy, plain = (table[table["method"] == name].reset_index() for name in ("fussy", "unprocessed"))
    assert fussy["status"].tolist() == ["ok"] * 2 + ["failed"] * 2 + ["ok"] * 2
    assert fussy["sdr"].isna().eq(fussy["status"] == "failed").all() and plain["status"].eq("ok").all()
    np.testing.assert_allclose(fussy["unprocessed_sdr"][2:4], plain["sdr"][2:4], atol=1e-6)
    assert "fussy failed on 1 of 3 mixtures" in cli("report out").ok()

    monkeypatch.setenv("BAD", "99")
    sweep(f"method.how={how}", f"method={own('fussy')}").failed("failed")
    sweep(f"method.how={how} retry=true", f"method={own('fussy')}").ok()


def test_a_file_that_cannot_be_used_is_explained(sweep, own):
    sweep("", f"method={own('blemd')}").refused("did you mean blend")
    sweep("method=absent.py:f").refused("no file")
    Path("broken.py").write_text("def f(:")
    sweep("method=broken.py:f").refused("SyntaxError")


def test_a_study_from_python_takes_live_functions_and_notices_when_they_change(tmp_path):
    def run(leak):
        def mine(mixture):
            return mixture - leak * mixture[::-1]

        return gpusep.study(
            {"method": [mine, "unprocessed"]},
            {"scene.duration": 1},
            mixtures=2,
            metrics=["sdr"],
            out=tmp_path,
        )

    first, second = run(0.1), run(0.9)
    assert len(first) == len(second) == 8
    assert (first["sdr"] != second["sdr"]).eq(first["method"] == "mine").all()


@pytest.mark.parametrize("mark", [lambda function: function, gpusep.batched])
def test_a_metric_that_raises_is_not_the_methods_failure(mark):
    def broken(reference, estimate):
        raise KeyError("mine")

    with pytest.warns(RuntimeWarning, match="KeyError"):
        table = gpusep.study(
            {"scene.duration": [0.2]}, method="auxiva", metrics=["sdr", mark(broken)], mixtures=2
        )
    assert table["status"].eq("ok").all() and table["sdr"].notna().all()
    assert table["broken"].isna().all() and table["error"].str.contains("it raised").all()


def test_arguments_may_have_any_name():
    def mine(mixture, size=1, files="a", name=2.0, nfft=None, spacing=None):
        assert (size, files, name, nfft, spacing) == (7, "a", 2.0, None, 0.35)
        return mixture

    table = gpusep.study({"method.size": [7]}, {"scene.duration": 0.2}, method=mine, mixtures=1)
    assert table["status"].eq("ok").all() and table["method_size"].eq(7).all()


def test_two_methods_of_one_name_are_not_taken_for_one():
    with pytest.raises(ValueError, match="both named"):
        gpusep.study({"method": [lambda x: x, lambda x: x[::-1]]})


def test_exported_mixtures_come_back_as_a_method_and_as_a_data_set(cli, sweep):
    cli("export mixtures=3 scene.duration=1 out=set").ok()
    cli("export mixtures=3 scene.duration=1 out=set").refused("not an empty folder")
    cli("separate --method auxiva --out theirs", *sorted(Path("set/mix").iterdir())).ok()
    sweep("method=auxiva,estimates method.path=theirs").ok()
    cli(
        "run -m scene=files scene.path=set method=auxiva,estimates method.path=theirs metrics=[sdr] out=out"
    ).ok()
    scores = gpusep.load_results("out").pivot(index=["mixture", "source"], columns="cell", values="sdr")
    assert scores.shape == (6, 4) and np.ptp(scores, axis=1).max() < 0.01

    Path("theirs/000002_2.wav").unlink()
    sweep("method=estimates method.path=theirs").failed("000002_2")


def test_a_clip_scores_the_same_whatever_shares_its_batch(cli):
    cli("export mixtures=4 scene.duration=1.5 out=set").ok()
    for file in Path("set").glob("*/*.wav"):
        signal, rate = audio.read(file)
        audio.write(
            file, signal[: 2 if file.parent.name == "mix" else 1, : 9001 if "2" in file.stem else None], rate
        )
    shutil.copytree("set", "one", ignore=shutil.ignore_patterns("*[013].wav"))
    for name in ("set", "one"):
        cli(f"run scene=files scene.path={name} method=auxiva metrics=[sdr,stoi] out=out_{name}").ok()
    among, alone = (gpusep.load_results(f"out_{name}") for name in ("set", "one"))
    assert len(among) == 8
    pd.testing.assert_frame_equal(
        among.loc[among["utterance"] == "000002", ["sdr", "stoi"]].reset_index(drop=True),
        alone[["sdr", "stoi"]],
    )

    audio.write(Path("set/s2/000001.wav"), np.ones((1, 50)), 10_000)
    cli("run scene=files scene.path=set").refused("000001.wav", "50 samples")
    Path("set/s2/000001.wav").unlink()
    cli("run scene=files scene.path=set").refused("no reference in s2/")
