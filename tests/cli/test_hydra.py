"""Hydra, as its users expect it: every setting takes effect, or is refused."""

import os
import sys
from pathlib import Path
from textwrap import dedent

import pytest
import yaml

import gpusep


@pytest.fixture
def cells(cli):
    """The options of each cell of a command, with an experiment file of this text."""

    def composed(line="", experiment=None):
        return list(yaml.safe_load_all(cli(f"run {mine(experiment)} {line} --cfg job").ok()))

    return composed


def mine(experiment, name="mine"):
    if experiment is None:
        return ""
    Path("conf/experiment").mkdir(parents=True, exist_ok=True)
    Path(f"conf/experiment/{name}.yaml").write_text(dedent(experiment))
    return f"--config-dir conf experiment={name}"


@pytest.mark.parametrize(
    "text",
    [
        "scene.rt60: 0.3\nmethod: auxiva\nmethod.iterations: 7",
        "scene:\n  rt60: 0.3\nmethod:\n  name: auxiva\n  iterations: 7",
        "defaults:\n  - override /method: auxiva\nscene.rt60: 3e-1\nmethod:\n  iterations: 7",
        "# @package _global_\nscene: room\nscene.rt60: 0.3\nmethod: auxiva\nmethod.iterations: 7\n",
    ],
)
def test_an_experiment_may_spell_its_keys_as_the_manual_does(cells, text):
    assert cells(experiment=text) == cells("scene.rt60=0.3 method=auxiva method.iterations=7")
    assert cells("scene.rt60=0.2 method=ilrma", text) == cells(
        "scene.rt60=0.2 method=ilrma method.iterations=7"
    )


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("method: auxiva,ilrma\nscene.rt60: 0.1, 0.2", "method=auxiva,ilrma scene.rt60=0.1,0.2"),
        ("method: auxiva, multistage_mic0\nseed: range(0,2)", "method=auxiva,multistage_mic0 seed=0,1"),
        (
            "scene: close_pair\nscene.rt60: 0.2\nmetrics: sdr,sir",
            "scene=close_pair scene.rt60=0.2 metrics=[sdr,sir]",
        ),
        ("defaults: [rt, _self_]\nmethod: auxiva", "experiment=rt method=auxiva"),
    ],
)
def test_an_experiment_may_sweep_and_choose_presets(cells, text, line):
    assert cells("-m", text) == cells(f"-m {line}")


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("scene.rt60: 0.3\nscene:\n  rt60: 0.2", "", ["scene.rt60 twice"]),
        ("scene.rt6: 0.3", "", ["did you mean scene.rt60"]),
        ("method: auxvia", "", ["did you mean auxiva"]),
        ("method: 3", "", ["unknown method"]),
        ("method: [auxiva, ilrma]", "", ["method: auxiva,ilrma"]),
        ("", "", ["empty file"]),
        ("method:", "", ["method is empty"]),
        ("- seed: 1", "", ["mine"]),
        ("hydra:\n  job:\n    chdir: true", "", ["hydra.job.chdir"]),
        (None, "hydra.sweeper.max_batch_size=2", ["max_batch_size", "shard_size"]),
        (None, "hydra.sweep.dir=a out=b", ["keep one"]),
        (None, "+hydra.callbacks.a._target_=nowhere.A", ["hydra.callbacks"]),
        (None, "~scene.rt6", ["no such key"]),
        (None, "~method", ["take back"]),
        (None, "method=glob(x*)", ["glob(x*)"]),
        (None, "-m method.tau=interval(1,2)", ["hydra/sweeper=optuna"]),
        (None, "hydra/sweeper=optuna method=auxiva", ["interval"]),
        (None, "hydra/sweeper=optuna method.tua=interval(1,2)", ["did you mean method.tau"]),
        (None, "hydra/sweeper=optuna method.tau=interval(1,2) metrics=[snr_in]", ["direction"]),
        (None, "--config-dir nowhere", ["nowhere"]),
    ],
)
def test_what_cannot_work_is_refused_in_one_line(cli, text, line, words):
    ended = cli(f"run {mine(text)} {line}")
    ended.refused(*words)
    assert ended.status == 2 and {path.name for path in Path().iterdir()} <= {"conf"}


