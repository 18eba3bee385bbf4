"""Compiled steps against the same steps as they stand, and the choice between the two."""

import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

import gpusep
from gpusep import testing
from gpusep.io.usercode.ownership import is_own
from gpusep.runtime import compiled_step, compiling
from gpusep.runtime.chunks import CACHE_BYTES, in_chunks
from gpusep.runtime.compiling import expecting
from gpusep.runtime.iterate import iterate
from gpusep.runtime.threads import team_of
from gpusep.scenes.kinds import Room
from tests.material import agreement_db, mixtures

RATE = 8000
needs_a_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="there is no C++ compiler")


@pytest.fixture(autouse=True)
def fresh_accounts(monkeypatch):
    monkeypatch.setattr(compiling, "_accounts", {})


@pytest.fixture
def graphs(monkeypatch):
    """Those that reach the compiler, which here runs each as it was traced."""
    from torch._dynamo.backends.common import aot_autograd

    seen, compile = [], torch.compile

    def backend(graph, _):
        seen.append(graph)
        return graph

    def traced(function, options, **rest):
        return compile(function, backend=aot_autograd(fw_compiler=backend), **rest)

    monkeypatch.setattr(torch, "compile", traced)
    return seen


def both_ways(monkeypatch, method, mics, talkers, shapes=((2, 1.0),), **options):
    """The worst agreement over batches of these sizes and durations."""
    scene = Room(sample_rate=RATE, mics=mics, sources=talkers, noise_db=-25, duration=2)
    x, worst = mixtures(scene, 3).mixture, []
    for count, seconds in shapes:
        outputs = []
        for choice in ("never", "always"):
            monkeypatch.setenv("GPUSEP_COMPILE", choice)
            clip = x[:count, :, : int(seconds * RATE)]
            outputs.append(gpusep.separate(clip, RATE, method, talkers, **options))
        worst += map(agreement_db, *outputs)
    assert any(account.compiled for account in compiling._accounts.values())
    return min(worst)


@pytest.mark.parametrize(
    ("method", "mics", "talkers", "options"),
    [
        ("auxiva", 3, 3, {"contrast": "gauss"}),
        ("overiva", 3, 2, {"update": "iss"}),
        ("ilrma_t", 3, 2, {"iterations": 10}),
        ("fastmnmf", 2, 3, {"iterations": 10}),
        ("auto", 2, 2, {}),
    ],
)
def test_a_step_that_is_traced_on_real_numbers_agrees_with_itself(
    monkeypatch, graphs, method, mics, talkers, options
):
    assert both_ways(monkeypatch, method, mics, talkers, **options) > testing.SAME_DB
    assert len(graphs) == len(compiling._accounts)
    for graph in graphs:
        values = [node.meta.get("val") for node in graph.graph.nodes]
        assert not any(isinstance(value, torch.Tensor) and value.is_complex() for value in values)


@needs_a_compiler
def test_a_compiled_step_agrees_with_itself_and_serves_every_batch_and_length(monkeypatch):
    from torch._dynamo.utils import counters

    before, shapes = counters["stats"]["unique_graphs"], ((1, 1.5), (3, 1.5), (2, 2), (1, 0.7))
    assert both_ways(monkeypatch, "ilrma", 2, 2, shapes, nfft=256) > testing.SAME_DB
    assert counters["stats"]["unique_graphs"] == before + 1


@needs_a_compiler
def test_workers_leave_compiling_to_the_caller_also_for_a_length_that_needs_it_again(monkeypatch):
    monkeypatch.setenv("GPUSEP_COMPILE", "always")
    compilers, compile_for = [], compiled_step.CompiledStep.compile_for

    def noted(self, state, data, frames):
        compilers.append((frames, threading.current_thread(), torch.get_num_threads()))
        compile_for(self, state, data, frames)

    def work(x, meet):
        meet()
        return iterate(centred, x, times=3, frames=x.shape[-1])

    monkeypatch.setattr(compiled_step.CompiledStep, "compile_for", noted)
    for frames, meet in ((50, bool), (70, threading.Barrier(2, timeout=60).wait), (5000, bool)):
        x = torch.rand(4, frames)
        with team_of(2), torch.no_grad():
            found = in_chunks(partial(work, meet=meet), x, largest=CACHE_BYTES)
        torch.testing.assert_close(found, centred(x))
    assert compilers == [(frames, threading.current_thread(), 1) for frames in (50, 5000)]


@needs_a_compiler
def test_steps_that_differ_only_in_an_option_share_no_code_from_the_cache(monkeypatch):
    monkeypatch.setenv("GPUSEP_COMPILE", "always")
    found = [iterate(torch.mul, torch.ones(1, 50), factor, times=2, frames=50) for factor in (2, 3)]
    assert [x.mean() for x in found] == [4, 9]


def centred(x):
    return x - x.mean(-1, keepdim=True)


def doubling(x):
    return (x + x) * 1


