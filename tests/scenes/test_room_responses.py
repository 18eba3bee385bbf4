import subprocess
import sys

import numpy as np
import pyroomacoustics as pra
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyroomacoustics.experimental import measure_rt60
from scipy.signal import butter, sosfilt

import gpusep
from gpusep.runtime import chunks
from gpusep.scenes.acoustics.reverberation import measure_t30
from tests.material import agreement_db

SIZE, SOURCES = [5, 4, 3], [[1, 1, 1.5], [3.5, 2.5, 1.2]]
MICS = [[2.4, 2.1, 1.4], [2.5, 2.1, 1.4], [2.4, 2.2, 1.4]]
WALLS = ("west", "east", "south", "north", "floor", "ceiling")


def peer(size, sources, mics, rate, absorption, taps, at_source=None, at_mic=None):
    materials = pra.make_materials(**dict(zip(WALLS, np.resize(absorption, 6).tolist(), strict=True)))
    order = int(343 * taps / rate * np.linalg.norm(1 / np.array(size))) + 4
    room = pra.ShoeBox(size, fs=rate, materials=materials, max_order=order)
    room.add_microphone_array(np.transpose(mics), directivity=at_mic)
    for source in sources:
        room.add_source(source, directivity=at_source)
    pra.constants.set("rir_hpf_enable", False)
    try:
        room.compute_rir()
    finally:
        pra.constants.set("rir_hpf_enable", True)
    h = np.array([[np.pad(path, (0, taps))[:taps] for path in paths] for paths in room.rir]).swapaxes(0, 1)
    return sosfilt(butter(1, 50, "highpass", fs=rate, output="sos"), h)


def worst_agreement(expected, found, rate):
    f = np.fft.rfftfreq(found.shape[-1], 1 / rate)
    E, F = (np.fft.rfft(h)[..., (f >= 100) & (f <= 0.375 * rate)] for h in (expected, np.asarray(found)))
    return min(agreement_db(E[path], F[path]) for path in np.ndindex(E.shape[:-1]))


def t30(h, rate):
    return np.mean([measure_rt60(path.astype(float), rate, decay_db=30) for path in np.vstack(h.numpy())])


@given(st.integers(0, 10_000), st.sampled_from([8000, 16_000, 44_100]), st.booleans())
def test_any_room_agrees_with_pyroomacoustics(seed, rate, by_wall):
    random = np.random.default_rng(seed)
    size, absorption = random.uniform([3, 3, 2.5], [10, 8, 4]), random.uniform(0.1, 1, 6 if by_wall else ())
    sources, mics = size * random.uniform(0.02, 0.98, (2, 2, 3))
    h = gpusep.room_responses(size, sources, mics, rate, absorption=absorption, seconds=0.15)
    assert worst_agreement(peer(size, sources, mics, rate, absorption, h.shape[-1]), h, rate) > 45


def test_a_whole_response_at_sabines_absorption_agrees_with_pyroomacoustics():
    h = gpusep.room_responses([8, 6, 3], SOURCES, MICS[:1], 8000, rt60=0.4, absorption="sabine")
    expected = peer([8, 6, 3], SOURCES, MICS[:1], 8000, pra.inverse_sabine(0.4, [8, 6, 3])[0], 7000)
    assert worst_agreement(expected, np.pad(h, [(0, 0), (0, 0), (0, 7000 - h.shape[-1])]), 8000) > 45


def test_directional_talkers_and_microphones_agree_with_pyroomacoustics():
    ways = [pra.DirectionVector(40, 70), pra.DirectionVector(200, 100)]
    talker, mic = pra.CardioidFamily(ways[0], p=0.5), pra.CardioidFamily(ways[1], p=0.25)
    patterns = {
        "source_patterns": [[0.5, *0.5 * ways[0].unit_vector]] * 2,
        "mic_patterns": [[0.25, *0.75 * ways[1].unit_vector]] * 3,
    }
    h = gpusep.room_responses(SIZE, SOURCES, MICS, 8000, absorption=0.4, seconds=0.15, **patterns)
    assert worst_agreement(peer(SIZE, SOURCES, MICS, 8000, 0.4, 1200, talker, mic), h, 8000) > 45
    assert worst_agreement(peer(SIZE, SOURCES, MICS, 8000, 0.4, 1200, None, mic), h, 8000) < 10


def test_a_direct_path_is_40_samples_late_with_a_gain_of_1_at_a_metre():
    (h,) = gpusep.room_responses([9, 9, 9], [[1, 4, 4]], [[1 + 343 / 160, 4, 4]], 16_000, rt60=0)[0]
    assert h.argmax() == 100 + 40
    assert h.max() == pytest.approx(160 / 343, rel=0.03)