def test_an_experiment_overrides_what_it_inherits_however_that_is_spelt(cells):
    mine("scene.rt60: 0.3\nscene:\n  noise_db: 1\nseed: 4", "base")
    child = "defaults: [base, _self_]\nscene.noise_db: 2\nscene:\n  rt60: 0.2"
    assert cells(experiment=child) == cells("scene.rt60=0.2 scene.noise_db=2 seed=4")
    assert cells(experiment="defaults: [rt, _self_]\nscene.rt60: 0.3") == cells("scene.rt60=0.3")


def test_an_experiment_may_spell_hydras_keys_as_they_are_typed(cli, cells):
    text = "hydra.mode: MULTIRUN\nhydra.sweep.dir: my runs\n"
    text += "hydra/launcher: joblib\nhydra.launcher.n_jobs: 3\nseed: 0,1"
    assert [cell["out"] for cell in cells(experiment=text)] == ["my runs"] * 2
    assert "n_jobs: 3" in cli(f"run {mine(text)} --cfg hydra").ok()


def test_an_experiment_may_set_a_metrics_option_and_have_no_break_spaces(cells):
    expected = cells("-m method=auxiva,ilrma metric.taps=64")
    assert expected[0]["metric"] == {"taps": 64}
    for taps in ("metric.taps: 64", "metric:\n  taps: 64"):
        assert cells("-m", f"method: auxiva,\xa0ilrma\n{taps}") == expected


def test_the_manuals_experiment_composes(cells):
    page = (Path(__file__).parents[2] / "docs/hydra.md").read_text()
    assert len(cells(experiment=page.split("```yaml")[1].split("```")[0])) == 2 * 3


def test_a_users_text_with_commas_stays_text(cells):
    Path("m.py").write_text("def f(x, layers='', gain=1):\n    return x")
    found = cells("-m", "method: m.py:f, auxiva\nmethod.layers: 64,64\nmethod.gain: 1,2")
    assert [(c["method"].get("layers"), c["method"].get("gain")) for c in found] == [
        ("64,64", 1),
        ("64,64", 2),
        (None, None),
    ]


def test_an_experiment_that_one_of_ours_would_hide_is_refused(cli):
    cli(f"run {mine('seed: 1', 'noise')}").refused("experiment=noise", "rename yours")


def test_an_experiments_option_that_no_method_has_is_pointed_out(sweep):
    assert "method.tau of the experiment has no effect" in sweep(mine("method.tau: 2")).ok()


def test_a_number_is_a_number_whatever_lies_in_the_folder(cells):
    expected = cells("-m scene.rt60=0.2 method.gamma_peak=0.1,0.2 scene.angles=[30,90]")
    for name in ("0.2", "0.1,0.2", "[30,90]"):
        Path(name).mkdir()
    assert cells("-m scene.rt60=0.2 method.gamma_peak=0.1,0.2 scene.angles=[30,90]") == expected


def test_a_tilde_takes_a_setting_back(cells):
    assert cells("experiment=rt ~scene.rt60") == cells()
    assert cells("experiment=quick ~mixtures")[0]["mixtures"] is None
    assert cells("scene=close_pair ~scene.rt60")[0]["scene"]["rt60"] == 0.1


def test_glob_chooses_among_a_group(cells):
    assert [cell["method"]["name"] for cell in cells("-m method=glob(oracle*)")] == [
        "oracle_ibm",
        "oracle_wiener",
    ]
    assert len(cells("-m scene=glob(*,exclude=[files,measured]) method=auxiva")) == 8


def test_hydras_own_reports_are_shown(cli):
    shown = yaml.safe_load(cli("run hydra/launcher=joblib hydra.launcher.n_jobs=3 --cfg hydra").ok())
    assert shown["hydra"]["launcher"]["n_jobs"] == 3
    assert (
        "scene: anechoic"
        in cli("run scene=anechoic method=my.py:f scene.duration=1 --info defaults-tree").ok()
    )
    assert "Installed Hydra Plugins" in cli("run experiment=rt --info").ok()


