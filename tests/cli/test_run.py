import shutil
from pathlib import Path

import pytest
import torch

import gpusep
from gpusep.cli.configs import CONF
from gpusep.scenes.speech.corpora import Demo


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("scene.rt6=0.1", ["did you mean scene.rt60"]),
        ("rt60=0.1", ["did you mean scene.rt60"]),
        ("mixture=5", ["did you mean mixtures"]),
        ("method=auxvia", ["did you mean auxiva"]),
        ("scene=rom", ["did you mean room"]),
        ("experiment=windows", ["did you mean window"]),
        ("metrics=[sdr,psq]", ["did you mean pesq"]),
        ("scene.rt60=100", ["scene.rt60", "100 ms is 0.1"]),
        ("scene.rt60=100ms", ["scene.rt60 must be a number"]),
        ("scene.rt60=0.1,0.2", ["add -m"]),
        ("-m scene.rt60=0.1, 0.2", ["key=value"]),
        ("scene.rt60=0.002", ["no absorption"]),
        ("scene.rt60=5 scene.size=[1,2,2] scene.distance=0.3", ["order", "limit"]),
        ("scene.rt60=[0.5,0.2]", ["scene.rt60", "[low,high]"]),
        ("scene.rt60=[0.2,500]", ["scene.rt60", "100 ms is 0.1"]),
        ("scene.rt60=[0.002,0.3]", ["no absorption", "0.002"]),
        ("scene=whamr scene.rt60=[0.1,0.3]", ["Sabine", "[10.0, 10.0, 4.0]", "absorption=fitted"]),
        ("scene.distance=[1,6]", ["6 m away do not fit"]),
        ("scene.size=[[2,10],[2,10],3]", ["do not fit", "[2.0, 2.0, 3.0]"]),
        ("scene.talker_height=[1,2.9]", ["do not fit", "scene.talker_height"]),
        ("scene=spatial_wsj scene.min_gap=5", ["scene.min_gap"]),
        ("scene.array=cirlce", ["did you mean circle"]),
        ("scene.array=[[0,0],[0,0,1]]", ["[x,y,z]"]),
        ("scene.use_mics=[0,2]", ["scene.use_mics", "0 to 1"]),
        ("scene.absorption=[0.2,0.5]", ["one for each", "only rt60 has a range"]),
        ("scene.absorption=0", ["would ring"]),
        ("scene.air_absorption=true", ["scene.simulator=pyroomacoustics"]),
        ("scene.simulator=pyroomacoustics scene.materials=brickwrok", ["did you mean brickwork"]),
        ("scene.simulator=pyroomacoustics scene.rt60=2", ["limit of 150"]),
        ("scene.noise=babble", ["scene.noise_db"]),
        ("-m scene=room,whamr scene.noise=diffuse", ["scene.noise_db", "scene=room"]),
        ("scene.centre=[[1,9],2,1]", ["do not fit", "scene.centre"]),
        ("scene.rt60=0.2-0.5", ["a number or [low,high]"]),
        ("scene.sample_rate=48000 scene.size=[9,9,3] scene.distance=4 reference=dry", ["reference=direct"]),
        ("scene.noise=bable scene.noise_db=0", ["babble or a folder"]),
        ("scene.noise=babble scene.noise_db=0 scene.sources=6 speech.split=dev", ["more talkers"]),
        ("scene=anechoic scene.noise=babble scene.noise_db=0 scene.noise_field=point", ["simulated room"]),
        ("scene=close_pair scene.noise=diffuse scene.noise_db=0", ["omnidirectional"]),
        ("scene.duration=1e6", ["scene.duration", "600"]),
        ("scene.duration=600 scene.sample_rate=192000", ["limit"]),
        ("scene.mics=100", ["scene.mics", "16"]),
        ("-m seed=range(0,1000000000)", ["100,000"]),
        ("-m seed=range(0,1000) mixtures=range(1,1000)", ["20,000"]),
        ("method.window_length=4096", ["longer than nfft"]),
        ("method.nfft=1000000", ["method.nfft"]),
        ("-m method.gamma_peak=0.5,1.5", ["method.gamma_peak", "between 0 and 1"]),
        ("-m method=auxiva,ilrma method.gamma_peak=0,0.5", ["method.gamma_peak"]),
        ("method.mic=2", ["2 microphones"]),
        ("scene.spacing=6", ["microphone 0", "outside the room"]),
        ("scene.distance=4", ["talker 0", "outside the room"]),
        ("scene.angles=[30]", ["1 angles for 2"]),
        ("speech.split=dev scene.sources=7", ["too few talkers"]),
        ("speech.path=nowhere", ["nowhere", "not a folder"]),
        ("scene=random_room method=ebs", ["spacing"]),
        ("scene.sources=3 scene.mics=2", ["3 talkers", "2 microphones"]),
        ("scene=anechoic scene.mixing=per_bin", ["multistage works on waveforms"]),
        ("device=gpu", ["device must be"]),
        (f"device=cuda:{torch.cuda.device_count()}", ["no such GPU"]),
        ("-m batch_size=1,2", ["its own out"]),
    ],
)
def test_bad_input_is_one_line_before_any_computing(cli, overrides, words):
    cli(f"run {overrides} out=out").refused(*words)
    assert not Path("out").exists()


