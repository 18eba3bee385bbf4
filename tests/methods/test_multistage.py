import numpy as np
import pytest
import torch

import gpusep
from gpusep.bss.cepstral import smooth_mask
from gpusep.bss.delays import estimate_delays
from gpusep.dsp.masks import dominance_mask
from gpusep.methods.ica_and_masks.joint_diag import JointDiag
from gpusep.methods.ica_and_masks.multistage import Multistage
from gpusep.methods.mixture_batch import MixtureBatch
from gpusep.options import RecordingSetup
from gpusep.scenes.kinds import Anechoic, Room
from tests.material import agreement_db, mixtures
from tests.oracles import multistage as oracle

SETTINGS = (512, 2048, 128, "hamming")


def mixture_of(scene):
    return MixtureBatch.of(mixtures(scene, 1).mixture, scene.recording.sample_rate, scene.recording.sources)


def stages_of(mixture, **options):
    return list(Multistage(**options).resolve(RecordingSetup(10_000, 2, 2)).stages(mixture))


@pytest.fixture(scope="module")
def mixture():
    return mixture_of(Room(duration=3))


@pytest.mark.parametrize("sources", [2, 3])
def test_stage_1_follows_its_equations(sources):
    mixture = mixture_of(Room(duration=3, sources=sources))
    method = JointDiag(iterations=30).resolve(RecordingSetup(10_000, sources, sources))
    stage = method.separate_at_mics(mixture, tuple(range(sources)))
    delays = estimate_delays(mixture.waveform[:, :2], 10_000, sources)[0].double().numpy()
    y, heard = oracle.joint_diagonalisation(mixture.waveform[0].double().numpy(), delays, iterations=30)
    assert agreement_db(y, stage.unscaled[0]) > 80
    assert agreement_db(heard, stage.estimate[0]) > 80


@pytest.mark.parametrize("tau", [1, 2.5])
def test_stage_2_follows_its_equations(mixture, tau):
    y = JointDiag().resolve(RecordingSetup(10_000, 2, 2)).separate_at_mics(mixture, (0, 1)).unscaled
    stage = stages_of(mixture, tau=tau)[1]
    M, _, masked = oracle.binary_mask(
        mixture.waveform[0].double().numpy(), y[0].double().numpy(), SETTINGS, tau
    )
    assert (stage.mask[0].numpy() != M).mean() < 1e-4
    assert agreement_db(masked, stage.estimate[0]) > 60


@pytest.mark.parametrize("gammas", [(0, 0.4, 0.8), (0.6, 0.1, 0.3), (1, 1, 0)])
@pytest.mark.parametrize("smooth_on", ["masked", "mixture"])
def test_stage_3_follows_its_equations(mixture, gammas, smooth_on):
    options = dict(zip(("gamma_env", "gamma_pitch", "gamma_peak"), gammas, strict=True))
    _, second, third = stages_of(mixture, smooth_on=smooth_on, **options)
    M, X = second.mask[0].numpy(), oracle.stft(mixture.waveform[0].double().numpy(), *SETTINGS)
    Ms = oracle.smoothed_mask(M, second.estimate[0].double().numpy(), SETTINGS, gammas)
    Y = Ms * M * X if smooth_on == "masked" else np.minimum(Ms, 1) * X
    assert agreement_db(oracle.istft(Y, mixture.length, *SETTINGS), third.estimate[0]) > 55


def test_no_smoothing_leaves_the_floored_mask():
    mask = torch.rand(1, 2, 129, 20, generator=torch.Generator().manual_seed(0)) > 0.5
    gammas = {"gamma_env": 0.0, "gamma_pitch": 0.0, "gamma_peak": 0.0}
    smoothed = smooth_mask(mask, torch.full((1, 2, 20), 20), floor=0.1, l_env=8, l_high=120, **gammas)
    torch.testing.assert_close(smoothed, mask.float().clamp_min(0.1))


def test_ties_and_silence_belong_to_nobody():
    Y = torch.tensor([[0, 1, 2], [0, 1j, 1]]).view(1, 2, 3, 1)
    assert dominance_mask(Y).flatten(1).tolist() == [[False, False, True, False, False, False]]


@pytest.mark.parametrize("angles", [(130, 50), (20, 65), (110, 160)])
def test_delays_are_found_on_either_side(angles):
    x = mixtures(Anechoic(spacing=0.3, angles=angles, distance=50), 2).mixture
    expected = np.sort(-0.3 * np.cos(np.radians(angles)) / 343 * 16_000)[::-1]
    np.testing.assert_allclose(estimate_delays(x, 16_000, 2), [expected] * 2, atol=0.3)


@pytest.mark.parametrize("sources", [2, 3, 4])
def test_the_largest_step_does_not_diverge(sources):
    x = mixtures(Room(duration=1, sources=sources), 1).mixture
    assert (
        gpusep.separate(x, 10_000, "joint_diag", step=1, penalty=0.25, nfft=512).abs().max()
        < 3 * x.abs().max()
    )


def test_quefrencies_and_frames_follow_the_sample_rate():
    method = Multistage().resolve(RecordingSetup(20_000, 2, 2))
    assert (method.l_env, method.l_low, method.l_high, method.window_length) == (16, 32, 240, 1024)


@pytest.mark.parametrize("first_stage", ["auxiva", "ilrma", "fastmnmf", "cacgmm"])
def test_any_baseline_can_be_the_first_stage(first_stage):
    batch = mixtures(Room(duration=4, rt60=0.05), 2)
    ica, _, smooth = stages_of(MixtureBatch.of(batch.mixture, 10_000, 2), first_stage=first_stage, mic=0)
    alone = gpusep.separate(batch.mixture, 10_000, first_stage)
    assert agreement_db(alone, ica.estimate * batch.mixture.abs().amax((1, 2), keepdim=True)) > 100
    assert gpusep.score(batch.images[:, :, 0], smooth.estimate, 10_000)["sir"].mean() > 10


def test_it_beats_the_paper_on_real_speech(real_data):
    settings = {"speech.path": real_data / "speech", "mixtures": 50, "metrics": ["delta_snr"]}
    table = gpusep.study({"scene.rt60": [0.04, 0.1, 0.15]}, settings)
    gains = table[table["stage"] == "mask"].groupby("rt60")["delta_snr"].mean()
    assert gains.is_monotonic_decreasing
    assert (gains > [12.08, 11, 4.39]).all()
