from functools import cache, partial

import numpy as np
import pytest
import torch

import gpusep
from gpusep import api, testing
from gpusep.bss import beamforming
from gpusep.dsp.stft import Stft
from gpusep.io import audio
from gpusep.scenes.kinds import Room
from tests.material import agreement_db, mixtures
from tests.oracles import beamformers as literal

pytestmark = pytest.mark.filterwarnings("ignore:.*silent or identical channels")
every_beamformer = pytest.mark.parametrize("beamformer", ["mvdr", "gev", "wpd"])
RATE = 8000
SMALL = {"scene.duration": 0.5, "scene.rt60": 0.1, "mixtures": 2, "metrics": ["sdr"]}


@cache
def room():
    scene = Room(sample_rate=RATE, rt60=0.25, mics=3, spacing=0.1, duration=3, noise_db=-25)
    return mixtures(scene, 1, reference="early")


def after(method, beamformer, **options):
    batch = room()
    return gpusep.separate(
        batch.mixture, RATE, method, 2, images=batch.images, beamformer=beamformer, **options
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mvdr", {}),
        ("gev", {"normalisation": "least_squares"}),
        ("gev", {"normalisation": "ban"}),
        ("wpd", {"taps": 3, "delay": 2}),
        ("wpd", {"taps": 0, "delay": 2}),
    ],
)
def test_each_output_is_the_papers_at_its_own_microphone(name, options):
    stft, mics = Stft(256, 256, 64), (2, 1)
    X, Y = stft.forward(room().mixture[0]), stft.forward(room().images[0, [0, 1], mics])
    ours = getattr(beamforming, name)(X.transpose(0, 1), Y.transpose(0, 1), mics, loading=1e-4, **options)
    for n, mic in enumerate(mics):
        expected = getattr(literal, name)(X.cdouble().numpy(), Y[n].cdouble().numpy(), mic, 1e-4, **options)
        assert agreement_db(expected, ours[:, n]) > 60


@every_beamformer
def test_the_contract_is_kept_behind_a_method(beamformer):
    gpusep.check_method("oracle_wiener", beamformer=beamformer)


@every_beamformer
def test_flawed_signals_give_bounded_outputs(beamformer):
    trial = testing.trial_of("oracle_wiener", beamformer=beamformer, beamformer_loading=1e-6)
    s = trial.images[0, ..., :4000]
    dead, click = torch.tensor([[1], [0]]), torch.eye(2, 4000).expand_as(s)
    for images in (s * dead, s * dead.flip(0), s[:, [0, 0]], 0 * s + 1, click, s[..., :2], s[:1], s * 1e30):
        assert trial(images).abs().max() <= 30 * images.sum(0).abs().max()


@every_beamformer
def test_a_blurred_estimate_of_any_gain_is_improved_and_a_silent_one_stays_silent(beamformer):
    def network(mixture, images, gain=1.0):
        return np.vstack([gain * (images[:, 0] + 0.4 * images[::-1, 0]), 0 * mixture[:1]])

    plain, y = after(network, None), after(network, beamformer)
    before, now = (gpusep.score(room().images[:, :, 0], z, RATE)["sir"].mean() for z in (plain, y))
    assert now > before + 3 and not y[:, 2].any()
    assert agreement_db(y, after(network, beamformer, gain=-300.0)) > 50


def test_wpd_brings_a_talker_nearer_to_its_early_part_where_mvdr_cannot():
    scene = {"scene.sources": 1, "scene.mics": 3, "scene.rt60": 0.5, "scene.duration": 5, "mixtures": 1}
    swept = {"method.beamformer": [None, "mvdr", "wpd"]}
    table = gpusep.study(swept, scene, method="oracle_wiener", reference="early", metrics=["sdr"])
    *others, with_wpd = table["sdr"]
    assert with_wpd > max(others) + 2


def test_every_stage_is_beamformed_and_heard_where_it_was():
    options = {"method": "multistage", "method.first_stage": "auxiva", "scene.spacing": 0.3}
    table = gpusep.study({"method.beamformer": [None, "mvdr"]}, SMALL | options)
    plain, beamformed = table[table["beamformer"].isna()], table[table["beamformer"].notna()]
    assert set(beamformed["mic"]) == {0, 1}
    assert beamformed["stage"].tolist() == plain["stage"].tolist()
    assert (beamformed["sdr"].to_numpy() != plain["sdr"].to_numpy()).all()

    y = after("multistage", "mvdr", first_stage="auxiva")[0]
    like = [[max(agreement_db(s, one) for s in room().images[0, :, mic]) for mic in range(3)] for one in y]
    assert np.argmax(like, 1).tolist() == [0, 1]


