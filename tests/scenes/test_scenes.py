import numpy as np
import pytest
import torch
from scipy.signal import fftconvolve, lfilter

from gpusep.dsp.stft import Stft
from gpusep.io import audio
from gpusep.scenes.kinds import SCENES, Anechoic, Measured, Room
from gpusep.scenes.speech.corpora import SPEECH
from gpusep.store.columns import DRAWN, FACTS, SCENE_OPTIONS
from tests.material import agreement_db, mixtures, responses, sample


def dry(scene, mixture=0):
    return np.array([excerpt.signal for excerpt in sample(scene, mixture).turns.excerpts])


def test_mixing_is_convolution_plus_noise_at_its_level():
    scene = Room(duration=1, layouts=2, noise_db=-20, mics=3).resolve()
    batch = mixtures(scene, 3)
    for k in range(3):
        images = fftconvolve(dry(scene, k)[:, None], responses(scene, k), axes=-1)[..., :10_000]
        assert agreement_db(images, batch.images[k]) > 100
        assert agreement_db(images.sum(0), batch.mixture[k]) == pytest.approx(20, abs=0.2)
    assert abs(np.corrcoef(batch.noise[0])[0, 1]) < 0.05


def test_talker_i_is_nearer_to_microphone_i_by_the_papers_input_snr():
    power = mixtures(Room(), 12).images.square().sum(-1)
    assert 10 * (
        power[:, 0, 0] / power[:, 1, 0] * power[:, 1, 1] / power[:, 0, 1]
    ).log10().mean() / 2 == pytest.approx(1.1, abs=0.3)


def test_mixture_k_is_the_same_in_every_scene_and_its_talkers_differ():
    a, b = (
        mixtures(Room(duration=1, noise_db=-10), 20),
        mixtures(Anechoic(duration=1, sample_rate=10_000, noise_db=-30), 5),
    )
    talkers = [fact["talker"] for fact in a.facts]
    assert talkers[:10] == [fact["talker"] for fact in b.facts]
    assert all(x != y for x, y in zip(talkers[::2], talkers[1::2], strict=True))
    assert np.corrcoef(a.noise[4, 1], b.noise[4, 1])[0, 1] > 0.9999


def test_random_layouts_keep_their_promises():
    scene = Room(duration=0.1, layouts=200, spacing=0.1, max_spacing=0.5).resolve()
    rooms = [sample(scene, number).layout.placed for number in range(200)]
    angles = [room.angles for room in rooms]
    spacings = [np.linalg.norm(np.subtract(*room.mics)) for room in rooms]
    assert 0.1 <= min(spacings) < 0.12 and 0.48 < max(spacings) <= 0.5
    assert np.abs(np.diff(angles)).min() >= 30
    assert 0.1 < np.mean(np.prod(np.subtract(angles, 90), 1) > 0) < 0.5  # on the same side


def test_anechoic_paths_are_exact_fractional_delays():
    scene = Anechoic(angles=[40, 120], mics=3, duration=1).resolve()
    batch, t = mixtures(scene, 1), np.arange(16_000)
    path = np.hypot(1.5 * np.cos(np.radians(40)) - 0.04, 1.5 * np.sin(np.radians(40)))
    expected = 1.5 / path * np.sinc(t[5000:5200, None] - (path - 1.5) / 343 * 16_000 - t) @ dry(scene)[0]
    assert agreement_db(expected, batch.images[0, 0, 2, 5000:5200]) > 70
    stft = Stft(512, 512, 128)
    assert (
        30
        < agreement_db(
            stft.forward(batch.mixture),
            Anechoic(**scene.values() | {"mixing": "per_bin"}).mixed_per_bin(batch, stft),
        )
        < 60
    )


def test_directional_microphones_have_their_patterns_in_both_scenes():
    for scene in (Anechoic, lambda **options: Room(rt60=0, **options)):
        level = mixtures(scene(pickup="directional", angles=[0, 120], duration=1), 1).images[0].std(-1)
        np.testing.assert_allclose(level[:, 0] / level[:, 1], [1.5 / 0.5, 0.75 / 1.25], rtol=0.01)


def test_the_differential_front_end_is_pedersens_two_filters():
    options = {"angles": [30, 120], "sample_rate": 10_000, "duration": 1, "spacing": 0.012}
    x = mixtures(Room(**options), 1).mixture[0].numpy()
    found, k = mixtures(Room(pickup="differential", **options), 1).mixture[0], 10_000 * 0.012
    for channel, B in enumerate([0.25, -0.25]):
        a, b, denominator = 0.75 * k, 343 * B, [2 * k, -1.5 * k]
        # The paper's microphone 1 is on the side of 0°, as our last one is.
        expected = lfilter([a + b, b - a], denominator, x[1]) + lfilter([a - b, -b - a], denominator, x[0])
        assert agreement_db(expected, found[channel]) > 60


def test_early_references_end_50_ms_after_the_direct_sound():
    scene = Room(rt60=0.3, duration=1).resolve()
    early, full, h = (mixtures(scene, 1, reference="early"), mixtures(scene, 1), responses(scene)[0, 0])
    assert torch.equal(early.mixture, full.mixture)
    assert (
        agreement_db(
            fftconvolve(dry(scene)[0], h[: np.abs(h).argmax() + 500])[:10_000], early.references[0, 0, 0]
        )
        > 60
    )


def test_measured_responses_are_used_at_any_rate(tmp_path):
    h = responses(Room(sample_rate=16_000, rt60=0.15))
    for rate in (16_000, 48_000):
        for name, response in zip(("azimuth_-30", "azimuth_+45"), h, strict=True):
            audio.write(
                tmp_path / str(rate) / f"{name}.wav",
                audio.resample(response, 16_000, rate) * 16_000 / rate,
                rate,
            )
    native, other = (mixtures(Measured(path=tmp_path / rate, duration=1), 2) for rate in ("16000", "48000"))
    assert agreement_db(native.images, other.images) > 30
    assert {fact["angle"] for fact in native.facts} == {-30, 45}
    assert native.facts[0]["rt60_measured"] == pytest.approx(0.15, rel=0.1)
    audio.write(tmp_path / "16000" / "mono.wav", h[0, :1], 16_000)
    with pytest.raises(ValueError, match=r"mono\.wav has 1"):
        Measured(path=tmp_path / "16000").resolve()


def test_the_table_knows_every_option_that_changes_a_mixture():
    assert {name for kind in (*SCENES.values(), *SPEECH.values()) for name in kind.names()} <= set(
        SCENE_OPTIONS
    )


def test_the_table_knows_every_fact():
    scene = Room(duration=0.1, speed=1, talker_pattern="cardioid", level_db=1, noise_db=0)
    assert set(mixtures(scene, 1).facts[0]) <= {*FACTS, *DRAWN}
