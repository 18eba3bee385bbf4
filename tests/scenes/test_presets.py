"""The published recipes, ranges, and what must not change mixture k."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.distance import pdist
from scipy.stats import kstest, triang, uniform

import gpusep
from gpusep.io import audio
from gpusep.scenes.acoustics import image_sources
from gpusep.scenes.kinds import Anechoic, Room, SmsWsj, SpatialWsj, Whamr
from gpusep.scenes.speech.corpora import Demo
from tests.material import agreement_db, inputs, mixtures, sample

COUNT = 300


def drawn(kind, **options):
    scene = kind(duration=0.1, **options).resolve()
    samples = [scene.sample(inputs(), k) for k in range(COUNT)]
    table = pd.DataFrame([row for one in samples for row in one.facts({})])
    assert table["layout"].nunique() == COUNT
    return scene, table, [one.layout.placed for one in samples]


def assert_uniform(values, low, high):
    values = np.unique(values)
    assert low <= values.min() and values.max() <= high and len(values) >= COUNT
    assert kstest(values, uniform(low, high - low).cdf).pvalue > 1e-3


def assert_boxes(points, low, high):
    for axis in range(3):
        assert_uniform(np.array(points)[:, axis], low[axis], high[axis])


def test_sms_wsj():
    scene, table, rooms = drawn(SmsWsj)
    assert (scene.setup().channels, scene.setup().sample_rate, SmsWsj().recording.duration) == (6, 8000, 10)
    assert_boxes([room.size for room in rooms], (7.8, 5.8, 2.8), (8.2, 6.2, 3.2))
    assert_boxes([room.centre for room in rooms], (3.8, 2.8, 1.3), (4.2, 3.2, 1.7))
    assert_uniform([room.facing for room in rooms], 0, 360)
    ranges = {
        "rt60_drawn": (0.2, 0.5),
        "distance_drawn": (1, 2),
        "noise_db_drawn": (-30, -20),
        "overlap_drawn": (0.5, 1),
    }
    for name, ends in (ranges | {"angle": (0, 360), "angle_between": (0, 180)}).items():
        assert_uniform(table[name], *ends)
    assert kstest(table["level_db_drawn"][::2], triang(0, 0, 5).cdf).pvalue > 1e-3  # of two, each 0 to 5 dB
    tilts = []
    for room in rooms:
        around = room.mics - room.centre
        np.testing.assert_allclose([*np.linalg.norm(around, axis=1), *pdist(around[:2])], 0.1)
        assert (room.heights == room.centre[2]).all()
        tilts.append(np.degrees(np.arcsin(np.abs(around[:, 2]).max() / 0.1)))
    assert 3.6 < max(tilts) < 3.6 * 2**0.5  # about each of two axes


def test_spatial_wsj():
    scene, table, rooms = drawn(SpatialWsj)
    assert (scene.setup().channels, scene.setup().sample_rate) == (8, 8000) and "noise_db_drawn" not in table
    assert_boxes([room.size for room in rooms], (5, 5, 3), (10, 10, 4))
    assert_boxes([room.centre - room.size * [0.5, 0.5, 0] for room in rooms], (-0.2, -0.2, 1), (0.2, 0.2, 2))
    ranges = {"rt60": (0.2, 0.6), "talker_height": (1.5, 2), "level_db": (0, 5)}
    for name, ends in ranges.items():
        assert_uniform(table[f"{name}_drawn"], *ends)
    assert_uniform([np.linalg.norm(room.mics - room.centre, axis=1).max() for room in rooms], 0.075, 0.125)
    assert all(
        np.allclose(room.mics[:2].mean(0), room.centre) and pdist(room.mics).min() > 0.037 for room in rooms
    )
    talkers = np.array([room.talkers_at(room.angles) - room.centre for room in rooms])
    assert (
        1.48 < np.abs(talkers[..., :2]).max() <= 1.5 and np.linalg.norm(talkers[..., :2], axis=-1).max() > 1.9
    )
    assert np.linalg.norm(talkers, axis=-1).min() >= 0.5 and min(pdist(two)[0] for two in talkers) >= 1


def test_whamr():
    scene, table, rooms = drawn(Whamr)
    assert (scene.setup().channels, scene.setup().sample_rate) == (2, 8000)
    assert_boxes([room.size for room in rooms], (5, 5, 3), (10, 10, 4))
    assert_boxes(
        [room.centre - room.size * [0.5, 0.5, 0] for room in rooms], (-0.2, -0.2, 0.9), (0.2, 0.2, 1.8)
    )
    assert_uniform([pdist(room.mics)[0] for room in rooms], 0.15, 0.17)
    ranges = {
        "rt60": (0.2, 0.6),
        "distance": (0.66, 2),
        "talker_height": (0.9, 1.8),
        "level_db": (0, 5),
        "noise_db": (-3, 6),
    }
    for name, ends in ranges.items():
        assert_uniform(table[f"{name}_drawn"], *ends)


def test_talkers_all_round_keep_their_separation_across_zero():
    _, table, _ = drawn(Room, array="circle", sources=5, min_separation=60, layouts="each")
    assert 60 <= table["angle_between"].min() < 60.5
    assert_uniform(table["angle"][::5], 0, 360)


def test_the_presets_take_sabines_absorption_and_say_what_they_measure():
    table = pd.DataFrame(mixtures(SmsWsj(duration=0.1), 8).facts)
    fitted = pd.DataFrame(mixtures(SmsWsj(duration=0.1, absorption="fitted"), 8).facts)
    assert fitted["rt60_drawn"].equals(table["rt60_drawn"])
    np.testing.assert_allclose(fitted["rt60_measured"], fitted["rt60_drawn"], rtol=0.02)
    assert (table["rt60_measured"] / table["rt60_drawn"] - 1).abs().max() > 0.1


def test_a_new_option_leaves_the_other_draws_as_they_were():
    more = {"speed": [0.1, 0.2], "talker_height": [1, 2], "noise": "babble", "mics": 3}
    usual, other = (
        pd.DataFrame(mixtures(SmsWsj(duration=0.1, **options), 3).facts) for options in ({}, more)
    )
    same = usual.columns.drop(["speed_drawn", "talker_height_drawn", "rt60_measured"])
    pd.testing.assert_frame_equal(usual[same], other[same])


@pytest.mark.parametrize(
    "scene", [SmsWsj(duration=0.1), Room(layouts=5, duration=0.1), Anechoic(duration=0.1)]
)
def test_dev_and_test_have_other_layouts(scene):
    dev, test = ([sample(scene, k, split=split).layout for k in range(5)] for split in ("dev", "test"))
    for trait in ("angles", "names"):
        assert not {x for one in dev for x in getattr(one, trait)} & {
            x for one in test for x in getattr(one, trait)
        }


def test_the_papers_room_is_the_same_for_every_split_and_seed():
    for settings in ({}, {"split": "dev", "seed": 3}):
        placed = sample(Room(duration=0.1), 7, **settings).layout.placed
        np.testing.assert_allclose(placed.mics, [[2.225, 2.25, 1.4], [2.575, 2.25, 1.4]])
        np.testing.assert_allclose(
            placed.talkers_at(placed.angles), [[1.436, 3.399, 1.4], [3.364, 3.399, 1.4]], atol=1e-3
        )


@pytest.mark.parametrize(
    "scene",
    [
        SmsWsj(duration=0.5),
        SpatialWsj(duration=0.5, noise="diffuse", noise_db=0),
        Whamr(duration=0.5, absorption="fitted", noise_field="point"),
        Room(duration=0.3, layouts=3, speed=[0, 1], pickup="differential"),
        Anechoic(duration=0.5, array="ball", radius=[0.1, 1], mics=3, noise="babble", noise_db=0),
    ],
    ids=lambda scene: scene.name,
)
def test_mixture_k_is_the_same_in_any_batch(scene):
    whole = mixtures(scene, 5, reference="early")
    for k in range(5):
        (mix,) = scene.resolve().load(inputs(reference="early"), range(k, k + 1))
        alone = mix()
        assert agreement_db(whole.mixture[k], alone.mixture[0]) > 85
        assert agreement_db(whole.references[k], alone.references[0]) > 85
        pd.testing.assert_frame_equal(
            pd.DataFrame(alone.facts), pd.DataFrame(whole.alone(k).facts), rtol=1e-3
        )
    assert not torch.allclose(whole.mixture[0], whole.mixture[1])


def test_a_range_gives_each_mixture_its_own_room_and_columns(sweep, cli):
    sweep("scene.rt60=[0.1,0.2],0.1 scene.size=[[5,6],[5,6],3] examples=2").ok()
    table = gpusep.load_results("out")
    assert set(table["layouts"]) == {"each"} and set(table["size"]) == {"[[5,6],[5,6],3]"}
    assert (
        table.groupby("rt60")[["rt60_drawn", "size_drawn", "layout"]].nunique().to_numpy()
        == [[1, 3, 3], [3, 3, 3]]
    ).all()
    np.testing.assert_allclose(table["angle_between"][::2], table["angle"].diff().abs()[1::2])
    assert "0 computed" in sweep("scene.rt60=[0.1,0.2] scene.size=[[5,6],[5,6],3] scene.layouts=each").ok()
    assert gpusep.compare(pd.read_csv("out/results.csv"), "sdr")["between"].tolist() == ["rt60"]
    cli("report out").ok()
    assert Path("out/figures/rooms.png").exists() and "from above" in Path("out/report.html").read_text()


def test_verify_simulates_rooms_again(sweep, monkeypatch):
    sweep("scene=sms_wsj verify=2").ok()
    monkeypatch.setattr(image_sources, "SPEED_OF_SOUND", 343.1)
    sweep("scene=sms_wsj verify=2 out=wrong").failed("2 mixture(s) failed", "pyroomacoustics")


@pytest.mark.parametrize("scene", ["sms_wsj", "spatial_wsj", "whamr scene.speed=0.2"])
def test_an_export_scores_as_its_scene(scene, sweep, cli):
    cli(f"export scene={scene} scene.duration=1 mixtures=3 reference=direct out=set").ok()
    sweep(f"scene={scene} reference=direct").ok()
    cli("run scene=files scene.path=set method=auxiva metrics=[sdr] out=files").ok()
    table, facts = gpusep.load_results("out"), pd.read_csv("set/facts.csv")
    np.testing.assert_allclose(gpusep.load_results("files")["sdr"], table["sdr"], atol=0.01)
    pd.testing.assert_frame_equal(facts, table[facts.columns], check_dtype=False)


def test_noise_is_known_by_its_contents(sweep):
    signal = np.random.default_rng(0).standard_normal((1, 40_000)).astype(np.float32)
    audio.write(Path("rain (1)/a.wav"), signal, 8000)
    sweep("scene.noise_db=-5 scene.noise=white,diffuse").ok()
    sweep("scene.noise_db=-5", "scene.noise=rain (1)").ok()
    Path("rain (1)").rename("moved")
    assert "0 computed" in sweep("scene.noise_db=-5 scene.noise=moved").ok()
    signal[0, 3000] = 0  # where a sample of the file's blocks does not look
    audio.write(Path("moved/a.wav"), signal, 8000)
    assert "3 computed" in sweep("scene.noise_db=-5 scene.noise=moved").ok()
    assert gpusep.load_results("out").groupby(["scene", "noise"]).ngroups == 4


def test_a_function_that_asks_is_told_where_the_microphones_are():
    told = []

    def one(x, mic_positions):
        told.append(mic_positions)
        return x[:2]

    class Many(torch.nn.Module):
        def forward(self, x, mic_positions):
            told.extend(mic_positions.numpy())
            return x[:, :2]

    expected = mixtures(SpatialWsj(duration=0.2), 2).mic_positions
    for method in (one, Many):
        gpusep.study(
            None, {"scene.duration": 0.2}, scene="spatial_wsj", method=method, mixtures=2, metrics=["sdr"]
        )
        np.testing.assert_allclose(told[-2:], expected)
    gpusep.separate(np.ones((8, 100)), 8000, one, 2, mic_positions=expected[0].tolist())
    np.testing.assert_allclose(told[-1], expected[0])
    with pytest.raises(gpusep.InputError, match="mic_positions, which are not known"):
        gpusep.separate(np.ones((8, 100)), 8000, Many, 2)


def test_an_older_option_of_a_method_keeps_apart_from_the_scenes_of_its_name(sweep, monkeypatch):
    Path("m.py").write_text("def f(x, overlap=0.25):\n    return x\n")
    with monkeypatch.context() as earlier:
        earlier.setattr("gpusep.experiment.provenance.TAKEN", set())
        sweep("method=m.py:f").ok()
    table = gpusep.load_results("out")
    assert (set(table["overlap"]), set(table["method_overlap"])) == ({1}, {0.25})


class TestWholeUtterances:
    SECONDS = (1.2, 2.5, 0.7, 1.9)
    LINE = "speech.path=speech speech.excerpts=utterances scene.sample_rate=8000 mixtures=12"

    @pytest.fixture(autouse=True)
    def speech(self, cli):
        for talker, (voice, seconds) in enumerate(
            zip(sorted(Demo().folder().glob("*.ogg")), self.SECONDS, strict=False)
        ):
            signal, rate = audio.read(voice)
            audio.write(
                Path(f"speech/{talker}/7/{talker}-7-0001.wav"),
                signal[:, rate : rate + round(seconds * rate)],
                rate,
            )
        Path("speech/0/7/0-7.trans.txt").write_text("0-7-0000 NOT THIS\r\n\r\n0-7-0001 THE FIRST\r\n")
        Path("speech/1/7/1-7-0001.txt").write_text("Déjà  vu,\nshe said.\n", "utf-16")
        Path("speech/2/7/2-7-0001.TXT").write_text("0 46797 =The third.")

    def test_they_are_uncut_with_the_shorter_inside_the_longer(self):
        settings = {"speech.path": "speech", "speech.excerpts": "utterances", "scene": "sms_wsj"}
        batch = next(iter(gpusep.mixtures(settings, reference="dry", batch_size=10)))
        facts = pd.DataFrame(batch.facts)
        assert facts["mixture"].tolist() == sorted([*range(10)] * 2) and facts["samples"].nunique() == 2
        for k, two in facts.groupby("mixture"):
            seconds = np.array([self.SECONDS[int(talker)] for talker in two["talker"]])
            assert (two["samples"] == np.ceil(seconds.max()) * 8000).all()
            assert (two["onset_drawn"] + seconds <= seconds.max()).all()
            np.testing.assert_allclose(two["overlap_drawn"], seconds.min() / seconds.max())
            for s, (_, fact) in zip(batch.reference[k], two.iterrows(), strict=True):
                (said,) = audio.resample(
                    *audio.read(next(Path("speech").rglob(f"{fact['utterance']}.wav"))), 8000
                )
                assert np.corrcoef(said, s[round(fact["onset_drawn"] * 8000) :][: len(said)])[0, 1] > 0.999

    def test_the_table_has_their_text_and_the_same_scores_at_any_batch_size(self, sweep):
        assert "scene.duration has no effect: whole utterances" in sweep(self.LINE).ok()
        sweep(self.LINE, "batch_size=1", "out=singly").ok()
        table, singly = map(gpusep.load_results, ("out", "singly"))
        assert table["mixture"].tolist() == sorted([*range(12)] * 2)
        np.testing.assert_allclose(table["sdr"], singly["sdr"], atol=0.01)
        texts = table.groupby("talker")["transcript"].first().dropna().to_dict()
        assert texts == {"0": "THE FIRST", "1": "Déjà vu, she said.", "2": "=The third."}
        assert "'=The third." in Path("out/results.csv").read_text()

    def test_a_manifests_text_comes_first_and_an_edit_is_noticed(self, sweep):
        for text in ("one", "two"):
            Path("list.csv").write_text(f"File;Talker;Text\n0-7-0001.wav;a;{text}\n1-7-0001.wav;b;\n")
            assert "12 computed" in sweep(self.LINE, "speech.manifest=list.csv").ok()
        table = gpusep.load_results("out").query("speech == 'speech'")
        assert set(table["transcript"]) == {"two", "Déjà vu, she said."}


def test_the_fixed_layout_can_be_kept_under_a_range():
    fixed = pd.DataFrame(mixtures(Room(duration=0.1, rt60=[0.1, 0.2], layouts=0), 3).facts)
    assert fixed["rt60_drawn"].nunique() == 3 and set(fixed["layout"]) == {"fixed"}
    resized = pd.DataFrame(mixtures(Room(duration=0.1, size=[[5, 7], 5, 3], layouts=0), 3).facts)
    assert resized["centre_drawn"].nunique() == resized["layout"].nunique() == 3
    assert fixed["angle"].tolist() == resized["angle"].tolist() == [130, 50] * 3


def test_an_arrays_size_does_not_depend_on_the_talkers():
    for kind in (Whamr, SpatialWsj):
        two, three = (sample(kind(duration=0.1, sources=count)).layout.mic_positions for count in (2, 3))
        assert np.array_equal(two, three)


def test_a_crowded_layout_that_comes_late_is_still_found():
    scene = SpatialWsj(sources=6, duration=0.1)
    assert pdist((placed := sample(scene, 143).layout.placed).talkers_at(placed.angles)).min() >= 1


def test_a_presets_geometry_gives_way_to_the_users():
    assert sample(Whamr(pickup="differential", noise_db=None)).layout.facts["spacing_drawn"] == pytest.approx(
        0.012
    )
    assert sample(SmsWsj(from_middle=[0, 0, 1], size=[6, 6, 3])).layout.facts["centre_drawn"] == "[3,3,1]"
    assert (
        max(sample(SmsWsj(size=[30, 9, 3], duration=0.1), k).layout.placed.centre[0] for k in range(5)) > 10
    )


def test_early_is_timed_from_the_direct_sound_although_a_reflection_is_louder():
    scene = Room(talker_pattern="cardioid", talker_facing=180, size=[20, 20, 10], rt60=0.6, duration=0.3)
    early = mixtures(scene, 1, reference="early")
    same = (early.images - early.references)[0, 0, 0].abs() < 1e-7
    assert same[:580].all() and not same[:820].all()


def test_ranges_are_swept_from_a_file_and_compared_in_order(cli):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/e.yaml").write_text('scene.noise_db: "[-10,0], [-30,-20], null, 5, [-20,-10]"\n')
    cli(
        "run -m --config-dir mine experiment=e scene.noise=diffuse mixtures=2 method=unprocessed out=out"
    ).ok()
    tests = gpusep.compare(gpusep.load_results("out"), "sdr")
    assert set(tests["between"]) == {"noise_db"}
    assert {*map(frozenset, tests[["a", "b"]].to_numpy())} >= {
        frozenset(["[-30,-20]", "[-20,-10]"]),
        frozenset(["[-10,0]", "5.0"]),
    }


def test_estimates_in_step_with_the_microphones_are_not_late_for_a_dry_reference(sweep, cli):
    cli("export scene.duration=1 mixtures=3 out=set").ok()
    shutil.rmtree("set/mix")
    assert "late" not in sweep("method=estimates method.path=set reference=dry").ok()