@pytest.mark.parametrize("key", ["hydra.sweep.dir", "hydra.run.dir"])
def test_hydras_folder_is_the_result_folder(cli, key):
    cli(f"run method=unprocessed mixtures=1 scene.duration=0.3 {key}=there").ok()
    assert len(gpusep.load_results("there")) == 2 and not Path("runs").exists()


class Noting:
    def __getattr__(self, event):
        if not event.startswith("on_"):
            raise AttributeError(event)

        def note(**arguments):
            with Path("events").open("a") as file:
                print(event, os.environ.get("COLOUR"), file=file)

        return note


class Raising:
    def on_multirun_end(self, **arguments):
        raise RuntimeError("the callback broke")


def test_callbacks_and_job_settings_take_effect(sweep, monkeypatch):
    monkeypatch.setitem(sys.modules, "hooks", sys.modules[__name__])
    settings = "hydra:\n  callbacks: {mine: {_target_: hooks.Noting}}\n  job: {env_set: {COLOUR: red}}"
    sweep(mine(settings)).ok()
    events = ["on_multirun_start None", "on_job_start red", "on_job_end None", "on_multirun_end None"]
    assert Path("events").read_text().splitlines() == events and len(gpusep.load_results("out")) == 6
    sweep("+hydra.callbacks.mine._target_=hooks.Raising").failed("the callback broke")


LEAKY = """
import gpusep

def leaky(mixture, leak=0.0):
    return mixture * (1 + abs(leak - 0.6))

@gpusep.metric(higher_is_better=False)
def loudness(reference, estimate):
    return estimate.std() / reference.std()
"""


def test_optuna_searches_for_the_best_mean_into_the_same_table(sweep):
    line = (
        "hydra/sweeper=optuna hydra.sweeper.n_trials=6 hydra.sweeper.n_jobs=2 method.iterations=interval(0,9)"
    )
    line += " method.contrast=gauss,laplace scene.rt60=0.05,0.1"
    printed = sweep(line).ok()
    table, best = (
        gpusep.load_results("out"),
        yaml.safe_load(Path("out/optimization_results.yaml").read_text()),
    )
    means = table.groupby(["iterations", "contrast"])["sdr"].agg(["mean", "size"])
    assert printed.count("Trial") == 6 and 3 < len(means) <= 6 and set(means["size"]) == {2 * 3 * 2}
    assert best["best_value"] == pytest.approx(means["mean"].max())
    assert tuple(best["best_params"].values()) == means["mean"].idxmax()
    assert " 0 computed" in sweep(line).ok()


def test_optuna_goes_the_way_that_the_metric_is_declared(sweep):
    Path("m.py").write_text(LEAKY)
    line = "hydra/sweeper=optuna method=m.py:leaky metrics=[m.py:loudness]"
    line += " method.leak=tag(log,interval(0.1,0.9))"
    sweep(f"{line} mixtures=1 hydra.sweeper.n_trials=15").ok()
    best = yaml.safe_load(Path("out/optimization_results.yaml").read_text())["best_params"]
    assert best["method.leak"] == pytest.approx(0.6, abs=0.05)


def test_a_stored_optuna_study_goes_on_with_new_trials(sweep):
    line = "hydra/sweeper=optuna hydra.sweeper.n_trials=2 method.iterations=interval(0,50) mixtures=1"
    line += " hydra.sweeper.storage=sqlite:///o.db hydra.sweeper.study_name=a"
    line += " hydra.sweeper.sampler.n_startup_trials=9"
    sweep(line).ok()
    assert "Trial 3" in sweep(line).ok() and gpusep.load_results("out")["iterations"].nunique() == 4


def test_a_trial_whose_values_do_not_go_together_does_not_end_the_search(sweep):
    ended = sweep(
        "hydra/sweeper=optuna hydra.sweeper.n_trials=5 method.nfft=256 method.window_length=interval(64,400)"
    )
    assert "Best: sdr" in ended.ok() and "cannot be run" in ended.err
