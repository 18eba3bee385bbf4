"""Metrics are declared once, users' too, and reports go by the declaration."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import gpusep

METRICS = """
import numpy as np
import gpusep

def plain(reference, estimate):
    return np.mean((reference - estimate) ** 2) / np.mean(reference**2)

@gpusep.metric(higher_is_better=False, unit="%", label="squared error")
def misfit(reference, estimate):
    return 100 * plain(reference, estimate)

def broken(reference, estimate):
    raise KeyError("mine")

def moody(reference, estimate):
    if reference[3000] > 0:
        raise ValueError("up")
    return 1.0

def picky(mixture):
    raise (ValueError if mixture[0, 3000] > 0 else KeyError)("no")
"""


@pytest.fixture(autouse=True)
def own(cli):
    Path("my.py").write_text(METRICS)


def test_a_report_ranks_by_the_declared_direction_and_names_no_winner_without_one(sweep, cli):
    sweep("method=unprocessed,oracle_wiener metrics=[my.py:plain,my.py:misfit]").ok()
    Path("my.py").unlink()
    declared, undeclared = (cli(f"report out --metric {name}").ok() for name in ("misfit", "plain"))
    assert "oracle_wiener has the best squared error" in declared and re.search(
        r" %: it leads unprocessed by \S+ percentage points", declared
    )
    assert "unprocessed has the highest plain" in undeclared and "higher than oracle_wiener" in undeclared
    assert "best" not in undeclared and "leads" not in undeclared


def test_the_table_carries_its_declarations(sweep, cli):
    sweep("method=unprocessed,oracle_wiener metrics=[my.py:misfit]").ok()
    Path("alone").mkdir()
    table = pd.read_parquet("out/results.parquet")
    table[table["mixture"] < 2].to_parquet("alone/results.parquet")
    assert "oracle_wiener has the best squared error" in cli("report alone").ok()
    assert set(gpusep.summarise(pd.read_csv("out/results.csv"))["metric"]) == {"misfit", "seconds"}


def test_a_metric_that_always_raises_fails_the_run_and_keeps_the_other_scores(sweep):
    for _ in range(2):
        sweep("metrics=[sdr,my.py:broken]").failed("broken gave no score", "KeyError: 'mine'")
    table = gpusep.load_results("out")
    assert table["sdr"].notna().all() and table["error"].str.contains("broken: it raised KeyError").all()


def test_a_metric_that_sometimes_raises_is_said_once_and_tried_again_on_request(sweep):
    ended = sweep("mixtures=6 batch_size=1 metrics=[my.py:moody]")
    assert ended.status == 0 and ended.err.count("ValueError: up") == 1
    table = gpusep.load_results("out")
    raised = table.loc[table["moody"].isna(), "mixture"].nunique()
    assert table["moody"].isna().equals(table["error"].notna()) and 0 < raised < 6
    assert f"{raised} computed" in sweep("mixtures=6 metrics=[my.py:moody] retry=true").ok()


def test_each_distinct_failure_is_said_when_it_first_happens(sweep, monkeypatch, capsys):
    from gpusep.experiment.shard_writer import ShardWriter

    said, end_span = [], ShardWriter.end_span
    monkeypatch.setattr(
        ShardWriter, "end_span", lambda *a: (said.append(capsys.readouterr().err), end_span(*a))
    )
    sweep("method=my.py:picky mixtures=8 batch_size=1").failed("8 mixture(s) failed")
    firsts = gpusep.load_results("out").drop_duplicates("error").set_index("mixture")["error"]
    expected = [
        f"gpusep: picky failed on mixture {k}: {firsts[k]}\n" if k in firsts else "" for k in range(8)
    ]
    assert said == expected and len(firsts) == 2


def test_a_batched_metric_that_raises_costs_only_the_mixture_that_made_it():
    @gpusep.metric(higher_is_better=True)
    @gpusep.batched
    def level(reference, estimate):
        if (reference > 50).any():
            raise ValueError("too loud")
        return estimate.std(-1)

    s = (
        torch.randn(3, 2, 2000, generator=torch.Generator().manual_seed(0))
        * torch.tensor([1, 100, 1])[:, None, None]
    )
    with pytest.warns(RuntimeWarning) as caught:
        scores = gpusep.score(s, s, 8000, [level])["level"]
    assert "too loud" in str(caught[0].message)
    np.testing.assert_allclose(scores, s.std(-1) * torch.tensor([1, np.nan, 1])[:, None], rtol=1e-6)


def test_a_slip_in_a_declaration_is_refused():
    with pytest.raises(gpusep.InputError, match="higher_is_better must be true or false"):
        gpusep.metric(higher_is_better="lower")
