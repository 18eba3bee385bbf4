"""Chunks that run side by side. The suite has one thread, so each test here takes more."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import gpusep
from gpusep import testing
from gpusep.runtime import chunks, threads
from gpusep.runtime.chunks import in_chunks
from gpusep.runtime.iterate import iterate
from gpusep.runtime.threads import afterwards, insist_on_being_alone, team_of
from gpusep.scenes.kinds import Room
from tests.material import agreement_db, mixtures

RATE = 8000
ONE_EACH = {"largest": chunks.CACHE_BYTES, "held": 1}


@pytest.fixture(autouse=True)
def as_the_library_computes():
    with torch.no_grad():
        yield


@pytest.mark.parametrize(("cores", "workers", "team"), [(2, 2, 1), (3, 3, 1), (9, 4, 2)])
def test_workers_share_out_the_threads_and_give_them_back(cores, workers, team):
    together, teams = threading.Barrier(workers, timeout=30), set()

    def double(x):
        together.wait()
        teams.update(
            map(int, re.findall(r"get_(?:num|max)_threads\(\) : (\d+)", torch.__config__.parallel_info()))
        )
        return 2 * x

    def of_a_new_thread():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(torch.get_num_threads).result()

    x, before, alive = torch.arange(36.0), of_a_new_thread(), threading.active_count()
    with team_of(cores):
        assert torch.equal(in_chunks(double, x, **ONE_EACH), 2 * x)
        assert torch.get_num_threads() == cores
    assert teams == {team} and of_a_new_thread() == before and threading.active_count() == alive


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("in_the_caller", [True, False])
def test_an_error_in_any_worker_stops_the_others_and_reaches_the_caller(error, in_the_caller):
    together, caller, begun, steps = threading.Barrier(2, timeout=30), threading.get_ident(), [], []

    def step(x):
        steps.append(time.sleep(0.01))
        return x

    def fails(x):
        begun.append(x)
        together.wait()
        if (threading.get_ident() == caller) == in_the_caller:
            raise error
        return iterate(step, x, times=1000)

    with team_of(2):
        with pytest.raises(error):
            in_chunks(fails, torch.arange(50.0), **ONE_EACH)
        assert torch.get_num_threads() == threads.workers(torch.device("cpu")) == 2
    assert len(begun) == 2 and len(steps) < 1000


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_every_worker_has_the_callers_mode(mode):
    together, seen = threading.Barrier(2, timeout=30), set()

    def work(x):
        together.wait()
        seen.add((torch.is_grad_enabled(), torch.is_inference_mode_enabled()))
        return x

    with team_of(2), mode():
        in_chunks(work, torch.arange(2), **ONE_EACH)
    assert seen == {(False, mode is torch.inference_mode)}


def test_work_that_must_be_alone_starts_again_in_the_caller_and_is_counted_once():
    alone, counted = [], []

    def work(x):
        afterwards(lambda: counted.append(int(x)))
        if x == 3:
            insist_on_being_alone()
            alone.append((threading.current_thread(), threading.active_count(), torch.get_num_threads()))
        return x + 1

    with team_of(2):
        assert in_chunks(work, torch.arange(6), **ONE_EACH).tolist() == [1, 2, 3, 4, 5, 6]
    assert alone == [(threading.current_thread(), threading.active_count(), 1)] and counted == [*range(6)]


def test_gradients_and_very_large_items_have_one_worker():
    teams = set()

    def work(x):
        teams.add(torch.get_num_threads())
        return x * x

    x = torch.arange(4.0).requires_grad_()
    with team_of(2):
        in_chunks(work, x, largest=chunks.SHARED_BYTES)
        with torch.enable_grad():
            in_chunks(work, x, **ONE_EACH).sum().backward()
    assert teams == {2} and x.grad.tolist() == [0, 2, 4, 6]


def test_a_users_source_model_is_called_by_their_own_thread(monkeypatch):
    monkeypatch.setattr(chunks, "CACHE_BYTES", 2**16)
    monkeypatch.setattr(chunks, "BYTES_AT_ONCE", 2**30)
    seen = set()

    def model(power):
        seen.add((threading.get_ident(), torch.get_num_threads(), len(power)))
        return 1 / (power + 1)

    with team_of(2):
        gpusep.separate(testing.example_images().sum(1), RATE, "auxiva", iterations=2, source_model=model)
    assert seen == {(threading.get_ident(), 2, 1)}


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("auto", {}),
        ("multistage", {}),
        ("fastmnmf", {"iterations": 5}),
        ("fastica", {"iterations": 5}),
        ("ilrma", {"iterations": 5, "wpe": True, "beamformer": "wpd"}),
    ],
)
def test_workers_give_what_one_thread_does(monkeypatch, method, options):
    x = mixtures(Room(sample_rate=RATE, noise_db=-25, duration=0.6), 3).mixture
    monkeypatch.setattr(chunks, "CACHE_BYTES", 2**12)  # so that every chunk is one item, either way
    monkeypatch.setattr(chunks, "BYTES_AT_ONCE", 2**30)
    shared, run = [], chunks.side_by_side
    monkeypatch.setattr(
        chunks, "side_by_side", lambda tasks, count: (shared.append(count), run(tasks, count))
    )
    with team_of(1):
        alone = gpusep.separate(x, RATE, method, 2, **options)
    assert max(shared) == 1
    with team_of(2):
        together = gpusep.separate(x, RATE, method, 2, **options)
    assert max(shared) == 2 and min(map(agreement_db, alone, together)) > 100
