from functools import cache

import numpy as np
import pyroomacoustics as pra
import pytest
import torch
from torch.nn.functional import pad

import gpusep
from gpusep import testing
from gpusep.bss.source_models import Nmf
from gpusep.bss.updates import updated
from gpusep.bss.whitening import Whitened
from gpusep.dsp.stft import Stft
from gpusep.methods.iva.ilrma import Ilrma
from gpusep.methods.iva.ilrma_t import IlrmaT
from gpusep.methods.iva.online_auxiva import OnlineAuxIva
from gpusep.methods.iva.overiva import OverIva
from gpusep.methods.iva.start import iva_start
from gpusep.methods.spatial_models.ar_fastmnmf import ArFastMnmf
from gpusep.methods.spatial_models.fastmnmf import FastMnmf
from gpusep.methods.spectral import WantedOutputs
from gpusep.scenes.kinds import Anechoic, Room, SmsWsj
from tests.material import agreement_db, mixtures
from tests.oracles import arrays as oracle

RATE = 4000
TWO = WantedOutputs(RATE, (0, 0))
UPDATED = ["auxiva", "ilrma", "overiva", "ilrma_t", "fastmnmf", "ar_fastmnmf", "online_auxiva"]
either_update = pytest.mark.parametrize("update", ["ip", "iss"])


@cache
def room(count=1, reference="image", **options):
    scene = {"sample_rate": RATE, "duration": 4, "spacing": 0.2, "rt60": 0.15} | options
    return mixtures(Room(**scene), count, reference=reference)


def spectra(mics):
    return Stft(128, 128, 32).forward(room(mics=mics, noise_db=-20).mixture)


def in_numpy(tensor):
    return tensor[0].to(torch.cdouble if tensor.is_complex() else torch.double).numpy()


def by_bin(tensor, axis):
    return np.moveaxis(in_numpy(tensor), axis, 0)


def sdr(batch, method, **options):
    y = gpusep.separate(batch.mixture, RATE, method, 2, **options)
    return float(gpusep.score(batch.references[:, :, 0], y, RATE, ["sdr"])["sdr"].mean())


@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_source_steering_follows_its_equations(size):
    random = np.random.default_rng(0)
    W, X = (random.normal(size=(1, size, columns, 2)) @ [1, 1j] for columns in (size, 40))
    weights = random.uniform(0.1, 1, (1, size, 40))
    V = oracle.weighted_covariance(X, weights[0])
    found = updated(torch.tensor(W)[..., None], torch.tensor(V)[None, ..., None], "iss")
    assert agreement_db(oracle.steered(W, X, weights), found[..., 0]) > 80


@either_update
def test_with_a_background_either_update_ends_where_the_likelihood_is_flat(update):
    random = torch.Generator().manual_seed(0)
    A, W = (torch.randn(shape, dtype=torch.cdouble, generator=random) for shape in [(3, 4, 12), (2, 4)])
    V, C = (A @ A.mH).split(2)
    W = W[None, ..., None]
    for _ in range(300):
        W = updated(W, V[None, ..., None], update, C[..., None])
    W, C = W[0, ..., 0], C[0]
    mixing = C @ W.mH @ torch.linalg.inv(W @ C @ W.mH)
    assert agreement_db(mixing.T, (V @ W.conj()[..., None])[..., 0]) > 60


@pytest.mark.parametrize("contrast", ["laplace", "gauss"])
def test_auxiva_by_steering_agrees_with_torchiva(contrast):
    torchiva = pytest.importorskip("torchiva")
    model = getattr(torchiva.models, f"{contrast.title()}Model")()
    x, stft = room(mics=2, noise_db=-20).mixture, Stft(256, 256, 64)
    theirs = stft.inverse(torchiva.T_ISS(model=model, n_iter=10)(100 * stft.forward(x)) / 100, x.shape[-1])
    ours = gpusep.separate(x, RATE, "auxiva", nfft=256, iterations=10, contrast=contrast, update="iss")
    assert agreement_db(theirs, ours) > 40


@pytest.mark.parametrize("contrast", ["laplace", "gauss"])
def test_overiva_agrees_with_pyroomacoustics_from_the_same_start(contrast):
    X = spectra(4)
    white = Whitened.of(X, 4, by_strength=True)
    start = by_bin(iva_start(white, 2), 2) @ by_bin(white.V, 2)
    Y = pra.bss.auxiva(in_numpy(X).T, 2, 10, proj_back=False, W0=start, model=contrast).transpose(1, 2, 0)
    fit = by_bin(X, 1)[:, :1] @ np.linalg.pinv(Y)  # of both outputs at once, where theirs fits each alone
    ours = OverIva(contrast=contrast, iterations=10).separate(X, TWO).spectra
    assert agreement_db(fit.mT * Y, by_bin(ours, 1)) > 40


