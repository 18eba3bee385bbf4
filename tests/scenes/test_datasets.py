"""Sets of mixtures, as they are distributed."""

from pathlib import Path

import numpy as np
import pytest

import gpusep
from gpusep.io import audio
from gpusep.scenes.kinds import Room
from tests.material import mixtures

RATE = 8000
SCENE = Room(sample_rate=RATE, duration=1, sources=4, mics=2, rt60=0.2)
IMAGES, EARLY = (mixtures(SCENE, 2, reference=kind).references.numpy() for kind in ("image", "early"))
NOISE = 0.03 * np.random.default_rng(0).standard_normal((2, RATE), np.float32)
LIBRI, WSJ = (
    ["19-198-0001_27-123-0002", "84-1-0000_19-2-0003"],
    ["050a0501_1.78_442o030z_-1.78", "22ga010f_0.5_050o020b_-0.5"],
)


def put(files):
    for name, signal in files.items():
        audio.write(Path(f"{name}.wav"), signal, RATE)


def run(cli, path, more=""):
    return cli(
        f"run scene=files scene.path={path} method=unprocessed metrics=[si_sdr] examples=0 out=out {more}"
    )


def assert_scores(cli, path, mixes, references, more=""):
    """The unprocessed microphone's SI-SDR tells whether the right files were paired."""
    run(cli, path, more).ok()
    table = gpusep.load_results("out")
    Path("out").rename(f"out{len(list(Path().iterdir()))}")
    s, x = np.asarray(references, float)[:, :, 0], np.asarray(mixes, float)[:, :1]
    target = (s * x).sum(-1) ** 2 / (s * s).sum(-1)
    np.testing.assert_allclose(
        table["si_sdr"], 10 * np.log10(target / ((x * x).sum(-1) - target)).ravel(), atol=1e-3
    )
    return table


@pytest.mark.parametrize(
    ("root", "names", "first"), [("Libri2Mix/wav8k/min/test", LIBRI, "19"), ("wham/wav8k/max/tt", WSJ, "050")]
)
def test_librimix_and_wham_name_their_choices(cli, root, names, first):
    s = IMAGES[:, :2, :1]
    mixes = {"mix_clean": s.sum(1), "mix_both": s.sum(1) + NOISE[0], "mix_single": s[:, 0] + NOISE[0]}
    for k, name in enumerate(names):
        parts = {"s1": s[k, 0], "s2": s[k, 1], "noise": NOISE[0]} | {kind: x[k] for kind, x in mixes.items()}
        put({f"{root}/{folder}/{name}": signal for folder, signal in parts.items()})
    run(cli, root).refused("several", *mixes)
    run(cli, root.split("/")[0]).refused(f"{root.split('/', 1)[1]}/mix_both")
    for kind, x in mixes.items():
        table = assert_scores(cli, f"{root}/{kind}", x, s[:, : 1 if kind == "mix_single" else 2])
        assert table["talker"][0] == first and table["utterance"][0] == names[0]


def test_wsj0_2mix_is_found_from_above_and_its_talkers_are_known(cli):
    s = IMAGES[:, :2, :1]
    for k, name in enumerate(WSJ):
        put(
            {
                f"2speakers/wav8k/min/tt/{f}/{name}": x
                for f, x in zip(("mix", "s1", "s2"), (s[k].sum(0), *s[k]), strict=True)
            }
        )
    assert assert_scores(cli, "2speakers", s.sum(1), s)["talker"].tolist() == ["050", "442", "22g", "050"]


def test_whamr_has_its_images_and_its_direct_sound(cli):
    rooms = {"reverb": IMAGES[:, :2], "anechoic": EARLY[:, :2]}
    for k, name in enumerate(WSJ):
        for room, s in rooms.items():
            parts = {"s1": s[k, 0], "s2": s[k, 1], "mix_clean": s[k].sum(0), "mix_both": s[k].sum(0) + NOISE}
            put({f"tt/{folder}_{room}/{name}": signal for folder, signal in parts.items()})
    x = rooms["reverb"].sum(1) + NOISE
    run(cli, "tt").refused("mix_both_reverb", "mix_clean_anechoic")
    run(cli, "tt/mix_both_reverb", "reference=early").refused("only image and direct")
    assert_scores(cli, "tt/mix_both_reverb", x, rooms["reverb"])
    assert_scores(cli, "tt/mix_both_reverb", x, rooms["anechoic"], "reference=direct")
    assert_scores(cli, "tt/mix_clean_anechoic", rooms["anechoic"].sum(1), rooms["anechoic"])


def test_sms_wsj_adds_its_early_and_late_parts(cli):
    s, early, x = IMAGES[:, :2], EARLY[:, :2], IMAGES[:, :2].sum(1) + NOISE
    for subset in ("cv_dev93", "test_eval92"):
        for k, name in enumerate(["0_4k6c0303_4k4c0319", "1_440c0201_441c0202"]):
            put({f"sms/observation/{subset}/{name}": x[k], f"sms/noise/{subset}/{name}": NOISE})
            for part, signals in {
                "early": early,
                "tail": s - early,
                "speech_source": IMAGES[:, 2:, :1],
            }.items():
                put({f"sms/{part}/{subset}/{name}_{n}": signals[k, n] for n in range(2)})
    run(cli, "sms").refused("observation/cv_dev93", "observation/test_eval92")
    path = "sms/observation/test_eval92"
    assert assert_scores(cli, path, x, s)["talker"].tolist() == ["4k6", "4k4", "440", "441"]
    assert_scores(cli, path, x, early, "reference=early")
    assert_scores(cli, path, x, IMAGES[:, 2:], "reference=dry")


def test_sisec_has_three_and_four_talkers_in_one_folder(cli):
    for count in (3, 4):
        for k, sex in enumerate(("female", "male")):
            name = f"dev1/dev1_{sex}{count}_liverec_130ms_1m"
            put({f"{name}_mix": IMAGES[k, :count].sum(0), f"dev1/dev1_{sex}{count}_src_1": NOISE[0]})
            put({f"{name}_sim_{n + 1}": IMAGES[k, n] for n in range(count)})
    run(cli, "dev1").refused("scene.sources=3 or scene.sources=4")
    for count in (3, 4):
        assert_scores(cli, "dev1", IMAGES[:, :count].sum(1), IMAGES[:, :count], f"scene.sources={count}")
    cli("separate --method cacgmm --sources 3 --out theirs", *Path("dev1").glob("*3*_mix.wav")).ok()
    run(cli, "dev1", "-m scene.sources=3 method=cacgmm,estimates method.path=theirs").ok()
    assert gpusep.load_results("out").groupby("method")["si_sdr"].mean().std() < 0.01


def test_mono_references_are_of_microphone_0_for_every_method(cli, sweep):
    cli("export mixtures=3 scene.duration=2 out=set").ok()
    for file in Path("set").glob("s*/*.wav"):
        audio.write(file, audio.read(file)[0][0], 10_000)
    sweep("scene.duration=2 method=multistage method.mic=0 metrics=[si_sdr] out=simulated").ok()
    run(cli, "set", "method=multistage").ok()
    np.testing.assert_allclose(
        *(gpusep.load_results(out)["si_sdr"] for out in ("out", "simulated")), atol=0.01
    )
    run(cli, "set", "method=multistage method.mic=1").refused("references are mono")