@pytest.fixture
def compiled_calls(monkeypatch):
    """How many steps each call that was to be compiled had. Any job is looked at."""
    calls = []

    class Counted:
        def __init__(self, step, state, data):
            pass

        def compile_for(self, state, data, frames):
            pass

        def repeated(self, state, data, times, frames):
            calls.append(times)
            return state

    monkeypatch.setattr(compiled_step, "CompiledStep", Counted)
    monkeypatch.setenv("GPUSEP_COMPILE", "auto")
    return calls


def test_only_a_long_job_is_compiled(compiled_calls):
    x = torch.ones(2, 100_000)
    with expecting(1000):
        assert iterate(doubling, x, times=20, frames=100_000)[0, 0] == 2**20
    assert not compiled_calls
    with expecting(10**6):
        iterate(doubling, x, times=20, frames=100_000)
    iterate(doubling, x[:1, :50], times=3, frames=50)
    assert compiled_calls == [20, 3]


def test_a_callers_own_loop_is_compiled_once_it_has_run_long(compiled_calls, monkeypatch):
    monkeypatch.setattr(compiling, "FEWEST_BYTES", 0)
    monkeypatch.setattr(compiling, "BYTES_FOR_A_LINE", 1000 // torch.get_num_threads())
    for _ in range(100):
        iterate(doubling, torch.ones(1, 100), times=4, frames=100)
    assert 50 < len(compiled_calls) < 70


def test_a_sweep_and_a_batch_say_how_much_is_to_come(monkeypatch):
    seen = []
    monkeypatch.setattr(compiling, "_repays", lambda *_: seen.append(compiling._items_to_come.get()))
    monkeypatch.setenv("GPUSEP_COMPILE", "auto")
    gpusep.separate(testing.example_images().sum(1)[:2], RATE, "auxiva")
    assert seen == [2]
    gpusep.study({"scene.duration": [0.3]}, method="auxiva", mixtures=5, batch_size=2, metrics=["sdr"])
    assert seen[1:] == [1, 5, 3, 1]  # the first warms up


def test_a_callers_own_threads_compile_a_step_once(compiled_calls, monkeypatch):
    made = []
    monkeypatch.setattr(compiled_step.CompiledStep, "__init__", lambda *_: made.append(time.sleep(0.2)))
    monkeypatch.setenv("GPUSEP_COMPILE", "always")
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda x: iterate(doubling, x, times=3, frames=5), torch.ones(2, 1, 5)))
    assert len(made) == 1 and compiled_calls == [3, 3]


def test_gradients_are_never_compiled(compiled_calls, monkeypatch):
    monkeypatch.setenv("GPUSEP_COMPILE", "always")
    x = torch.ones(1, 3, requires_grad=True)
    iterate(doubling, x, times=3, frames=3).sum().backward()
    assert x.grad.tolist() == [[8, 8, 8]] and not compiled_calls


def test_a_machine_with_no_compiler_runs_a_long_job_as_it_stands_and_keeps_its_flags(tmp_path, monkeypatch):
    program = """
import torch
from gpusep.runtime.compiling import expecting
from gpusep.runtime.iterate import iterate
step = lambda x: (x + x) * 1
with expecting(10**12):
    print([iterate(step, torch.ones(2, 50), times=3, frames=50).mean().item() for _ in range(2)])
assert torch.distributions.Distribution._validate_args
"""
    for name, value in {
        "CXX": "no-such-compiler",
        "TORCHINDUCTOR_CACHE_DIR": tmp_path,
        "GPUSEP_COMPILE": "",
    }.items():
        monkeypatch.setenv(name, str(value))
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert ended.stdout.strip() == "[8.0, 8.0]" and ended.stderr.count("goes on uncompiled") == 1


def test_any_failure_to_compile_leaves_a_long_job_running(monkeypatch):
    def fails(*_):
        raise NotADirectoryError("no room for the cache")

    monkeypatch.setattr(compiled_step, "CompiledStep", fails)
    monkeypatch.setenv("GPUSEP_COMPILE", "auto")
    with expecting(10**12), pytest.warns(UserWarning, match="uncompiled.*no room"):
        assert iterate(doubling, torch.ones(1, 5), times=3, frames=5).mean() == 8


def test_compiling_is_left_out_of_a_methods_seconds(compiled_calls, monkeypatch):
    hours, real = [], time.perf_counter
    monkeypatch.setattr(time, "perf_counter", lambda: real() + 3600 * len(hours))
    monkeypatch.setattr(compiled_step.CompiledStep, "__init__", lambda *_: hours.append(1))
    monkeypatch.setenv("GPUSEP_COMPILE", "always")
    table = gpusep.study({"method.nfft": [64, 128]}, {"scene.duration": 0.3}, method="auxiva", mixtures=1)
    assert len(hours) == 2 and table["seconds"].between(0, 1800).all()


def test_compiled_code_is_no_input_of_a_users_method(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    assert is_own(tmp_path / "cache.npy") and not is_own(tmp_path / "cache" / "3l" / "kernel.py")


def test_an_unknown_choice_is_refused_before_anything_is_stored(sweep, monkeypatch, tmp_path):
    monkeypatch.setenv("GPUSEP_COMPILE", "yes")
    sweep().refused("auto, always or never")
    assert not list(tmp_path.rglob("*.parquet"))
