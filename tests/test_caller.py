"""The library leaves its caller's process as it found it."""

import platform
import subprocess
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import gpusep
from gpusep.metrics.scorer import Match
from gpusep.runtime import memory
from gpusep.testing import example_images

X = example_images()[0].sum(0)
SMALL = {"scene": "anechoic", "scene.duration": 0.3, "mixtures": 2}
PROBE = """
import ctypes, resource, gpusep, torch
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
def is_mapped(size):  # the flag in the header of glibc's block
    return bool(ctypes.c_size_t.from_address(libc.malloc(size) - 8).value & 2)
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
torch.ones(2**27).sum()
before, x = peak(), torch.randn(2, 8000)
gpusep.score(x, gpusep.separate(x, 8000, "auxiva"), 8000)
gpusep.study({"scene.duration": [0.3]}, scene="anechoic", method="auxiva", mixtures=2)
print(is_mapped(100 * 2**20), peak() >= before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the allocator is not glibc's")
def test_the_allocator_and_the_peak_of_memory_stay_as_they_were():
    assert subprocess.check_output([sys.executable, "-c", PROBE], text=True).split() == ["True", "True"]


def test_a_command_gets_a_large_mmap_threshold_from_an_older_glibc_too(monkeypatch):
    accepted = {}

    def mallopt(option, value):
        if option != -3 or value <= 32 * 2**20:
            accepted[option] = value

    monkeypatch.setattr(memory, "_glibc", lambda: SimpleNamespace(mallopt=mallopt))
    monkeypatch.setattr(memory, "_owns_process", False)
    memory.take_over_process()
    assert accepted[-3] == 32 * 2**20


@pytest.mark.parametrize("raises", [False, True])
def test_a_module_runs_in_eval_mode_and_ends_in_its_own(raises):
    class Net(torch.nn.Sequential):
        def forward(self, x):
            assert not any(module.training for module in self.modules()) and not raises
            return x

    net = Net(torch.nn.Dropout(), torch.nn.BatchNorm1d(2).eval())
    with pytest.raises(AssertionError) if raises else torch.enable_grad():
        gpusep.separate(X, 8000, net)
    assert [module.training for module in net.modules()] == [True, True, False]


def test_a_module_stays_on_its_device():
    from gpusep.io.usercode.code import user_code

    net = torch.nn.Conv1d(2, 2, 1)
    with user_code(net).ready(net, torch.device("meta")) as moved:
        assert moved.weight.is_meta and net.weight.is_cpu


def test_a_callable_dataclass_is_a_method_and_a_metric():
    @dataclass
    class Scale:
        gain: float

        def __call__(self, x, estimate=None):
            return self.gain * x if estimate is None else self.gain

    torch.testing.assert_close(gpusep.separate(X, 8000, Scale(2.0)), 2 * X)
    table = gpusep.study({"mixtures": [1, 2]}, SMALL, method=Scale(2.0), metrics=["sdr", Scale(3.0)])
    assert table["Scale"].tolist() == [3.0] * 4


@pytest.mark.parametrize("set_by", ["the caller", "the method"])
def test_a_users_code_sees_and_sets_the_callers_flags(set_by):
    matmul, seen = torch.backends.cuda.matmul, []

    def mine(x):
        matmul.allow_tf32 = matmul.allow_tf32 or set_by == "the method"
        seen.append((matmul.allow_tf32, torch.get_float32_matmul_precision()))
        return x

    def flag(reference, estimate):
        return matmul.allow_tf32

    matmul.allow_tf32 = set_by == "the caller"
    try:
        gpusep.separate(X, 8000, mine)
        table = gpusep.study(None, SMALL, method=mine, metrics=[flag])
        assert set(seen) == {(True, "high")} and table["flag"].eq(1).all() and matmul.allow_tf32
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize(("kind", "default"), [("dtype", torch.float64), ("device", torch.device("meta"))])
def test_a_callers_default_changes_no_result_and_holds_in_their_own_code(kind, default):
    get_default, set_default = (getattr(torch, f"{verb}_default_{kind}") for verb in ("get", "set"))
    seen = []

    def mine(x):
        seen.append(get_default())
        return x

    def results():
        outputs = [gpusep.separate(X, 8000, method, "auto") for method in ("auto", "multistage", mine)]
        batch = next(iter(gpusep.mixtures({"scene.duration": 0.3}, scene="whamr", batch_size=1)))
        return *outputs, gpusep.score(X, outputs[0], 8000, "stoi")["stoi"], batch.mixture

    expected = results()
    set_default(default)
    try:
        found = results()
        assert seen[-1] == get_default() == default
    finally:
        set_default(torch.float32 if kind == "dtype" else None)
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


class OffTheDefaultDevice(TorchDispatchMode):
    """A stray meta tensor need not raise: as an index, it gives whatever the memory held."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        strays = [x for x in tree_leaves(result) if isinstance(x, torch.Tensor) and x.is_meta and x.numel()]
        assert not strays, function
        return result


CALLS = {
    "separate": lambda: gpusep.separate(X, 8000, "auxiva", mic_positions=[[0, 0, 0], [0.02, 0, 0]]),
    "beamform": lambda: gpusep.beamform(X.numpy(), X.numpy(), 8000),
    "score": lambda: gpusep.score(X.numpy(), X.flip(0).numpy(), 8000, align=True),
    "room_responses": lambda: gpusep.room_responses([5, 4, 3], [[1, 1, 1]], [[2, 2, 2]], 8000, rt60=0.1),
    "mixtures": lambda: next(iter(gpusep.mixtures({"scene.duration": 0.3}, batch_size=2))),
    "study": lambda: gpusep.study(None, SMALL | {"scene": "room", "scene.rt60": 0.083}, method="auxiva"),
    "check_method": lambda: gpusep.check_method("unprocessed"),
}


@pytest.mark.parametrize("name", CALLS)
def test_nothing_is_made_on_the_callers_default_device(name):
    with torch.device("meta"), OffTheDefaultDevice():
        CALLS[name]()


def test_a_fault_in_scoring_a_stand_in_is_not_swallowed(monkeypatch):
    monkeypatch.setattr(Match, "scores", lambda *_: 1 / 0)
    with pytest.raises(gpusep.InputError, match="ZeroDivisionError"):
        gpusep.study(None, SMALL, method="unprocessed")