@pytest.mark.parametrize("rt60", [0.04, 0.06, 0.1, 0.2, 0.4, 0.8, 1.5])
@pytest.mark.parametrize("size", [SIZE, [6.5, 4.5, 2.8]])
def test_rooms_ring_as_long_as_asked(size, rt60):
    h = gpusep.room_responses(size, SOURCES, MICS, 10_000, rt60=rt60)
    assert t30(h, 10_000) == pytest.approx(rt60, rel=0.021)
    assert measure_t30(h, 10_000).mean() == pytest.approx(t30(h, 10_000), rel=1e-3)


@pytest.mark.parametrize("decay", [{"rt60": [0.3, 0, 0.06, 0.28]}, {"absorption": [0.3, 1, 0.75, 0.32]}])
@pytest.mark.parametrize("room", [2**16, 2**30])
def test_a_batch_equals_each_room_alone_however_it_is_cut_up(decay, room, monkeypatch):
    sizes, ((name, values),) = [SIZE, [4, 3, 2.5], [6, 5, 3], [9, 4, 3]], decay.items()
    alone = [
        gpusep.room_responses(s, SOURCES, MICS, 8000, **{name: v}) for s, v in zip(sizes, values, strict=True)
    ]
    monkeypatch.setattr(chunks, "CACHE_BYTES", room)
    together = gpusep.room_responses(sizes, SOURCES, MICS, 8000, **decay)
    assert together.shape[:3] == (4, 2, 3) and len({h.shape for h in alone}) == 4
    for h, own in zip(together, alone, strict=True):
        assert agreement_db(own, h[..., : own.shape[-1]]) > 90 and not h[..., own.shape[-1] :].any()


def test_it_returns_the_kind_and_the_batch_that_it_was_given():
    h = gpusep.room_responses(
        np.array(SIZE), np.tile(SOURCES, (2, 1, 1, 1)), MICS, 8000, rt60=[0.1, 0.2], seconds=1
    )
    assert isinstance(h, np.ndarray) and h.shape == (2, 2, 2, 3, 8000)
    six = gpusep.room_responses(
        torch.tensor([SIZE] * 6), SOURCES, MICS, 8000, absorption=np.linspace(0.5, 1, 6)
    )
    assert (six.square().sum((1, 2, 3)).diff() < 0).all()


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({"rt60": None}, "either rt60"),
        ({"absorption": 0.3}, "either rt60"),
        ({"absorption": "eyring"}, "sabine"),
        ({"rt60": 300}, "between 0 and 5"),
        ({"rt60": 0.002}, "no absorption"),
        ({"rt60": 0.05, "absorption": "sabine"}, "0.103 s at least"),
        ({"rt60": None, "absorption": 0}, "would ring"),
        ({"rt60": None, "absorption": 0, "seconds": 60}, "limit"),
        ({"rt60": [0.1, 0.2], "size": [SIZE] * 3}, "broadcast"),
        ({"size": [5, 4]}, r"size must be \(..., 3\)"),
        ({"sources": [1, 1, 1]}, r"\(..., source, 3\)"),
        ({"sources": [[1, 1, np.nan]]}, "finite"),
        ({"sources": [[1, 7, 1]]}, "source 0 at .* is outside"),
        ({"sources": MICS}, "within 0.01 m"),
    ],
)
def test_bad_input_names_its_cause(changed, words):
    usual = {"size": SIZE, "sources": SOURCES, "mics": MICS, "sample_rate": 8000, "rt60": 0.2}
    with pytest.raises(gpusep.InputError, match=words):
        gpusep.room_responses(**usual | changed)


def test_a_callers_autocast_changes_nothing_and_the_result_can_join_a_graph():
    with torch.autocast("cpu"):
        h = gpusep.room_responses(SIZE, SOURCES, MICS, 8000, rt60=0.2)
    assert torch.equal(h, gpusep.room_responses(SIZE, SOURCES, MICS, 8000, rt60=0.2))
    (h * (gain := torch.ones(1, requires_grad=True))).square().sum().backward()
    assert gain.grad > 0


def test_it_needs_only_torch():
    call = f"gpusep.room_responses({SIZE}, {SOURCES}, {MICS}, 8000, rt60=0.2)"
    program = f"import gpusep, sys; {call}; print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert not imported & {"scipy", "pandas", "pyroomacoustics", "av", "soundfile", "hydra"}