def unwhitened(W, white):
    return by_bin(W, 2) @ by_bin(white.V, 2)


def ilrma_from(W, X, white, **options):
    """Our rows start at unit power, with the bases divided alike, which changes no output."""
    return oracle.ilrma(by_bin(X, 1), unwhitened(W, white), *map(in_numpy, Nmf.start(X, 2, 2)), **options)


@either_update
def test_ilrma_follows_its_equations(update):
    white = Whitened.of(X := spectra(2), 2)
    expected = ilrma_from(white.start(), X, white, iterations=8, update=update)
    assert agreement_db(expected, by_bin(Ilrma(iterations=8, update=update).separate(X, TWO).spectra, 1)) > 40


@either_update
def test_ilrma_t_follows_its_equations(update):
    white, options = (
        Whitened.of(X := spectra(2), 2),
        {"iterations": 8, "update": update, "taps": 3, "delay": 2},
    )
    found = IlrmaT(refit_every=1, bases=2, **options).separate(X, TWO).spectra
    assert agreement_db(ilrma_from(iva_start(white, 2), X, white, **options), by_bin(found, 1)) > 40


@either_update
@pytest.mark.parametrize(("mics", "talkers"), [(2, 2), (3, 2), (2, 3)])
@pytest.mark.parametrize("prediction", [{}, {"taps": 3, "delay": 2, "refit_every": 3}])
def test_fastmnmf_and_ar_fastmnmf_follow_their_equations(update, mics, talkers, prediction):
    X, options = spectra(mics), {"iterations": 8, "update": update, **prediction}
    method = (ArFastMnmf if prediction else FastMnmf)(**options).suited_to(mics, talkers)
    white = Whitened.of(X, mics, by_strength=mics > talkers)
    Q, g, factors, noise = method.starting_model(white, talkers)
    start = unwhitened(Q, white), *map(in_numpy, (g, *factors, noise))
    images = oracle.fastmnmf(by_bin(X, 1), *start, **options)
    found = method.separate(X, WantedOutputs(RATE, (1,) * talkers)).spectra
    assert agreement_db(images[:, :, 1], found[0]) > 40


@pytest.mark.parametrize(("mics", "contrast"), [(2, "laplace"), (2, "gauss"), (4, "gauss")])
def test_online_auxiva_follows_its_equations(mics, contrast):
    X, options = spectra(mics)[..., :150], {"forgetting": 0.96, "iterations": 2, "contrast": contrast}
    expected = oracle.online_auxiva(by_bin(X, 1), 2, **options)
    assert agreement_db(expected, by_bin(OnlineAuxIva(**options).separate(X, TWO).spectra, 1)) > 40


@pytest.mark.parametrize("mics", [2, 4])
def test_the_future_changes_nothing_that_online_auxiva_gave_a_frame_before(mics):
    x = room(mics=mics, noise_db=-20).mixture[0, :, :8000]
    other = torch.cat([x[:, :5000], 30 * x[:, 5000:].flip(0)], -1)
    y, z = (gpusep.separate(one, RATE, "online_auxiva", 2, nfft=256) for one in (x, other))
    assert agreement_db(y[:, : 5000 - 256], z[:, : 5000 - 256]) > 70
    assert agreement_db(y[:, 5000:], z[:, 5000:]) < 0


def test_online_auxiva_follows_talkers_who_move():
    far = room(3, mics=4, speed=0.3, duration=20, rt60=0.2, spacing=0.35)
    assert sdr(far, "online_auxiva") > sdr(far, "auxiva") + 1
    near = room(3, mics=4, speed=0.3, duration=8, rt60=0.1, spacing=0.05)  # a fixed filter copes here too
    assert sdr(near, "online_auxiva") > sdr(near, "unprocessed") + 5


def test_online_auxiva_outlasts_its_memory_and_a_long_silence():
    """Its scale once drifted without limit, and forgetting through silence would leave it nothing."""
    X = spectra(2)[:, :, 8:16, :400]
    Y = OnlineAuxIva(forgetting=0.8, iterations=1).separate(torch.cat([X, X, 0 * X, 0 * X, X, X], -1), TWO)
    parts = Y.spectra.sum(1).chunk(6, -1)
    assert agreement_db(X[:, 0], parts[-1]) > agreement_db(X[:, 0], parts[1]) - 1 > 3