def test_a_stage_is_charged_for_its_own_beamformer_alone(monkeypatch):
    now = [0.0]

    def slow(step, mixture, stage):
        now[0] += 10
        return stage

    monkeypatch.setattr("gpusep.methods.mixture_batch.clock", lambda device: now[0])
    monkeypatch.setattr("gpusep.methods.beamforming.Beamforming.__call__", slow)
    table = gpusep.study({"method.beamformer": ["mvdr"]}, SMALL, method="multistage")
    assert table["stage"].nunique() == 3 and set(table["seconds"]) == {10 / SMALL["mixtures"]}


def test_a_sweep_separates_once_and_compares_every_pair(capsys):
    def loud(mixture, mic_positions, weights=None):
        print(mic_positions.shape)
        return weights @ mixture

    def run(beamformers):
        weights = [np.array([[1, -leak], [-leak, 1]]) for leak in (0.5, 0.9)]
        swept = {"method.beamformer": beamformers, "method.weights": weights}
        return gpusep.study(swept, SMALL, method=loud), capsys.readouterr().out.count("(2, 3)")

    (_, once), (table, calls) = run([None]), run([None, "mvdr", "gev"])
    assert calls == once > 0 and table["sdr"].nunique() == len(table)
    tests = gpusep.compare(table, "sdr").query("between == 'beamformer'")
    assert set(zip(tests["a"], tests["b"], strict=True)) == {
        ("none", "gev"),
        ("none", "mvdr"),
        ("gev", "mvdr"),
    }


def test_an_option_counts_only_with_its_beamformer(sweep):
    sweep().ok()
    assert "method.beamformer_nfft has no effect" in sweep("method.beamformer_nfft=512").ok()
    assert "it needs method.beamformer=wpd" in sweep("method.beamformer=gev method.beamformer_taps=4").ok()
    assert (
        "3 cell(s), 9 mixtures: 6 computed"
        in sweep("method.beamformer=null,wpd method.beamformer_taps=1,3").ok()
    )
    tests = gpusep.compare(gpusep.load_results("out"), "sdr")
    pairs = [["none", "gev"], *[["none", "wpd"], ["gev", "wpd"]] * 2, ["1", "3"]]
    assert sorted(tests[["a", "b"]].to_numpy().tolist()) == sorted(pairs)


def test_a_users_own_option_of_that_name_stays_theirs():
    def mine(mixture, beamformer="none"):
        return mixture * len(beamformer)

    x = room().mixture
    assert agreement_db(3 * x, gpusep.separate(x, RATE, mine, beamformer="gev")) > 100


def test_what_cannot_be_beamformed_is_refused(sweep):
    sweep("scene=anechoic scene.mixing=per_bin method.beamformer=mvdr").refused("beamformer", "per_bin")
    sweep("method.beamformer=mdvr").refused("mvdr")
    sweep("method.beamformer=gev method.beamformer_nfft=511").refused("even")
    with pytest.raises(ValueError, match="needs 2 channels"):
        gpusep.separate(room().mixture[:, :1], RATE, "unprocessed", beamformer="mvdr")
    prepare = partial(api.prepared, api.method_from(lambda x: x), sample_rate=RATE, channels=2, sources=2)
    prepare({}, length=10**8)
    with pytest.raises(ValueError, match="limit"):
        prepare({"beamformer": "mvdr"}, length=10**8)


def test_a_long_recording_is_beamformed_in_pieces(monkeypatch):
    monkeypatch.setattr(api, "PIECE_VALUES", 1)
    images, done = testing.example_images(0.1)[0].repeat(1, 1, 16), []
    y = gpusep.separate(images.sum(0), RATE, "auxiva", iterations=5, beamformer="mvdr", progress=done.append)
    assert done == [0.5, 1] and gpusep.score(images[:, 0], y, RATE, "si_sdr")["si_sdr"].min() > 10


def test_the_command_takes_a_beamformer(cli, tmp_path):
    audio.write(tmp_path / "a.wav", room().mixture[0].numpy() / 100, RATE)
    cli("separate a.wav --method auxiva --sources 2 --set beamformer=gev --out out").ok()
    assert agreement_db(after("auxiva", "gev")[:, 1] / 100, audio.read(tmp_path / "out/a_2.wav")[0]) > 40
