"""What ``separate`` does of its own accord: counting, choosing channels, and choosing microphones."""

import io
from functools import cache

import av
import numpy as np
import pytest
import soundfile
import torch

import gpusep
from gpusep import api
from gpusep.bss.counting import count_talkers
from gpusep.dsp.channels import Channels
from gpusep.scenes.kinds import Anechoic, Room, SmsWsj
from tests.material import agreement_db, mixtures

RATE = 8000
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@cache
def array(talkers=2, mics=4, duration=4, rate=RATE):
    """Images, ``(source, mic, sample)``."""
    angles = [40, 130, 85][:talkers]
    scene = Room(sample_rate=rate, sources=talkers, mics=mics, spacing=0.04, angles=angles, duration=duration)
    return mixtures(scene, 1).images[0]


def lapels(leak, gains=(1, 1)):
    """Each talker's image at their own microphone, and the mixture."""
    images = (
        array()[:, [0, 3]] * (torch.tensor([[1, leak], [leak, 1]]) * torch.tensor(gains)[:, None])[..., None]
    )
    return images[[0, 1], [0, 1]], images.sum(0)


def hiss(like, level):
    return level * torch.randn(like.shape, generator=torch.Generator().manual_seed(0))


def count(x, rate=RATE):
    return count_talkers(x, rate, tuple(range(len(x))))


@pytest.mark.parametrize(
    ("talkers", "mics"), [(1, None), (2, None), (3, None), (4, None), (1, (0, 3)), (2, (0, 3))]
)
def test_talkers_are_counted_in_reverberation_and_noise(talkers, mics):
    counts = [count(x) for x in mixtures(SmsWsj(sources=talkers, use_mics=mics), 4).mixture]
    assert counts.count(talkers) >= 3


def test_sixteen_microphones_do_not_make_one_talker_of_a_short_clip():
    assert [count(x) for x in mixtures(SmsWsj(mics=16, duration=4), 2).mixture] == [2, 2]


def test_among_many_channels_a_talkers_own_is_heard():
    gains = torch.full((3, 8, 1), 0.03)
    gains[[0, 1, 2], [3, 6, 7]] = 1
    assert count((array(3, mics=8) * gains).sum(0)) == 3


def test_the_count_holds_at_any_rate_level_and_offset():
    x = mixtures(SmsWsj(sample_rate=44_100, rt60=0.25, use_mics=(0, 2, 4)), 1).mixture[0]
    assert count(x, 44_100) == count(1e-20 * (x.double() + 1), 44_100) == 2


def test_a_band_that_holds_nothing_adds_no_talkers():
    assert count(mixtures(SmsWsj(sample_rate=4000, rt60=0.25), 1).mixture[0], 4000) == 2


def test_a_long_recording_is_counted_from_all_over_it():
    first, second = array()
    x = torch.cat([first.repeat(1, 10), 0 * first.repeat(1, 5), 0.3 * second.repeat(1, 5)], -1)
    assert count(x + hiss(x, 1e-4)) == 2


def test_each_item_of_a_batch_has_its_own_count():
    x = torch.stack([array(talkers).sum(0) for talkers in (1, 3, 2)])
    y, mics = gpusep.separate(x.numpy(), RATE, "auxiva", "auto", return_mics=True)
    assert mics.tolist() == [[0, -1, -1], [0, 0, 0], [0, 0, -1]]
    assert (y.any(-1) == (mics == 0)).all()
    assert agreement_db(gpusep.separate(x[2], RATE, "auxiva", 2), y[2, :2]) > 60
    assert agreement_db(x[0, 0], y[0, 0]) > 15


def test_more_talkers_than_a_method_can_separate_are_pointed_out():
    x = torch.cat([*array(3)[:, [0, 3]]], -1)
    with pytest.warns(RuntimeWarning, match="3 talkers, but auxiva needs a microphone for each"):
        assert len(gpusep.separate(x, RATE, "auxiva", "auto", iterations=1)) == 2
    assert len(gpusep.separate(x, RATE, "cacgmm", "auto", iterations=2)) == 3


def test_a_clip_too_short_to_count_is_pointed_out():
    with pytest.warns(RuntimeWarning, match="too short to count"):
        assert len(gpusep.separate(array().sum(0)[:, :4000], RATE, "auxiva", "auto")) == 2


@pytest.mark.parametrize("method", ["auto", "auxiva", "cacgmm"])
def test_idle_channels_and_offsets_change_nothing(method):
    x = array(duration=2).sum(0)
    spoilt = torch.stack([0 * x[0], x[0], hiss(x[0], 2e-5), x[1], -0.5 * x[0] + hiss(x[0], 2e-5), x[2], x[3]])
    y, mics = gpusep.separate(spoilt + 0.05, RATE, method, 2, return_mics=True)
    assert mics.tolist() == [1, 1]
    assert agreement_db(gpusep.separate(x - x.mean(-1, keepdim=True), RATE, method, 2), y) > 40


def test_with_no_count_a_silent_channel_gets_a_silent_output():
    x = array(mics=2).sum(0)
    with pytest.warns(RuntimeWarning, match="silent or identical"):
        y = gpusep.separate(torch.cat([0 * x[:1], x]), RATE, "auxiva")
    assert agreement_db(gpusep.separate(x, RATE, "auxiva"), y[:2]) > 60 and not y[2].any()


