"""Whole processes: launchers, kills, rivals for one folder, and limits."""

import os
import random
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import gpusep

SWEEP = (
    "run -m scene.rt60=0.05,0.1 method=auxiva,unprocessed scene.duration=0.5 "
    "metrics=[sdr] mixtures=8 shard_size=3"
)


def start(line, out, **options):
    words = [sys.executable, "-m", "gpusep", *line.split(), f"out={out}"]
    return subprocess.Popen(
        words, cwd=out.parent, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def finish(process):
    out, err = process.communicate(timeout=600)
    assert process.returncode == 0, err
    return out


def scores(folder):
    table = pd.read_parquet(folder / "results.parquet")
    return table.set_index(["cell", "mixture", "source"])[["talker", "sdr"]].sort_index()


def assert_same(folder, expected):
    pd.testing.assert_frame_equal(scores(folder), scores(expected), atol=0.01, rtol=0)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    out = tmp_path_factory.mktemp("plain") / "out"
    finish(start(f"{SWEEP} shard_size=100", out))
    return out


@pytest.mark.parametrize(
    "launcher",
    [
        "joblib hydra.launcher.n_jobs=2",
        "submitit_local",
        "ray +hydra.launcher.ray.init.num_cpus=2 +hydra.launcher.ray.init.include_dashboard=false "
        "+hydra.launcher.ray.init._node_ip_address=127.0.0.1 hydra.launcher.ray.init.address=local",
    ],
    ids=lambda text: text.split()[0],
)
def test_each_launcher_gives_the_table_of_a_plain_run(launcher, plain, tmp_path, tmp_path_factory):
    # Ray stays on loopback. Without a cluster file in HOME, it would ask cloud metadata servers.
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    offline = os.environ | {"HOME": str(home), "RAY_USAGE_STATS_ENABLED": "0"}
    offline |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    finish(start(f"{SWEEP} hydra/launcher={launcher}", tmp_path / "out", env=offline))
    assert_same(tmp_path / "out", plain)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_two_runs_into_one_folder_share_the_work(plain, tmp_path):
    outputs = [finish(process) for process in [start(SWEEP, tmp_path / "out") for _ in range(2)]]
    assert sorted(" 0 computed" in out for out in outputs) == [False, True]
    assert_same(tmp_path / "out", plain)


@pytest.mark.filterwarnings("ignore:.*unfinished")
def test_a_sweep_killed_at_20_random_moments_ends_with_the_same_table(tmp_path):
    line, out, moments = (
        f"{SWEEP} mixtures=150 shard_size=4 batch_size=2",
        tmp_path / "out",
        random.Random(0),
    )
    finish(start(line, tmp_path / "never"))
    stored = []
    for number in range(20):
        process = start(line, out)
        process.stdout.readline()  # the inputs are checked; planning and computing follow
        time.sleep(moments.uniform(0, 0.5))
        process.send_signal(signal.SIGINT if number % 4 == 3 else signal.SIGKILL)
        assert "Traceback" not in process.communicate(timeout=120)[1]
        stored.append(len(gpusep.load_results(out)) if (out / "cells").exists() else 0)
    assert stored == sorted(stored) and len(set(stored)) > 3
    finish(start(line, out))
    assert_same(out, tmp_path / "never")


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


@pytest.mark.parametrize(
    "line", ["scene.rt60=5 scene.size=[1,2,2]", "scene.duration=600 scene.mics=16 scene.spacing=0.01"]
)
def test_limits_are_refused_under_a_cap_on_memory_and_time(line, tmp_path):
    process = start(f"run {line}", tmp_path / "out", preexec_fn=cap)
    assert "limit" in process.communicate(timeout=120)[1] and process.returncode == 2


def test_a_room_that_rings_long_fits_under_that_cap(tmp_path):
    finish(start("run scene.rt60=2 mixtures=1 method=unprocessed", tmp_path / "out", preexec_fn=cap))
    assert gpusep.load_results(tmp_path / "out")["rt60_measured"].between(1.96, 2.04).all()


def test_the_slurm_preset_asks_for_a_gpu_and_requeues():
    from argparse import Namespace

    from gpusep.cli.compose import Sweep
    from gpusep.cli.configs import hydra_started

    with hydra_started():
        sweep = Sweep(Namespace(multirun=True, overrides=["hydra/launcher=slurm_gpu"], config_dir=None))
        launcher = sweep.hydra.for_launcher(Path("out")).hydra.launcher
    assert launcher._target_.endswith("SlurmLauncher")
    assert launcher.gpus_per_node == 1 and launcher.max_num_timeout > 0


def test_a_report_prints_to_a_terminal_that_has_no_greek(sweep):
    sweep("metrics=[delta_snr]").ok()
    words = [sys.executable, "-m", "gpusep", "report", "out"]
    printed = subprocess.check_output(words, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert b"u0394SNR" in printed
