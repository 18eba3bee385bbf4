"""Gradients against finite differences, in double precision, and then through the public functions."""

from functools import partial

import fast_bss_eval
import pytest
import torch
from torch.autograd import gradcheck

import gpusep
from gpusep import testing
from gpusep.bss import beamforming
from gpusep.bss.wpe import wpe
from gpusep.dsp.stft import Stft
from gpusep.methods.iva.auxiva import AuxIva
from gpusep.methods.iva.ilrma import Ilrma
from gpusep.methods.spectral import WantedOutputs

RATE = testing.SAMPLE_RATE
check = partial(gradcheck, fast_mode=True, atol=1e-7, rtol=1e-4)
IMAGES = testing.example_images()[:2, ..., :6000]
MIXTURE, REFERENCE = IMAGES.sum(1), IMAGES[:, :, 0]


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def noise(*shape, dtype=torch.double):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


@pytest.mark.parametrize("stft", [Stft(16, 16, 4), Stft(16, 32, 6, "hamming")])
def test_the_stft_and_its_inverse(stft):
    assert check(stft.forward, noise(2, 50))
    assert check(partial(stft.inverse, length=50), stft.forward(noise(2, 50)).detach().requires_grad_())


@pytest.mark.parametrize("method", [AuxIva, partial(AuxIva, contrast="gauss"), Ilrma])
@pytest.mark.parametrize("update", ["ip", "iss"])
@pytest.mark.parametrize(("mics", "talkers"), [(2, 2), (3, 3), (3, 2)])
def test_separators(method, update, mics, talkers):
    separator, wanted = method(iterations=3, update=update), WantedOutputs(RATE, (0,) * talkers)
    assert check(lambda X: separator.separate(X, wanted).spectra, noise(2, mics, 3, 70, dtype=torch.cdouble))


def test_wpe():
    assert check(partial(wpe, taps=2, delay=1, iterations=2), noise(2, 2, 3, 30, dtype=torch.cdouble))


@pytest.mark.parametrize(
    "beamformer",
    [
        beamforming.mvdr,
        partial(beamforming.gev, normalisation="ban"),
        partial(beamforming.gev, normalisation="least_squares"),
        partial(beamforming.wpd, taps=1, delay=1),
    ],
)
def test_beamformers(beamformer):
    def filtered(x, y):
        return beamforming.beamform(x, y, (0, 0), Stft(16, 16, 4), partial(beamformer, loading=1e-4))

    assert check(filtered, (noise(2, 3, 120), noise(2, 2, 120)))


@pytest.mark.parametrize("metric", ["sdr", "sir", "sar", "sdr_gain", "si_sdr", "si_sdr_gain"])
def test_scores(metric):
    s, options = noise(2, 2, 300).detach(), {} if "si_" in metric else {"taps": 8}

    def scored(y):
        return gpusep.score(s, y, RATE, metric, mixture=s.sum(1), **options)[metric]

    assert check(scored, (s.flip(1) + 0.3 * s + 0.3 * noise(2, 2, 300)).detach().requires_grad_())


def test_the_gradient_of_sdr_is_fast_bss_evals():
    s = REFERENCE.double() + 1e-3 * noise(*REFERENCE.shape).detach()
    y = (s + 0.3 * s.flip(1)).requires_grad_()
    (ours,) = torch.autograd.grad(gpusep.score(s, y, RATE, "sdr")["sdr"].sum(), y)
    (theirs,) = torch.autograd.grad(fast_bss_eval.sdr(s, y).sum(), y)
    assert (ours - theirs).norm() < 1e-6 * theirs.norm()


THROUGH = [
    ("auxiva", {"iterations": 5}),
    ("auxiva", {"iterations": 5, "sources": 1}),
    ("ilrma", {"iterations": 5}),
    ("unprocessed", {"wpe": True}),
    *(("auxiva", {"iterations": 5, "beamformer": name}) for name in ("mvdr", "gev", "wpd")),
]


