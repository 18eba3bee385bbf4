"""Geometry, levels, overlap, noise and movement measure as they were drawn."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import csd, welch
from scipy.spatial.distance import pdist

from gpusep.io import audio
from gpusep.scenes.acoustics import moving
from gpusep.scenes.kinds import Anechoic, Room, SmsWsj, Whamr
from tests.material import agreement_db, mixtures, responses, sample

CIRCLE = {"array": "circle", "mics": 4, "sample_rate": 8000}


def decibels(x):
    return 10 * np.log10(np.square(np.asarray(x, float)).mean())


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """Two engines that hum and knock, padded with silence, at another rate and in stereo."""
    folder, t = tmp_path_factory.mktemp("noise"), np.arange(4 * 22_050) / 22_050
    for k, name in enumerate(["a.wav", "b/c.wav"]):
        hiss = np.random.default_rng(k).standard_normal(len(t)) * (1.2 + np.sin(2 * np.pi * t))
        engine = np.pad(0.05 * hiss + 0.1 * np.sin(2 * np.pi * (125 + 375 * k) * t), (0, 60_000))
        audio.write(folder / name, np.stack([0 * engine, engine]), 22_050)
    return folder


@pytest.mark.parametrize(
    ("array", "radius"), [("circle", 0.07), ("sphere", 0.07), ([[1, 1, 0], [1.1, 1, 0.1], [1, 1.2, 0]], None)]
)
@pytest.mark.parametrize("kind", [Anechoic, lambda **options: Room(rt60=0, layouts=3, tilt=0, **options)])
def test_the_told_positions_and_angles_explain_the_delays(kind, array, radius):
    options = {"array": array, "mics": 5 if radius else None, "radius": radius, "sample_rate": 16_000}
    batch = mixtures(kind(duration=0.5, **options), 3)
    for item, mics in enumerate(batch.mic_positions.numpy()):
        if radius:
            np.testing.assert_allclose(np.linalg.norm(mics, axis=1), radius, rtol=1e-5)
        else:
            np.testing.assert_allclose(pdist(mics), pdist(array), rtol=1e-5)
        turn = np.radians(batch.facts[2 * item]["angle"])
        paths = np.linalg.norm(1.5 * np.array([np.cos(turn), np.sin(turn), 0]) - mics, axis=1)
        X = np.fft.rfft(batch.images[item, 0].numpy(), 16_000)
        lags = np.fft.fftshift(np.fft.irfft(X * X[0].conj(), 160_000), -1).argmax(-1) / 10 - 8000
        np.testing.assert_allclose(lags, (paths - paths[0]) / 343 * 16_000, atol=0.15)


def test_a_subset_of_the_microphones_is_those_channels_of_the_same_mixture():
    whole, some = (mixtures(SmsWsj(duration=1, use_mics=kept), 2) for kept in (None, [4, 0, 2]))
    for name in ("mixture", "images", "noise", "mic_positions"):
        assert torch.equal(getattr(whole, name)[..., [4, 0, 2], :], getattr(some, name))


@pytest.mark.parametrize(
    ("scene", "spacing"),
    [
        (Room(mics=5, spacing=0.04, use_mics=[0, 2, 4]), 0.08),
        (Room(mics=5, spacing=0.04, use_mics=[0, 1, 4]), None),
        (SmsWsj(use_mics=[0, 3]), 0.2),
        (SmsWsj(), None),
        (Whamr(), None),
    ],
)
def test_a_spacing_is_told_only_where_there_is_one(scene, spacing):
    assert scene.resolve().setup().spacing == spacing


def test_talkers_stand_at_their_heights_and_face_as_drawn():
    options = {"rt60": 0, "mics": 1, "sources": 1, "duration": 0.2, "talker_height": 2.4}
    omni = responses(Room(**options))
    assert abs(omni.argmax() - 40 - np.hypot(1.5, 1) / 343 * 10_000) <= 0.5
    for facing in (0, 60, 180):
        gain = 0.5 + 0.5 * np.cos(np.radians(facing)) * 1.5 / np.hypot(1.5, 1)
        assert (
            agreement_db(
                gain * omni, responses(Room(talker_pattern="cardioid", talker_facing=facing, **options))
            )
            > 80
        )


def test_levels_overlap_and_noise_measure_as_drawn():
    scene = Room(sources=3, duration=2, level_db=[0, 12], overlap=[0.2, 0.9], noise_db=[-30, 0])
    batch = mixtures(scene, 8, reference="dry")
    table = pd.DataFrame(batch.numbered_facts())
    for k, facts in table.groupby("mixture"):
        speaking = [np.flatnonzero(s)[[0, -1]] for s in batch.references[k, :, 0].numpy()]
        drawn, (starts, ends) = facts.iloc[0], np.transpose(speaking)
        np.testing.assert_allclose((ends - starts) / 20_000, [1, *[drawn["overlap_drawn"]] * 2], atol=1e-3)
        np.testing.assert_allclose(starts / 10_000, facts["onset_drawn"], atol=1e-3)
        levels = [decibels(x[:, a : b + 100]) for x, (a, b) in zip(batch.images[k], speaking, strict=True)]
        assert np.ptp(levels) == pytest.approx(drawn["level_db_drawn"], abs=0.2)
        speech = batch.images[k].sum(0)
        assert decibels(batch.mixture[k] - speech) - decibels(speech) == pytest.approx(
            drawn["noise_db_drawn"], abs=0.01
        )
    assert (table[["level_db_drawn", "overlap_drawn", "noise_db_drawn"]].nunique() == 8).all()
    assert set(table["layout"]) == {"fixed"}


def test_whamrs_noise_is_set_against_the_louder_talker():
    batch = mixtures(Whamr(duration=1), 3)
    for k in range(3):
        louder = max(map(decibels, batch.images[k]))
        assert decibels(batch.noise[k]) - louder == pytest.approx(
            batch.facts[2 * k]["noise_db_drawn"], abs=0.01
        )


@pytest.mark.parametrize("noise", ["diffuse", "babble", "recordings"])
@pytest.mark.parametrize("array", [CIRCLE, {"mics": 3, "spacing": 0.6, "sample_rate": 8000}])
def test_diffuse_noise_follows_its_sinc(noise, array, recordings):
    noise = recordings if noise == "recordings" else noise
    batch = mixtures(Room(noise=noise, noise_db=0, duration=5, **array), 4)
    x, mics = batch.noise.numpy(), batch.mic_positions[0].numpy()
    f, power = welch(x, 8000, nperseg=256)
    for m in range(1, len(mics)):
        coherence = csd(x[:, 0], x[:, m], 8000, nperseg=256)[1] / np.sqrt(power[:, 0] * power[:, m])
        error = np.abs(coherence.mean(0) - np.sinc(2 * f * np.linalg.norm(mics[m] - mics[0]) / 343))
        is_leaked_into = (f != 500) & (np.abs(f - 500) < 70)  # where the estimate is the hum's, of 500 Hz
        assert error[(f > 200) & (f < 3600) & ~is_leaked_into].max() < 0.05
    assert np.ptp([decibels(x[:, m]) for m in range(len(mics))]) < 0.3


def test_babble_is_of_other_talkers_of_the_same_split():
    for k in range(4):
        one = sample(Room(noise="babble", noise_db=0, duration=0.5), k, split="test")
        babblers, talkers = ({f.stem for f in one.noise.files}, {e.talker for e in one.turns.excerpts})
        assert len(babblers) == 4 and not babblers & talkers and all(name[-1] in "246" for name in babblers)


def test_recordings_are_split_too_and_their_padding_is_cut(recordings):
    scene = Room(noise=recordings, noise_db=0, duration=0.5)
    dev, test = (mixtures(scene, 6, split=split) for split in ("dev", "test"))
    assert [{fact["noise_file"] for fact in batch.facts} for batch in (dev, test)] == [{"a.wav"}, {"b/c.wav"}]
    assert (dev.noise.unflatten(-1, (-1, 250)).std(-1) > 0.2 * dev.noise.std()).all()


def test_noise_from_a_point_has_one_path_to_each_microphone(recordings):
    options = {"rt60": 0, "layouts": 4, "duration": 1, **CIRCLE}
    batch = mixtures(Room(noise=recordings, noise_field="point", noise_db=0, **options), 4)
    assert torch.equal(batch.images, mixtures(Room(**options), 4).images)
    for noise, layout in zip(batch.noise, batch.layouts, strict=True):
        paths = np.linalg.norm(layout.placed.mics - layout.noise_source, axis=1)
        assert paths.min() >= 1
        np.testing.assert_allclose(noise.std(-1) / noise[0].std(), paths[0] / paths, rtol=0.01)


@pytest.mark.parametrize("speed", [0, 1e-7])
@pytest.mark.parametrize("reference", ["early", "direct"])
def test_a_talker_at_no_speed_equals_a_still_one(speed, reference):
    still, slow = (
        mixtures(Room(duration=1.3, **more), 2, reference=reference) for more in ({}, {"speed": speed})
    )
    assert (
        agreement_db(still.images, slow.images) > 80 and agreement_db(still.references, slow.references) > 80
    )


def test_a_moving_talkers_delay_follows_its_path():
    """It walks into a wall, and turns back."""
    scene = Room(
        rt60=0, speed=1.5, duration=3, size=[4, 3.2, 3], spacing=0.5, sample_rate=16_000, sources=1, mics=2
    )
    batch = mixtures(scene, 1, reference="dry")
    plan, s = scene.resolve().floor_plan(batch, 0), batch.references[0, 0, 0].numpy()
    path = plan["paths"][:, 0]
    assert np.median(np.linalg.norm(np.diff(path, axis=0), axis=1)) * 199 / 3 == pytest.approx(1.5, rel=0.01)
    assert ((path > 0.09) & (path < plan["size"] - 0.09)).all() and len(
        set(np.sign(np.diff(path[:, 0])))
    ) == 2
    times, delays = np.linspace(0, 48_000, 200), []
    for mic, x in zip(plan["mics"], batch.images[0, 0].numpy(), strict=True):
        delays.append(40 + np.linalg.norm(path - mic, axis=1) / 343 * 16_000)
        for start in range(1000, 46_000, 3000):
            if (said := s[start : start + 400]).std() > 0.02:
                heard = np.lib.stride_tricks.sliding_window_view(x[start : start + 560], 400)
                lag = (heard @ said / np.linalg.norm(heard, axis=1)).argmax()
                assert abs(lag - np.interp(start + 200, times, delays[-1])) < 1.5
    assert np.ptp(np.subtract(*delays)) > 10


def test_halving_the_step_along_the_path_changes_nothing_that_matters(monkeypatch):
    scene = Room(speed=1, duration=1, rt60=0.15)
    usual, step = mixtures(scene, 1).images, moving.step_metres(10_000)
    monkeypatch.setattr(moving, "step_metres", lambda rate: step / 2)
    assert agreement_db(mixtures(scene, 1).images, usual) > 30
    assert agreement_db(mixtures(Room(duration=1, rt60=0.15), 1).images, usual) < 5


def test_direct_is_the_same_scene_with_no_walls_and_dry_is_what_was_said():
    options = {"duration": 1, "layouts": 2, "overlap": 0.6}
    direct, dry = (mixtures(Room(rt60=0.3, **options), 2, reference=kind) for kind in ("direct", "dry"))
    assert torch.equal(direct.mixture, dry.mixture)
    assert agreement_db(mixtures(Room(rt60=0, **options), 2).images, direct.references) > 100
    assert np.array_equal(dry.references[0, 0, 1], sample(Room(**options)).turns.excerpts[0].signal)
    louder = mixtures(Room(rt60=0.3, level_db=9, **options), 2, reference="dry")
    torch.testing.assert_close(
        louder.references.std(-1) / dry.references.std(-1), louder.images.std(-1) / dry.images.std(-1)
    )


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"absorption": [0.3, 0.5, 0.4, 0.9, 0.6, 0.7], "talker_pattern": "cardioid"},
        {"pickup": "directional"},
    ],
)
def test_both_simulators_give_one_mixture(more):
    ours, theirs = (
        mixtures(Room(simulator=name, duration=0.5, **more), 1) for name in ("gpusep", "pyroomacoustics")
    )
    assert 45 < agreement_db(theirs.images, ours.images) < 100


def test_materials_and_air_take_the_treble():
    def treble(**options):
        h = responses(Room(simulator="pyroomacoustics", sample_rate=32_000, **options))[0, 0]
        assert abs(np.abs(h[:200]).argmax() - 40 - 1.394 / 343 * 32_000) < 2
        late = np.abs(np.fft.rfft(h[3200:6400]))
        return decibels(late[800:1200]) - decibels(late[25:75])

    plain = treble(absorption=0.3)
    assert treble(absorption=0.3, air_absorption=True) < plain - 2
    assert treble(materials="curtains_cotton_0.5") < plain - 10
