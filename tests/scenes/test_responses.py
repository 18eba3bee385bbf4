"""Measured responses as they are distributed, and their reverberation time."""

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gpusep
from gpusep.io import audio
from gpusep.scenes.acoustics.decay import measure_rt60
from gpusep.scenes.kinds import Measured
from tests.material import mixtures, sample

RATE = 16_000


def decaying(rt60, seconds, seed=0):
    t = np.arange(round(seconds * RATE)) / RATE
    return np.random.default_rng(seed).standard_normal((2, len(t))) * 10 ** (-3 * t / rt60) / 5


def over_noise(response, decibels):
    return response + np.random.default_rng(9).standard_normal(response.shape) * np.abs(
        response
    ).max() * 10 ** (decibels / 20)


@given(st.floats(0.2, 0.8), st.integers(-110, -55), st.sampled_from([0, 3]), st.booleans())
def test_the_reverberation_time_stops_at_the_noise(rt60, floor, direct, is_padded):
    response = decaying(rt60, 2)
    response[:, 0] += direct
    response = np.pad(over_noise(response, floor - 5 * direct), [(0, 0), (50, 9000 * is_padded)])
    assert measure_rt60(response, RATE) == pytest.approx(rt60, rel=0.1)


def test_a_response_with_a_strong_direct_sound_over_noise_70_db_down():
    response = decaying(0.3, 2) / 8
    response[:, 0] = 1
    assert measure_rt60(over_noise(response, -70), RATE) == pytest.approx(0.3, rel=0.05)


def test_a_decay_that_is_lost_in_noise_has_no_reverberation_time():
    assert np.isnan(measure_rt60(over_noise(decaying(0.3, 2), -25), RATE))


def test_surreys_own_names_give_angles_and_each_position_once(tmp_path):
    for room, rt60 in (("Room_A", "0_32s"), ("Room_B", "0_47s")):
        for rate in (16, 48):
            for angle in (-40, 0, 40):
                name = f"{room}/{rate}kHz/CortexBRIR_{rt60}_{angle}deg_{rate}k.wav"
                audio.write(tmp_path / name, decaying(0.1, 0.1, angle + 40), 1000 * rate)
    with pytest.raises(ValueError, match="several rooms: add one of Room_A/16kHz, Room_B/16kHz"):
        Measured(path=tmp_path).resolve()
    for rate, folder in ((8000, "16kHz"), (16_000, "16kHz"), (22_050, "48kHz")):
        facts = mixtures(
            Measured(path=tmp_path / "Room_A", duration=0.2, sample_rate=rate, sources=3), 4
        ).facts
        assert all(fact["layout"].startswith(folder) for fact in facts)
        assert (np.sort(np.reshape([fact["angle"] for fact in facts], (4, 3))) == [-40, 0, 40]).all()


def test_two_of_surreys_rooms_in_one_folder_are_refused(tmp_path):
    for name in ("0_32s_0deg", "0_47s_40deg"):
        audio.write(tmp_path / f"CortexBRIR_{name}_16k.wav", decaying(0.1, 0.1), RATE)
    with pytest.raises(ValueError, match="rooms CortexBRIR_0_32s, CortexBRIR_0_47s"):
        Measured(path=tmp_path).resolve()


def test_one_angle_at_two_distances_is_two_positions(tmp_path):
    for folder in ("1m", "2m"):
        audio.write(tmp_path / folder / "azimuth_30.wav", decaying(0.1, 0.1), RATE)
    assert set(sample(Measured(path=tmp_path)).layout.names) == {"1m/azimuth_30", "2m/azimuth_30"}


@pytest.mark.parametrize(
    ("kind", "sources", "view"),
    [
        ("spherical", [[330, 0, 2], [45, 0, 2]], [[1, 0, 0]]),
        ("cartesian", [[3**0.5, -1, 0], [2**0.5, 2**0.5, 0]], [[1, 0, 0]]),
        ("spherical", [[0, 0, 2]], [[3**0.5, 1, 0], [1, -1, 0]]),  # the head turns
    ],
)
def test_a_sofa_file_is_the_room_of_its_responses(tmp_path, kind, sources, view):
    responses = [decaying(0.1, 0.2, seed).astype(np.float32) for seed in range(2)]
    for name, response in zip(("azimuth_-30", "azimuth_+45"), responses, strict=True):
        audio.write(
            tmp_path / "wav" / f"{name}.wav",
            np.stack([np.pad(response[0], (0, 3)), np.pad(response[1], (3, 0))]),
            RATE,
        )
    (tmp_path / "sofa").mkdir()
    with h5py.File(file := tmp_path / "sofa/room.sofa", "w") as sofa:
        sofa.update({"Data.IR": responses, "Data.SamplingRate": [RATE], "Data.Delay": [[0, 3]]})
        sofa.update({"SourcePosition": sources, "ListenerPosition": [[0, 0, 0]], "ListenerView": view})
        sofa["SourcePosition"].attrs["Type"] = np.bytes_(kind)
    options = {"duration": 0.5, "positions": ["azimuth_-30", "azimuth_+45"]}
    expected, *found = (
        mixtures(Measured(path=p, **options), 2) for p in (tmp_path / "wav", file, file.parent)
    )
    assert all(torch.equal(one.images, expected.images) and one.facts == expected.facts for one in found)
    file.write_text("no")
    with pytest.raises(ValueError, match=r"cannot read .*room\.sofa as SOFA"):
        Measured(path=file).resolve()


def test_surreys_sofa_file_is_its_folder(real_data, cli):
    line = "run scene=measured scene.positions=[azimuth_-30,azimuth_+00,azimuth_+45]"
    line += " method=auxiva mixtures=3 metrics=[sdr]"
    for out, path in (("wav", "rooms/surrey_a"), ("sofa", "sofa/UniS_Room_A_BRIR_16k.sofa")):
        cli(f"{line} scene.duration=1 scene.path={real_data / path} out={out}").ok()
    wav, sofa = (gpusep.load_results(out)[["sdr", "angle", "rt60_measured"]] for out in ("wav", "sofa"))
    np.testing.assert_allclose(sofa, wav, atol=1e-3)
    np.testing.assert_allclose(sofa["rt60_measured"], 0.32, rtol=0.15)