@pytest.mark.parametrize(("method", "options"), THROUGH)
def test_a_step_down_the_gradient_of_a_whole_pipeline_lowers_its_loss(method, options):
    def loss(x):
        y = gpusep.separate(x, RATE, method, **options)
        return -gpusep.score(REFERENCE[:, : y.shape[1]], y, RATE, "si_sdr")["si_sdr"].mean(), y

    x = (MIXTURE + 1e-2 * MIXTURE.std() * torch.randn_like(MIXTURE)).requires_grad_()
    before, y = loss(x)
    (gradient,) = torch.autograd.grad(before, x)
    with torch.no_grad():
        torch.testing.assert_close(y, loss(x)[1], atol=1e-4, rtol=0)
        after, _ = loss(x - 0.02 * gradient / gradient.square().sum())
    assert 0.01 < before - after < 0.03


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("method", "options"), THROUGH)
def test_silence_spoils_no_gradient(method, options):
    x = MIXTURE.clone()
    x[0], x[1, :, :2000] = 0, 0
    y = gpusep.separate(x.requires_grad_(), RATE, method, **{"sources": 2} | options)
    gpusep.score(REFERENCE[:, : y.shape[1]], y, RATE, "sdr")["sdr"].nanmean().backward()
    assert x.grad.isfinite().all() and x.grad[1].any()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "spoilt", [MIXTURE[0] * torch.tensor([[1], [0]]), MIXTURE[0, [0, 0]], 0 * MIXTURE[0]]
)
@pytest.mark.parametrize("update", ["ip", "iss"])
def test_a_mixture_that_cannot_be_separated_passes_no_gradient(spoilt, update):
    def gradients(*mixtures):
        x, exponent = torch.stack(mixtures).requires_grad_(), torch.tensor(1.0, requires_grad=True)
        options = {"source_model": lambda P: (P + 1e-3) ** -exponent, "update": update}
        gpusep.separate(x, RATE, "auxiva", 2, **options).square().sum().backward()
        return x.grad, exponent.grad

    of_mixtures, of_model = gradients(spoilt, MIXTURE[1])
    assert not of_mixtures[0].any() and of_mixtures[1].any()
    torch.testing.assert_close(of_model, gradients(MIXTURE[1])[1])
    assert gradients(spoilt) == (None, None)


def test_a_list_of_channels_keeps_its_gradients():
    assert gpusep.separate(list(MIXTURE[0].clone().requires_grad_()), RATE, "auxiva").requires_grad


def test_a_source_model_is_trained_through_auxiva():
    exponent = torch.tensor(0.1, requires_grad=True)  # at 0 it knows nothing; Laplace's model has 0.5

    def model(power):
        return (power.mean(2, keepdim=True) + 1e-3) ** -exponent

    def sdr(mixture, reference):
        y = gpusep.separate(mixture, RATE, "auxiva", source_model=model, iterations=5, nfft=256)
        return gpusep.score(reference, y, RATE, "sdr", taps=32)["sdr"].mean()

    optimiser, before = torch.optim.Adam([exponent], 0.1), sdr(MIXTURE[0], REFERENCE[0]).item()
    for _ in range(8):
        optimiser.zero_grad()
        (-sdr(MIXTURE[1], REFERENCE[1])).backward()
        optimiser.step()
    assert sdr(MIXTURE[0], REFERENCE[0]) > before + 10


def test_laplaces_weights_as_a_source_model_give_auxiva():
    y = gpusep.separate(
        MIXTURE, RATE, "auxiva", source_model=lambda P: (P.mean(2, keepdim=True) + 1e-6).rsqrt()
    )
    assert (y - gpusep.separate(MIXTURE, RATE, "auxiva")).norm() < 1e-2 * y.norm()


@pytest.mark.parametrize(
    ("method", "options", "words"),
    [
        ("ilrma", {"source_model": torch.ones_like}, 'needs method="auxiva"'),
        ("auxiva", {"source_model": "net.pt"}, "a function or a module"),
        ("auxiva", {"source_model": torch.ones_like, "contrast": "gauss"}, "only one"),
        ("auxiva", {"source_model": lambda P: P[0]}, "must return real weights"),
        ("auxiva", {"source_model": lambda P: -P}, "negative"),
    ],
)
def test_an_unfit_source_model_is_refused(method, options, words):
    with pytest.raises(gpusep.InputError, match=words):
        gpusep.separate(MIXTURE, RATE, method, **options)


@pytest.mark.parametrize("name", ["mvdr", "gev", "wpd"])
def test_beamform_is_the_step_of_a_pipeline_and_passes_gradients_to_its_estimate(name):
    estimate = gpusep.separate(MIXTURE, RATE, "auxiva").requires_grad_()
    y = gpusep.beamform(MIXTURE, estimate, RATE, name)
    assert (y - gpusep.separate(MIXTURE, RATE, "auxiva", beamformer=name)).norm() < 1e-2 * y.norm()
    (gradient,) = torch.autograd.grad((y - REFERENCE).square().sum(), estimate)
    assert gradient.isfinite().all() and gradient.any()


@pytest.mark.parametrize(
    ("estimate", "options", "words"),
    [
        (REFERENCE[:1], {}, "does not fit"),
        (REFERENCE, {"beamformer": None}, "mvdr"),
        (REFERENCE, {"beamformer": "mvrd"}, "mvdr"),
        (REFERENCE, {"beamformer_taps": 3}, "no effect"),
        (REFERENCE, {"nfft": 512}, "beamformer_nfft"),
    ],
)
def test_beamform_refuses_what_it_cannot_use(estimate, options, words):
    with pytest.raises(gpusep.InputError, match=words):
        gpusep.beamform(MIXTURE, estimate, RATE, **options)


def test_no_graph_is_kept_where_none_is_wanted():
    x = MIXTURE.clone().requires_grad_()
    with torch.no_grad():
        assert not gpusep.separate(x, RATE, "auxiva").requires_grad
    assert not gpusep.separate(x, RATE, "cacgmm").requires_grad
