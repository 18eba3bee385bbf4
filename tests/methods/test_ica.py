import numpy as np
import pytest
import torch
from scipy.signal import lfilter

import gpusep
from gpusep.bss.desprit import desprit
from gpusep.bss.infomax import infomax
from gpusep.bss.permutation import align, in_order, shares
from gpusep.bss.whitening import Whitened
from gpusep.dsp.assignment import best_order
from gpusep.dsp.linalg import matmul, transform
from gpusep.dsp.resample import resample
from gpusep.dsp.stft import Stft
from gpusep.methods.anechoic.ebs import energetic_bins
from gpusep.methods.registry import method_class
from gpusep.methods.spectral import WantedOutputs
from gpusep.scenes.kinds import Anechoic, Room
from tests.material import mixtures

RIVALS = ["fdica", "vica", "fastica", "jade", "sobi"]
STFT = Stft(512, 512, 128)


def crosstalk_db(G):
    """Of ``(..., output, source)`` gains: the worst output's leak, after matching."""
    P = G.abs().square()
    own = P.gather(-1, best_order(P / P.sum(-1, keepdim=True))[..., None])[..., 0]
    return float(10 * (P.sum(-1) / own - 1).log10().max())


def sdr(method, sweep=None, count=4, **scene):
    settings = {f"scene.{key}": value for key, value in scene.items()}
    return gpusep.study(
        sweep, {"scene": "anechoic", **settings}, method=method, mixtures=count, metrics=["sdr"]
    )


@pytest.mark.parametrize("method", RIVALS)
@pytest.mark.parametrize(("sources", "mics"), [(2, 2), (3, 3), (4, 4), (2, 4)])
def test_each_ica_recovers_a_known_mixing_matrix(method, sources, mics):
    random = np.random.default_rng(0)
    white = random.normal(size=(sources, 3, 20_000, 2)) @ [1, 1j]
    loudness = np.repeat(random.exponential(size=(sources, 3, 500)), 40, -1)
    S = [lfilter([1], [1, -0.8 * 1j**n], white[n]) * loudness[n] for n in range(sources)]
    H = torch.from_numpy(random.normal(size=(1, mics, sources, 3, 2)) @ [1, 1j])
    X = transform(H, torch.from_numpy(np.array([S]))).cfloat()
    whitened = Whitened.of(X, sources)
    B = method_class(method)().unmixing(whitened, X, WantedOutputs(16_000, (0,) * sources))
    assert crosstalk_db(matmul(matmul(B.cdouble(), whitened.V), H).movedim(-1, 1)) < -20


def test_infomax_recovers_a_known_real_matrix():
    s = mixtures(Anechoic(), 3).images[:, :, 0]
    A = torch.tensor([[1.5, 1.43], [0.5, 0.57]])
    assert crosstalk_db(infomax(A @ s) @ A) < -35


@pytest.mark.parametrize("angles", [(40, 110), (30, 90, 140), (35, 65, 100, 150)])
def test_desprit_finds_known_angles(angles):
    X = STFT.forward(mixtures(Anechoic(sources=len(angles), angles=angles, distance=20), 4).mixture)
    found = desprit(X, 16_000, 0.02, len(angles)).arccos().rad2deg()
    np.testing.assert_allclose(found, [angles] * 4, atol=2)


@pytest.mark.parametrize("sources", [3, 4])
@pytest.mark.parametrize("mixing", ["time", "per_bin"])
def test_desprit_misses_no_talker(sources, mixing):
    table = sdr("ebs", count=24, sources=sources, mixing=mixing)
    angles = table.groupby("mixture")[["angle", "angle_estimate"]].transform(np.sort)
    assert (angles["angle"] - angles["angle_estimate"]).abs().max() < 6


def test_desprit_is_not_misled_by_the_empty_bands_of_telephone_speech():
    narrow = mixtures(Anechoic(sources=3, angles=(30, 90, 140), distance=20, sample_rate=8000), 4).mixture
    wide = resample(narrow, 8000, 16_000)
    in_16_bits = (wide / wide.abs().max() * 2**15).round()
    found = desprit(STFT.forward(in_16_bits), 16_000, 0.02, 3).arccos().rad2deg()
    np.testing.assert_allclose(found, [(30, 90, 140)] * 4, atol=2)


def test_alignment_by_correlation_undoes_a_shuffle_and_leaves_its_input_alone():
    S = STFT.forward(mixtures(Anechoic(sources=3, duration=6), 2).images[:, :, 0])
    shuffle = torch.rand(2, 257, 3, generator=torch.Generator().manual_seed(0)).argsort()
    activity = shares(in_order(S, shuffle)).transpose(1, 2).contiguous().transpose(1, 2)
    before = activity.clone()
    undone = shuffle.gather(-1, align(activity))
    assert (undone == undone.mode(1, keepdim=True).values).all(-1).float().mean() > 0.93
    assert torch.equal(activity, before)


def test_the_selected_bins_are_the_lowest_that_reach_p():
    X = torch.tensor([100, 10, 10, 30, 50.0]).sqrt().cfloat().view(1, 1, 5, 1)
    assert [energetic_bins(X, p)[0].nonzero().flatten().tolist() for p in (1, 15, 100)] == [
        [1],
        [1, 2],
        [1, 2, 3, 4],
    ]


@pytest.mark.parametrize("mics", [2, 4])
def test_ebs_separates_and_reports_what_it_estimated(mics):
    table = sdr("ebs", mics=mics)
    assert table["sdr"].mean() > 22
    assert (table["angle_estimate"] - table["angle"]).abs().max() < 2.5  # 1° of it is parallax
    assert table["selected_bins"].between(1, 30).all()
    assert (table["energy_percent"] == 20).all()


def test_ebs_falls_back_on_desprit_when_no_bin_passes_the_gate():
    table = sdr("ebs", {"method.gate": [0]}, angles=[50, 130], distance=50)
    assert table["sdr"].min() > 15


def test_the_exact_narrow_band_model_is_easier():
    means = (
        sdr("ebs", {"scene.mixing": ["per_bin", "time"]}, count=24, sources=3).groupby("mixing")["sdr"].mean()
    )
    assert means["per_bin"] > max(25, means["time"] + 5)


@pytest.mark.parametrize(
    ("sources", "noise_db", "lead"), [(2, None, 3), (3, None, 3), (3, -60, 2), (3, -40, 3)]
)
def test_refining_beats_ica_on_every_bin(sources, noise_db, lead):
    table = sdr("ebs", {"method": ["ebs_refined", "vica"]}, count=24, sources=sources, noise_db=noise_db)
    means = table.groupby("method")["sdr"].mean()
    assert means["ebs_refined"] > means["vica"] + lead


@pytest.mark.parametrize("method", RIVALS)
def test_the_rivals_work_in_a_room_with_no_known_spacing(method):
    batch = mixtures(Room(rt60=0.06), 2)
    y = gpusep.separate(batch.mixture, 10_000, method, nfft=512)
    assert gpusep.score(batch.images[:, :, 0], y, 10_000)["sir"].mean() > 7
