"""Jobs that are pre-empted, many, or side by side."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import gpusep
from tests.cli.test_processes import finish, start

STOPPED_ONCE = """
import os, signal

def mine(mixture):
    with open("calls", "a") as calls:
        print(repr(os.environ.get("CUDA_VISIBLE_DEVICES")), file=calls)
    if len(open("calls").readlines()) == {call}:
        os.kill(os.getpid(), signal.SIGUSR2)
    return mixture
"""
SMALL = "scene=anechoic scene.duration=0.2 metrics=[sdr] examples=0 mixtures=8 batch_size=1"


def requeue(*_):
    sys.exit(144)


def give_up(*_):
    raise RuntimeError("Job not requeued")


@pytest.mark.parametrize("handler", [requeue, give_up])
@pytest.mark.parametrize("where", ["method", "warm-up", "metric"])
def test_a_schedulers_signal_is_no_failure_of_the_mixture(tmp_path, handler, where):
    calls = []

    def stop(at):
        calls.append(1)
        if len(calls) == at:
            signal.raise_signal(signal.SIGUSR2)

    def method(x):
        if where != "metric":
            stop(4 if where == "method" else 1)
        return x

    def metric(reference, estimate):
        if where == "metric":
            stop(5)
        return 1

    settings = {"scene": "anechoic", "scene.duration": 0.2, "mixtures": 4, "batch_size": 1, "out": tmp_path}
    before = signal.signal(signal.SIGUSR2, handler)
    try:
        with pytest.raises((SystemExit, RuntimeError), match=r"144|not requeued"):
            gpusep.study(None, settings, method=method, metrics=[metric])
    finally:
        signal.signal(signal.SIGUSR2, before)
    with pytest.warns(UserWarning, match="unfinished"):
        table = gpusep.load_results(tmp_path)
    assert len(table) == (0 if where == "warm-up" else 4) and table["error"].isna().all()


def test_a_pre_empted_job_goes_on_from_its_last_shard_and_sees_its_gpus(tmp_path):
    (tmp_path / "m.py").write_text(STOPPED_ONCE.format(call=5))
    line = f"run {SMALL} method=m.py:mine hydra/launcher=submitit_local device=cpu"
    finish(start(line, tmp_path / "out", env=os.environ | {"CUDA_VISIBLE_DEVICES": "3,5"}))
    table, calls = gpusep.load_results(tmp_path / "out"), (tmp_path / "calls").read_text().split()
    assert len(table) == 16 and table["status"].eq("ok").all()
    assert len(calls) == 8 + 2 + 1 and set(calls) == {"'3,5'"}  # two warm-ups, and the one that was cut short


@pytest.fixture
def submitted(monkeypatch):
    """What would have gone to submitit."""
    import submitit

    seen = {}

    def map_array(executor, function, overrides, *_):
        seen.update(jobs=len(overrides), **executor._executor.parameters)
        raise RuntimeError("killed")

    monkeypatch.setattr("hydra.core.singleton.Singleton.get_state", dict)  # a slow copy, for each job
    monkeypatch.setattr(submitit.AutoExecutor, "map_array", map_array)
    monkeypatch.setattr(submitit.SlurmExecutor, "affinity", classmethod(lambda cls: 2))
    return seen


@pytest.mark.parametrize(("more", "jobs"), [("", 256), ("hydra.launcher.array_parallelism=5000", 1000)])
def test_slurm_is_given_no_more_tasks_than_an_array_holds(cli, submitted, more, jobs):
    ended = cli(
        f"run {SMALL} method=unprocessed mixtures=1500 shard_size=1 hydra/launcher=slurm_gpu {more} out=out"
    )
    ended.failed("1500 mixture(s) were not run", "same command goes on")
    assert submitted["jobs"] == jobs


def test_a_short_time_limit_still_gets_its_warning_signal(cli, submitted):
    cli(f"run {SMALL} method=unprocessed hydra/launcher=slurm_gpu hydra.launcher.timeout_min=1 out=out")
    assert 0 < submitted["signal_delay_s"] < 60


CROWD = """
import os, subprocess, sys, time, torch
from gpusep.runtime.cores import sharing_cores

def threads():
    return len(os.listdir("/proc/self/task"))

x = torch.ones(2**20)
alone = threads()
rivals = [subprocess.Popen([sys.executable, "-c", "while 1: pass"]) for _ in range(4)]
try:
    with sharing_cores():
        for _ in range(20_000):
            x += 1
            if (crowded := threads()) >= alone + 5:  # the watcher, and two teams of two
                break
finally:
    for rival in rivals:
        rival.kill()
while threads() > alone:
    time.sleep(0.01)
print(crowded - alone, torch.get_num_threads())
"""


@pytest.mark.skipif(
    not Path("/proc/self/schedstat").exists() or os.cpu_count() < 2, reason="needs Linux and 2 cores"
)
def test_on_crowded_cores_openmp_gets_more_threads_than_cores_until_the_work_ends():
    two = sorted(os.sched_getaffinity(0))[:2]
    printed = subprocess.check_output(
        [sys.executable, "-c", CROWD],
        env=os.environ | {"OMP_NUM_THREADS": "2"},
        preexec_fn=lambda: os.sched_setaffinity(0, two),
        timeout=300,
    )
    assert printed.split() == [b"5", b"2"]