@pytest.mark.parametrize(("joint", "plain"), [("ilrma_t", "ilrma"), ("ar_fastmnmf", "fastmnmf")])
def test_predicting_the_reverberation_brings_talkers_nearer_to_their_early_parts(joint, plain):
    batch = room(2, "early", mics=3, rt60=0.5, duration=8)
    assert sdr(batch, joint, iterations=20) > sdr(batch, plain, iterations=20) + 2


@either_update
@pytest.mark.parametrize("method", ["overiva", "ilrma_t"])
def test_spare_microphones_that_hear_nothing_new_cancel_no_talker(method, update):
    batch = mixtures(Anechoic(sample_rate=RATE, mics=4, spacing=0.1, duration=3), 1)
    options = {"update": update, "iterations": 20}
    assert sdr(batch, method, **options) > sdr(batch, method, spare_floor=0, **options) + 5


def test_ilrma_t_is_as_good_as_torchiva():
    torchiva = pytest.importorskip("torchiva")
    batch, stft = room(2, "early", mics=3, rt60=0.5, duration=8), Stft(512, 512, 128)
    torch.manual_seed(0)
    peer = torchiva.T_ISS(model=torchiva.models.NMFModel(), n_iter=20, n_taps=5, n_delay=1, n_src=2)
    y = stft.inverse(peer(stft.forward(batch.mixture).contiguous()), 8 * RATE)
    theirs = gpusep.score(batch.references[:, :, 0], y, RATE, ["sdr"])["sdr"].mean()
    assert sdr(batch, "ilrma_t", iterations=20, update="iss") > theirs - 0.3


def test_fastmnmf_gains_from_six_microphones_over_three():
    six, three = (mixtures(SmsWsj(sample_rate=RATE, use_mics=use), 2) for use in (None, (0, 2, 4)))
    assert sdr(six, "fastmnmf") > sdr(three, "fastmnmf") + 1


def test_in_noise_fastmnmf_needs_its_noise_class_to_gain_from_more_microphones():
    many, few = (room(2, mics=8, spacing=0.1, noise_db=-10, use_mics=use) for use in (None, (0, 3, 6)))
    found = sdr(many, "fastmnmf", iterations=20)
    assert found > sdr(few, "fastmnmf", iterations=20)
    assert found > sdr(many, "fastmnmf", iterations=20, noise_class=False) + 3


def test_digital_silence_does_not_cost_fastmnmf_its_noise_class():
    batch = room(2, mics=8, spacing=0.1, noise_db=-10, use_mics=None)
    y = gpusep.separate(pad(batch.mixture, (0, 2 * RATE)), RATE, "fastmnmf", 2, iterations=20)
    found = gpusep.score(batch.references[:, :, 0], y[..., : -2 * RATE], RATE, ["sdr"])["sdr"].mean()
    assert found > sdr(batch, "fastmnmf", iterations=20, noise_class=False) + 3


@pytest.mark.parametrize(
    ("options", "complaint"),
    [({"components": 3}, "2 microphones"), ({"sources": 3, "start": "iva"}, "a component for each talker")],
)
def test_fastmnmf_refuses_what_the_microphones_cannot_give(options, complaint):
    with pytest.raises(ValueError, match=complaint):
        gpusep.separate(room(mics=2, noise_db=-20).mixture, RATE, "fastmnmf", **options)


@pytest.mark.parametrize("method", UPDATED)
def test_the_update_is_never_ignored(method):
    x = room(mics=4, noise_db=-20).mixture[..., :4000]
    y, z = (gpusep.separate(x, RATE, method, 2, iterations=2, update=update) for update in ("ip", "iss"))
    assert agreement_db(y, z) < 40


@either_update
@pytest.mark.parametrize("method", UPDATED)
def test_spare_microphones_may_be_dead_identical_or_silent_in_one_item_alone(method, update):
    x = room(mics=4, noise_db=-20).mixture[0, :, :2000]
    dead = x * torch.tensor([[1], [0], [0], [0]])
    batch = torch.stack([x, dead, x[[0, 0, 0, 0]], x[[0, 1, 1, 0]], 0 * x + 0.1, 0 * x])
    options = {"update": update, "nfft": 64} | ({} if method == "online_auxiva" else {"iterations": 12})
    with pytest.warns(RuntimeWarning, match="identical channels"):
        y = gpusep.separate(batch, RATE, method, 2, **options)
    assert (y.abs().amax((1, 2)) <= 30 * batch.abs().amax((1, 2))).all()
    assert agreement_db(gpusep.separate(x, RATE, method, 2, **options), y[0]) > testing.SAME_DB
