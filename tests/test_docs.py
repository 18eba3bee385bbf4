"""The manual's commands and examples, run at a small size."""

import doctest
import inspect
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
from gpusep.analysis.report.findings import Findings
from gpusep.analysis.stats.design import Design
from gpusep.io import audio
from gpusep.scenes.kinds import Room
from gpusep.scenes.speech.corpora import Demo
from scripts import make_first_study, make_reference
from tests.material import mixtures

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"```(sh|python)\n(.*?)```", re.DOTALL)
STALE_STUDY = "run python -m scripts.make_first_study"


def shown(name):
    return make_first_study.place_of(name).search(make_first_study.PAGE.read_text("utf-8"))[0]


def form_of(output):
    """Its lines in any order, without the numbers, and without the marks that depend on them."""
    plain = re.sub(r"\\rlap\S+|\\textbf|[{}]", "", output)
    return sorted(re.sub(r"(\$-\$|-)?[\d.]*\d", "#", line).split() for line in plain.splitlines())


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name)
def test_the_examples_run(page, cli, monkeypatch, request):
    if page.name in ("README.md", "first-study.md"):  # other pages' reports draw their figures
        request.getfixturevalue("unrendered")
    shutil.copytree(Demo().folder(), "my_speech")
    batch = mixtures(Room(duration=2), 1)
    signals = {"meeting": batch.mixture[0], "ann": batch.images[0, 0, 0], "bo": batch.images[0, 1, 0]}
    for name, signal in signals.items():
        audio.write(Path(f"{name}.wav"), signal.numpy(), 10_000)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "my_method", raising=False)

    printed = []
    for language, code in BLOCK.findall(page.read_text()):
        if code.startswith("# gpusep/"):
            continue  # these join the package, below
        if file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
        elif language == "python":
            exec(code, {})
        for line in re.findall(r"^gpusep (.*)", code.replace("\\\n", "") * (language == "sh"), re.MULTILINE):
            words = shlex.split(line, comments=True)
            words = [w for word in words for w in (sorted(Path().glob(word)) if "*" in word else [word])]
            small = ["mixtures=4", "scene.duration=1", "examples=1"] * (words[0] in ("run", "export"))
            printed.append(cli("", *words, *small).ok())

    if page == make_first_study.PAGE:
        excerpts = make_first_study.excerpts(*printed, Path("runs/array"))
        for name in ("run", "table"):
            assert form_of(shown(name)) == form_of(excerpts[name]), STALE_STUDY
    if page.name == "your-method.md":
        tests = pd.read_csv("runs/mine/anova.csv").query("between == 'method' and metric == 'sdr'")
        assert tests[["a", "b", "sharpness"]].to_numpy().tolist() == [
            ["nearer", "auxiva", 2],
            ["nearer", "auxiva", 8],
        ]
        assert tests["p_holm"].between(0, 1).all()


def test_the_first_study_shows_the_findings_of_its_scores():
    findings = Findings(Design(pd.read_csv(make_first_study.SCORES)), "sdr", "fastmnmf")
    assert shown("findings").startswith("\n".join(f"> - {one}" for one in findings.sentences())), STALE_STUDY


def test_the_reference_is_that_of_the_docstrings():
    is_current = make_reference.PAGE.read_text("utf-8") == make_reference.page()
    assert is_current, "run python -m scripts.make_reference"


@pytest.mark.parametrize("name", gpusep.__all__)
def test_a_public_name_explains_its_arguments_and_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    public = getattr(gpusep, name)
    text = inspect.getdoc(public)
    if inspect.isfunction(public):
        assert "\nReturns:\n" in text
        assert all(f"\n    {argument}: " in text for argument in inspect.signature(public).parameters)
    example = doctest.DocTestParser().get_doctest(text, {"gpusep": gpusep}, name, None, None)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted and not failed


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
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings], (
                file,
                anchor,
            )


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
