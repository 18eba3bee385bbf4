"""The manual's commands and examples, run at a small size."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import gpusep
from gpusep.io import audio
from gpusep.scenes.kinds import Room
from gpusep.scenes.speech.corpora import Demo
from tests.material import mixtures

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"```(sh|python)\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name)
def test_the_examples_run(page, cli, monkeypatch):
    shutil.copytree(Demo().folder(), "my_speech")
    batch = mixtures(Room(duration=2), 1)
    signals = {"meeting": batch.mixture[0], "ann": batch.images[0, 0, 0], "bo": batch.images[0, 1, 0]}
    for name, signal in signals.items():
        audio.write(Path(f"{name}.wav"), signal.numpy(), 10_000)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "my_method", raising=False)

    for language, code in BLOCK.findall(page.read_text()):
        if code.startswith("# gpusep/"):
            continue  # these join the package, below
        if file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
        elif language == "python":
            exec(code, {})
        for line in re.findall(r"^gpusep (.*)", code * (language == "sh"), re.MULTILINE):
            words = shlex.split(line, comments=True)
            words = [w for word in words for w in (sorted(Path().glob(word)) if "*" in word else [word])]
            small = ["mixtures=4", "scene.duration=1", "examples=1"] * (words[0] in ("run", "export"))
            cli("", *words, *small).ok()

    if page.name == "your-method.md":
        tests = pd.read_csv("runs/mine/anova.csv").query("between == 'method' and metric == 'sdr'")
        assert tests[["a", "b", "sharpness"]].to_numpy().tolist() == [
            ["nearer", "auxiva", 2],
            ["nearer", "auxiva", 8],
        ]
        assert tests["p_holm"].between(0, 1).all()


def test_the_method_and_metric_of_the_architecture_page_join_the_package(cli):
    for folder in ("gpusep", "conf"):
        shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns("__pycache__"))
    for _, code in BLOCK.findall((ROOT / "docs/architecture.md").read_text()):
        Path(code.splitlines()[0].removeprefix("# ")).write_text(code)
    program = (
        "import gpusep; from gpusep.cli.main import main; gpusep.check_method('louder'); main()",
        *[
            "run",
            "-m",
            "method=louder",
            "method.tau=1,2",
            "metrics=[level_error]",
            "mixtures=2",
            "scene.duration=1",
            "out=out",
        ],
    )
    subprocess.run([sys.executable, "-c", *program], check=True)
    assert "level error rises" in cli("report out").ok()


@pytest.mark.parametrize(
    "page", [*PAGES, *ROOT.glob("results/**/README.md")], ids=lambda p: str(p.relative_to(ROOT))
)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^)#]+)[^)]*\)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_the_training_example_learns_and_compares(cli, monkeypatch, capsys):
    example = ROOT / "examples" / "mask_network.py"
    assert len(example.read_text().splitlines()) < 100
    monkeypatch.setattr(
        sys, "argv", ["", str(Demo().folder()), "--steps", "2", "--mixtures", "1", "--out", "out"]
    )
    defined = runpy.run_path(str(example), run_name="__main__")
    table = gpusep.load_results("out/study")
    assert table.groupby(["method", "beamformer"], dropna=False)["si_sdr_gain"].count().tolist() == [2] * 6

    torch.manual_seed(0)
    network, settings = defined["MaskNetwork"](), {"scene.duration": 2, "speech.split": "dev"}
    batch, losses = next(iter(gpusep.mixtures(settings, scene="sms_wsj"))), []
    for _ in range(2):
        losses.append(-gpusep.score(batch.reference, network(batch.mixture), 8000, "si_sdr")["si_sdr"].mean())
        network.load_state_dict(torch.load("out/weights.pt"))
    assert losses[1] < losses[0]
