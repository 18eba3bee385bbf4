"""Stored rows are trusted by version and named by first defaults, so neither may drift unannounced."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import gpusep
from gpusep.bss import source_models
from gpusep.experiment.provenance import recipe_of
from gpusep.experiment.specs import build_cells
from gpusep.methods.spatial_models import auto
from gpusep.metrics import bss_eval
from tests.golden.outputs import CASES, TOLERANCE, difference, first_defaults, recorded

RECORD_IT = "run python -m tests.golden.outputs"


@pytest.mark.parametrize("case", CASES)
def test_numbers_change_only_with_a_version(case):
    versions, numbers = CASES[case]()
    then = recorded()["outputs"].get(case, {})
    assert versions == then.get("versions"), f"this is new, or has a new version: {RECORD_IT}"
    assert difference(numbers, then["numbers"]) < TOLERANCE, f"raise its version, then {RECORD_IT}"


@pytest.mark.parametrize(
    ("case", "module", "constant", "value"),
    [
        ("method auxiva", source_models, "FLOOR", 1e-3),
        ("method auto", auto, "DRY_FLOOR", 1e-2),
        ("metric sdr", bss_eval, "LOADING", 0.1),
    ],
)
def test_a_changed_constant_is_caught(monkeypatch, case, module, constant, value):
    monkeypatch.setattr(module, constant, value)
    with pytest.raises(AssertionError, match="raise its version"):
        test_numbers_change_only_with_a_version(case)


def test_first_defaults_never_change():
    why = f"for a new option, {RECORD_IT}; for a changed default, put the old one into first_defaults"
    assert first_defaults() == recorded()["first defaults"], why


@pytest.mark.parametrize(
    ("spec", "cell"),
    [
        ({}, "86a9c5fb8fe1"),
        (
            {"method": "auxiva", "method.nfft": 512, "method.wpe": True, "scene.rt60": 0.2, "seed": 3},
            "da154744e355",
        ),
        ({"method": "ebs", "scene": "anechoic", "scene.sources": 3, "speech.split": "dev"}, "4eca41f6c0b5"),
    ],
)
def test_cell_ids_never_change(spec, cell):
    assert recipe_of(*build_cells([spec])).cell_id == cell


def test_a_release_with_more_comments_and_options_computes_nothing_again(sweep):
    line = "run -m method=auxiva,sobi mixtures=2 scene.duration=0.5 metrics=[sdr] out=out"
    sweep(line.removeprefix("run -m") + " examples=2").ok()
    before, root = gpusep.load_results("out"), Path(gpusep.__file__).parents[1]
    for folder in ("gpusep", "conf"):
        shutil.copytree(root / folder, f"next/{folder}", ignore=shutil.ignore_patterns("__pycache__"))
    for file in Path("next/gpusep").rglob("*.py"):
        grown = file.read_text().replace(
            '    name = "auxiva"\n', '    name = "auxiva"\n    added: str = "new"\n'
        )
        file.write_text(f"{grown}# a comment\n")
    environment = os.environ | {"PYTHONPATH": "next"}
    printed = subprocess.check_output(
        [sys.executable, "-m", "gpusep", *line.split()], env=environment, text=True
    )
    after = gpusep.load_results("out")
    assert "0 computed" in printed and set(after["added"].dropna()) == {"new"}
    pd.testing.assert_frame_equal(after[before.columns], before)
