import numpy as np
import pyroomacoustics as pra
import pytest
import torch
from nara_wpe.wpe import wpe_v6

import gpusep
from gpusep import api
from gpusep.bss.iterative_projection import iterative_projection
from gpusep.bss.wpe import wpe
from gpusep.dsp.stft import Stft
from gpusep.scenes.kinds import Anechoic, Room
from tests.material import agreement_db, mixtures

STFT = Stft(1024, 1024, 256)


def mean_sdr(batch, estimate, rate=10_000):
    return float(gpusep.score(batch.images[:, :, 0], estimate, rate)["sdr"].mean())


@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_iterative_projection_follows_its_equations(size):
    random = np.random.default_rng(0)
    W, A = (random.normal(size=(*shape, 2)) @ [1, 1j] for shape in [(size, size), (size, size, 40)])
    V = A @ A.conj().mT / 40
    found = iterative_projection(*(torch.tensor(M)[None, ..., None] for M in (W, V)))[0, ..., 0].numpy()
    for n in range(size):
        w = np.linalg.solve(W @ V[n], np.eye(size)[n])
        W[n] = w.conj() / np.sqrt((w.conj() @ V[n] @ w).real)
    phase = np.exp(1j * np.angle((found * W.conj()).sum(-1, keepdims=True)))  # a row's phase is free
    np.testing.assert_allclose(found, phase * W, atol=1e-4)


@pytest.mark.parametrize("sources", [2, 3])
@pytest.mark.parametrize(
    ("method", "options", "peer"),
    [
        ("auxiva", {}, pra.bss.auxiva),
        ("auxiva", {"contrast": "gauss"}, lambda X, n_iter: pra.bss.auxiva(X, n_iter=n_iter, model="gauss")),
        ("ilrma", {}, pra.bss.ilrma),
        ("fastmnmf", {}, pra.bss.fastmnmf2),
    ],
)
def test_baselines_are_as_good_as_pyroomacoustics(method, options, peer, sources):
    batch = mixtures(Room(duration=4, sources=sources, spacing=0.1, layouts=10), 10)
    np.random.seed(0)
    spectra = (peer(X.permute(2, 1, 0).cdouble().numpy(), n_iter=20) for X in STFT.forward(batch.mixture))
    theirs = STFT.inverse(torch.from_numpy(np.array([Y.T for Y in spectra])), 40_000)
    ours = gpusep.separate(batch.mixture, 10_000, method, nfft=1024, iterations=20, **options)
    assert mean_sdr(batch, ours) > mean_sdr(batch, theirs) - 0.3


@pytest.mark.parametrize(
    ("method", "sources", "mics"),
    [("auxiva", 2, 8), ("ilrma", 2, 3), ("fastmnmf", 2, 5), ("cacgmm", 2, 8), ("auto", 2, 4)]
    + [(method, 3, 2) for method in ("fastmnmf", "cacgmm", "auto")],
)
def test_talkers_and_microphones_may_differ_in_number(method, sources, mics):
    batch = mixtures(Room(duration=3, rt60=0.06, sources=sources, mics=mics, spacing=0.05), 2)
    unprocessed = gpusep.separate(batch.mixture, 10_000, "unprocessed", sources)
    gain = mean_sdr(batch, gpusep.separate(batch.mixture, 10_000, method, sources)) - mean_sdr(
        batch, unprocessed
    )
    assert gain > (4 if mics > sources else 2)


def test_wpe_agrees_with_nara_wpe():
    Y = Stft(256, 256, 64).forward(mixtures(Room(rt60=0.4, duration=3), 2).mixture)
    theirs = [wpe_v6(one.transpose(0, 1).cdouble().numpy(), 10, 3, 3).swapaxes(0, 1) for one in Y]
    assert agreement_db(theirs, wpe(Y, taps=10, delay=3, iterations=3)) > 50


def test_wpe_in_front_brings_a_talker_nearer_to_its_early_part():
    scene = {"scene.rt60": 0.5, "scene.sources": 1, "scene.mics": 4, "scene.spacing": 0.1}
    scene |= {"scene.duration": 10, "scene.sample_rate": 16_000}
    table = gpusep.study(
        {"method.wpe": [False, True]}, scene, method="unprocessed", reference="early", mixtures=2
    )
    without, with_wpe = table.groupby("wpe")["sdr"].mean()
    assert with_wpe > without + 4


def test_auto_leads_the_baselines_in_a_room():
    batch = mixtures(Room(rt60=0.25, layouts=3, spacing=0.15, duration=6), 3)
    others = (gpusep.separate(batch.mixture, 10_000, m, nfft=2048) for m in ("auxiva", "ilrma", "fastmnmf"))
    assert (
        mean_sdr(batch, gpusep.separate(batch.mixture, 10_000)) > max(mean_sdr(batch, y) for y in others) + 2
    )


@pytest.mark.parametrize("method", ["auto", "auxiva"])
def test_talkers_stay_in_their_outputs_through_a_long_recording(method, monkeypatch):
    monkeypatch.setattr(api, "PIECE_VALUES", 1)
    images = mixtures(Anechoic(duration=100, sample_rate=4000, spacing=0.08), 1).images[0].clone()
    images[0, :, 90_000:210_000] = 0  # silent for the whole of one piece
    done = []
    y = gpusep.separate(images.sum(0), 4000, method, progress=done.append)
    assert done == [0.25, 0.5, 0.75, 1]
    y = y[gpusep.score(images[:, 0], y, 4000, order=True)["order"]]
    for part, truth in zip(y.chunk(20, -1), images[:, 0].chunk(20, -1), strict=True):
        assert agreement_db(truth, part) > 12


@pytest.mark.parametrize("sources", [2, 3])
def test_pedersen_counts_the_talkers_itself(sources):
    angles = [0, 180, 90][:sources]
    batch = mixtures(Anechoic(pickup="directional", sources=sources, angles=angles, sample_rate=10_000), 1)
    y = gpusep.separate(batch.mixture, 10_000, "pedersen")
    assert y.shape[1] == sources
    ideal = gpusep.separate(batch.mixture, 10_000, "oracle_ibm", images=batch.images)
    assert mean_sdr(batch, y) > mean_sdr(batch, ideal) - 6


def test_a_wrong_count_stays_in_the_table_and_other_geometries_are_marked():
    scene = {"scene.angles": [60, 60], "scene.duration": 1, "method": "pedersen", "mixtures": 1}
    table = gpusep.study({"scene": ["anechoic"], "scene.pickup": ["directional", "omni"]}, scene)
    assert table.groupby("pickup")["outside_assumptions"].all().to_dict() == {
        "directional": False,
        "omni": True,
    }
    one_direction = table[table["pickup"] == "directional"]
    assert one_direction["sources_found"].tolist() == [1, 1]
    missing = one_direction[one_direction["sdr"].isna()]
    assert missing["error"].tolist() == ["the output is silent"]
    assert missing["unprocessed_sdr_gain"].abs().max() < 1e-6