def test_a_users_function_gets_the_recording_as_it_is():
    x = torch.cat([torch.zeros(1, 4 * RATE), array().sum(0) + 0.05])
    assert agreement_db(x, gpusep.separate(x, RATE, lambda x: x, "auto")) > 100


def test_options_follow_the_channels_that_are_left():
    x = mixtures(Anechoic(sample_rate=RATE, mics=5, duration=1), 1).mixture[0]

    def separated(x, live, method="ebs", **options):
        kept = torch.tensor([channel in live for channel in range(len(x))])
        return gpusep.separate(x * kept[:, None], RATE, method, 2, **options)

    expected = gpusep.separate(x[[0, 2, 4]], RATE, "ebs", 2, spacing=0.04)
    assert agreement_db(expected, separated(x, (0, 2, 4), spacing=0.02)) > 60
    with pytest.warns(RuntimeWarning, match="ebs had to use 2, 3, 4"):
        uneven = separated(x, (0, 2, 3, 4), spacing=0.02)
    assert agreement_db(gpusep.separate(x[2:], RATE, "ebs", 2, spacing=0.02), uneven) > 60
    _, mics = separated(x, (1, 2), "multistage", mic=2, iterations=2, return_mics=True)
    assert mics.tolist() == [2, 2]


@pytest.mark.parametrize(
    ("method", "options"),
    [("auxiva", {}), ("ilrma", {}), ("cacgmm", {}), ("auxiva", {"wpe": True, "beamformer": "mvdr"})],
)
@pytest.mark.parametrize(("leak", "gains"), [(0, (1, 1)), (0.03, (1, 0.2)), (0.15, (1, 1))])
def test_each_talker_is_returned_at_a_microphone_that_hears_them(method, options, leak, gains):
    own, x = lapels(leak, gains)
    y, mics = gpusep.separate(x, RATE, method, return_mics=True, **options)
    assert sorted(mics.tolist()) == [0, 1]
    assert min(agreement_db(own[mic], talker) for talker, mic in zip(y, mics, strict=True)) > 8


def test_no_item_of_a_batch_decides_for_another():
    plain, call = array()[:, :2].sum(0), lapels(0.03)[1]
    x = torch.stack([call, plain, plain + 0.1, call.flip(0), 1e-3 * plain.flip(0)])
    y, mics = gpusep.separate(x, RATE, "auxiva", return_mics=True)
    assert mics.sum(1).tolist() == [1, 0, 0, 1, 0]
    assert (
        min(agreement_db(gpusep.separate(one, RATE, "auxiva"), z) for one, z in zip(x, y, strict=True)) > 60
    )


def test_a_talker_stays_at_one_microphone_through_a_long_recording(monkeypatch):
    monkeypatch.setattr(api, "PIECE_VALUES", 1)
    own = mixtures(Anechoic(duration=70, sample_rate=4000), 1).images[0, :, 0].clone()
    own[1, :200_000] = 0  # a quiet talker, who joins in the last piece
    own[1] *= 0.3
    done = []
    x = torch.tensor([[1, 0.03], [0.03, 1]]) @ own
    y, mics = gpusep.separate(x, 4000, "auxiva", progress=done.append, return_mics=True)
    assert len(done) == 3 and sorted(mics.tolist()) == [0, 1]
    assert min(agreement_db(own[mic], talker) for talker, mic in zip(y, mics, strict=True)) > 15


def through_aac(x, rate):
    with av.open(file := io.BytesIO(), "w", "adts") as container:
        stream = container.add_stream("aac", rate, layout="stereo")
        frame = av.AudioFrame.from_ndarray(x, "fltp", "stereo")
        frame.rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    with av.open(io.BytesIO(file.getvalue())) as container:
        return np.hstack([frame.to_ndarray() for frame in container.decode(audio=0)])


def through_mp3(x, rate):
    soundfile.write(file := io.BytesIO(), x.T, rate, format="MP3")
    return soundfile.read(io.BytesIO(file.getvalue()))[0].T


def in_16_bits(x, _):
    return np.round(32_767 * x).astype(np.int16)


def dithered(x, rate):
    return in_16_bits(0.1 * x + np.random.default_rng(0).triangular(-1, 0, 1, x.shape) / 32_767, rate)


@pytest.mark.parametrize("stored", [in_16_bits, dithered, through_aac, through_mp3])
def test_stereo_that_is_really_mono_is_pointed_out(stored):
    m = array(duration=3, rate=44_100).sum(0)[0].numpy()
    with pytest.warns(RuntimeWarning, match="identical channels"):
        gpusep.separate(stored(np.stack([m, 0.8 * m]), 44_100), 44_100, "auxiva", iterations=1)


@pytest.mark.parametrize(
    "scene",
    [
        Anechoic(spacing=0.01, angles=[75, 105], noise_db=-30),
        Anechoic(pickup="directional", angles=[0, 30]),
        Anechoic(pickup="directional", angles=[90, 120]),
        Room(sample_rate=16_000, spacing=0.01, rt60=0.3, sources=1, mics=2, angles=[90], duration=3),
    ],
)
def test_microphones_that_nearly_coincide_are_not_copies(scene):
    assert Channels.of(mixtures(scene, 2).mixture, 16_000).rank.tolist() == [2, 2]
