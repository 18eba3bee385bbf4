"""A user's function that returns more outputs than there are talkers, or asks for the truth."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment

import gpusep
from gpusep.dsp.assignment import best_order
from gpusep.io import audio
from gpusep.testing import SAMPLE_RATE, example_images
from tests.material import agreement_db

SMALL = {"scene.duration": 0.5, "scene.rt60": 0.3, "mixtures": 2, "metrics": ["si_sdr"]}
MINE = """
import numpy as np

def leaky(mixture, images, spare=False):
    y = images[:, 0] + 0.1 * images[::-1, 0]
    hiss = np.random.default_rng(0).standard_normal(mixture.shape) * mixture.std()
    return np.vstack([hiss[: 1 + int(mixture[0, 4000] > 0)], y[::-1]]) if spare else y
"""


@pytest.mark.parametrize("shape", [(1, 4), (2, 3), (5, 8)])
def test_the_best_outputs_are_the_hungarian_methods(shape):
    score = torch.randn(6, *shape, generator=torch.Generator().manual_seed(0))
    assert best_order(score).tolist() == [linear_sum_assignment(s, maximize=True)[1].tolist() for s in score]


@pytest.mark.parametrize("talkers", [1, 2])
def test_spare_estimates_change_no_score(talkers):
    s = example_images()[0, :, 0]
    y = (s + 0.3 * s.flip(0))[:talkers]
    hiss = s.std() * torch.randn(s.shape[-1], generator=torch.Generator().manual_seed(0))
    spares = torch.stack([s[0] + hiss, 0 * hiss, s[0].roll(900) + hiss / 9])  # the first has the best SIR
    found = gpusep.score(s[:talkers], torch.cat([spares, y.flip(0)]), SAMPLE_RATE, order=True)
    assert found.pop("order").tolist() == [4, 3][-talkers:]
    torch.testing.assert_close(found, gpusep.score(s[:talkers], y, SAMPLE_RATE))


def test_the_command_names_the_estimate_that_it_left_out(cli):
    s = example_images()[0, :, 0].numpy()
    for name, signal in {"s": s, "a": s[1], "both": s.sum(0), "b": s[0]}.items():
        audio.write(Path(f"{name}.wav"), signal, SAMPLE_RATE)
    ended = cli("score --reference s.wav --estimate a.wav both.wav b.wav --csv")
    assert [line.split(",")[1] for line in ended.ok().splitlines()[1:]] == ["b.wav", "a.wav"]
    assert "both.wav" in ended.err


def test_separate_returns_spare_outputs_up_to_the_limit():
    def copies(mixture, count=2):
        return mixture[[0] * count]

    x = example_images().sum(1)
    assert gpusep.separate(x, SAMPLE_RATE, copies, count=8, beamformer="mvdr").shape == (3, 8, x.shape[-1])
    for count in (1, 9):
        with pytest.raises(ValueError, match="up to 8 outputs"):
            gpusep.separate(x, SAMPLE_RATE, copies, count=count)


def test_a_study_scores_and_keeps_an_oracle_with_spare_outputs(sweep):
    Path("mine.py").write_text(MINE)
    line = "method=mine.py:leaky,auxiva,unprocessed method.spare=false,true keep_audio=true examples=1"
    sweep(line).ok()
    sweep(f"{line} examples=0 metrics=[si_sdr]").ok()
    table = gpusep.load_results("out").query("method == 'oracle_leaky'")
    plain, spare = (rows[["sdr", "si_sdr"]].to_numpy() for _, rows in table.groupby("spare"))
    np.testing.assert_allclose(spare, plain)
    assert plain.mean() > 15
    kept = Path("out/cells", table.query("spare")["cell"].iloc[0]).glob("estimates-*.npz")
    assert all(len(np.load(file)["estimate.output"]) > 2 for file in list(kept) or [None])


def test_the_report_ranks_a_users_oracles_apart():
    from gpusep.analysis.report.findings import Findings
    from gpusep.analysis.stats.design import Design

    def ideal(mixture, images):
        return images[:, 0]

    table = gpusep.study({"method": [ideal, "auxiva", "unprocessed"]}, SMALL)
    for name in ("oracle_ideal", "v1.py:oracle_ideal"):
        design = Design(table.replace({"method": {"oracle_ideal": name}}))
        said = Findings(design, "si_sdr").sentences()[0]
        assert "of the blind methods" in said and "ideal" not in said


def wiener(mixture, images):
    assert agreement_db(mixture, images.sum(0)) > 100
    heard = images[:, 0].copy()
    images[:] = 0  # which must not reach the references
    return heard


@gpusep.batched
def together(mixture, *, images):
    return images[:, :, 0]


class Net(torch.nn.Module):
    def forward(self, mixture, images):
        return images[:, :, 0]


def test_images_are_the_whole_ones_at_the_mixtures_level():
    table = gpusep.study({"method": [wiener, together, Net], "reference": ["image", "early"]}, SMALL)
    assert set(table["method"]) == {"oracle_user_wiener", "oracle_together", "oracle_Net"}
    assert ((table["si_sdr"] == 100) == (table["reference"] == "image")).all() and "images" not in table
    s = 50 * example_images()
    assert agreement_db(s[:, :, 0], gpusep.separate(s.sum(1), SAMPLE_RATE, Net(), images=s)) > 100
    with pytest.raises(ValueError, match="true sources"):
        gpusep.separate(s.sum(1), SAMPLE_RATE, wiener)


def test_a_function_that_does_not_ask_gets_no_images():
    def option(mixture, images=None, **more):
        assert images in (None, 3) and not more
        return mixture

    def first(images):
        return images

    table = gpusep.study({"method": [option, first], "method.images": [None, 3]}, SMALL)
    assert set(table["method"]) == {"option", "first"} and set(table["status"]) == {"ok"}
    assert set(table["images"].dropna()) == {3}