def test_an_unreadable_file_stops_the_run_at_once(sweep):
    shutil.copytree(Demo().folder(), "speech")
    Path("speech/broken.wav").write_text("not audio")
    sweep("speech.path=speech").refused("broken.wav")
    assert not Path("out").exists()


@pytest.mark.parametrize("name", ["Réunion", "data (1)", "a[1]", "a,b", "2024", "it's", "x=1"])
def test_paths_need_no_quoting(sweep, cli, name):
    shutil.copytree(Demo().folder(), name)
    assert "12 talkers" in sweep("mixtures=1", f"speech.path={name}", f"out=runs/{name}").ok()
    assert gpusep.load_results(f"runs/{name}")["speech"].unique() == [name]


@pytest.mark.parametrize("preset", sorted(CONF.glob("[ems]*/*.yaml")), ids=lambda path: path.stem)
def test_every_preset_composes(cli, preset):
    assert "seed: 0" in cli(f"run {preset.parent.name}={preset.stem} --cfg job").ok()


def test_the_command_line_overrides_an_experiment(cli):
    def values(line, key):
        return [
            row.split(": ")[1]
            for row in cli(f"run {line} --cfg job").ok().splitlines()
            if row.strip().startswith(f"{key}:")
        ]

    assert values("experiment=window", "window_length") == ["256", "512", "1024", "2048"]
    assert values("experiment=window method.window_length=64", "window_length") == ["64"]
    assert values("experiment=ebs_test method=ebs", "energy_percent") == ["20.0", "35.0", "55.0"]
    assert values("experiment=ebs_test method=jade", "sources") == ["2", "3", "4"]
    assert values("-m scene.sources=range(2,4) 'scene.mics=${scene.sources}'", "mics") == ["2", "3"]


def test_a_users_own_experiment_is_found(cli):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/loud.yaml").write_text("# @package _global_\nscene:\n  noise_db: 3\n")
    assert "noise_db: 3.0" in cli("run --config-dir mine experiment=loud --cfg job").ok()
    Path("mine/experiment/loud.yaml").write_text("# @package _global_\nscene:\n  noise_dB: 3\n")
    cli("run --config-dir mine experiment=loud").refused("did you mean scene.noise_db")


@pytest.mark.parametrize("start", ["", "# Réunion\n", "---\n# @package _global_\n"])
def test_an_experiment_needs_no_package_line(cli, start):
    Path("mine/experiment").mkdir(parents=True)
    text = "defaults:\n  - override /method: ilrma\nscene:\n  noise_db: 3\n"
    Path("mine/experiment/loud.yaml").write_text(start + text, "utf-8")
    printed = cli("run --config-dir mine experiment=loud --cfg job").ok()
    assert "noise_db: 3.0" in printed and "name: ilrma" in printed


def test_a_slip_in_an_experiment_is_bad_input(cli):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/loud.yaml").write_text("scene:\n\tnoise_db: 3\n")
    ended = cli("run --config-dir mine experiment=loud")
    ended.refused("loud.yaml", "line 2")
    assert ended.status == 2


def test_the_test_phase_takes_p_from_training_on_other_talkers(cli):
    small = "scene.sources=2 scene.duration=1.5 mixtures=2"
    cli(f"run experiment=ebs_train {small} method.energy_percent=1,60 out=train").ok()
    cli(f"run experiment=ebs_test {small} method=ebs,sobi training=train out=test").ok()
    train, test = gpusep.load_results("train"), gpusep.load_results("test")
    means = train.groupby("energy_percent")[["sdr", "pesq"]].mean()
    assert test["energy_percent"].dropna().unique() == [(means / means.max()).sum(axis=1).idxmax()]
    assert not set(train["talker"]) & set(test["talker"])
    for folder, figure in (("train", "ebs_training"), ("test", "ebs_test")):
        cli(f"report {folder}").ok()
        assert (
            Path(folder, "figures", f"{figure}.pdf").exists()
            and Path(folder, "figures/ebs_energy.png").exists()
        )
    cli("run experiment=ebs_test training=train").refused("no cells with 3 sources")
