import subprocess
import sys

import numpy as np
import pytest
import torch

import gpusep
from gpusep.testing import example_images
from tests.material import agreement_db

IMAGES = example_images()
X = IMAGES[0].sum(0).numpy()


def test_the_same_kind_comes_out_with_any_leading_axes():
    expected = gpusep.separate(X, 8000, "auxiva")
    assert isinstance(expected, np.ndarray) and expected.dtype == np.float32
    y = gpusep.separate(torch.from_numpy(X).double().expand(2, 3, -1, -1).requires_grad_(), 8000, "auxiva")
    assert y.shape == (2, 3, 2, 16_000) and y.dtype == torch.float64 and y.requires_grad
    assert agreement_db(expected, y[1, 2].detach()) > 60
    assert agreement_db(X[0], expected.sum(0)) > 60  # at microphone 0, at its level


@pytest.mark.parametrize("kind", [np.int16, np.int32, ">i2"])
def test_integers_are_taken_at_their_values(kind):
    x = (X * 10_000).astype(kind)
    x.flags.writeable = False
    assert (
        agreement_db(gpusep.separate(x.astype(float), 8000, "auxiva"), gpusep.separate(x, 8000, "auxiva"))
        > 60
    )


@pytest.mark.parametrize("as_given", [np.asarray, torch.from_numpy])
def test_8_bit_samples_lose_their_offset(as_given):
    s = IMAGES[0, :, 0].numpy() / np.abs(X).max() * 60
    signed = [signal.round() for signal in (s, s + 0.5 * s[::-1])]
    unsigned = [as_given((signal + 128).astype(np.uint8)) for signal in signed]
    np.testing.assert_allclose(
        gpusep.score(*unsigned, 8000)["sdr"], gpusep.score(*signed, 8000)["sdr"], atol=1e-3
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"mixture": X.T}, "transposed"),
        ({"mixture": X[0]}, "channel, sample"),
        ({"mixture": X[:1]}, "2 channels"),
        ({"mixture": X[:, :0]}, "empty"),
        ({"mixture": X * 1j}, "real"),
        ({"mixture": np.ones((17, 100))}, "limit is 16"),
        ({"mixture": np.where(X > 0.2, np.nan, X)}, "NaN"),
        ({"mixture": np.where(X > 0.2, np.inf, X)}, "infinite"),
        ({"sample_rate": 16}, "sample_rate"),
        ({"method": "auxvia"}, "did you mean auxiva"),
        ({"method": "auxiva", "iteration": 3}, "did you mean method.iterations"),
        ({"method": "auxiva", "iterations": 2.5}, "whole number"),
        ({"method": "auxiva", "nfft": 2**20}, "65536"),
        ({"method": "auxiva", "sources": 3}, "microphone for each talker"),
        ({"method": "multistage", "gamma_peak": float("nan")}, "between 0 and 1"),
        ({"method": "ebs"}, "spacing"),
        ({"method": "oracle_ibm"}, "true sources"),
        ({"sources": 0}, "sources"),
        ({"sources": "all"}, 'whole number or "auto"'),
        ({"mixture": X[[0, 1] * 5]}, 'each of 10 channels.*sources="auto"'),
        ({"mixture": X[:1], "method": "unprocessed", "sources": "auto"}, "counted.*2 channels"),
    ],
)
def test_bad_arguments_name_their_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        gpusep.separate(**{"mixture": X, "sample_rate": 8000} | arguments)


@pytest.mark.parametrize(
    ("reference", "estimate", "metric", "cause"),
    [
        (X.T, X.T, "sdr", "transposed"),
        (X, X[:, 4000:], "sdr", "one shape"),
        (X, X[:1], "sdr", "one shape"),
        (X, X, "SDR", "did you mean sdr"),
        (X, X * np.nan, "sdr", "NaN"),
    ],
)
def test_bad_scoring_arguments_name_their_cause(reference, estimate, metric, cause):
    with pytest.raises(ValueError, match=cause):
        gpusep.score(reference, estimate, 8000, [metric])


def test_identical_channels_are_pointed_out():
    with pytest.warns(RuntimeWarning, match="identical channels"):
        gpusep.separate(X[[0, 0]], 8000, "auxiva")


def test_reduced_precision_settings_change_nothing_and_are_restored():
    expected = gpusep.separate(X, 8000, "ilrma", iterations=5)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu"):
            assert np.array_equal(gpusep.separate(X, 8000, "ilrma", iterations=5), expected)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


def run_without(modules, code):
    block = f"import sys; sys.modules.update(dict.fromkeys({modules!r}))\n"
    return subprocess.run([sys.executable, "-c", block + code], capture_output=True, text=True, check=False)


def test_separating_and_scoring_need_only_torch():
    absent = "av hydra omegaconf soundfile soxr pyroomacoustics pandas pyarrow scipy platformdirs filelock"
    absent += " transformers huggingface_hub jiwer onnxruntime speechmos speechbrain asteroid"
    code = (
        "import gpusep, torch; x = torch.randn(2, 9000); gpusep.score(x, "
        "gpusep.separate(x, 8000), 8000, ['sdr', 'stoi', 'si_sdr', 'isr'])"
    )
    ended = run_without(absent.split(), code)
    assert ended.returncode == 0, ended.stderr


@pytest.mark.parametrize("words", [["--help"], ["run", "--help"]])
def test_help_does_not_wait_for_torch(words):
    ended = run_without(
        ["torch", "pandas", "hydra"], f"from gpusep.cli.main import run_command; run_command({words})"
    )
    assert ended.returncode == 0 and "usage: gpusep" in ended.stdout


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"wpe_taps": 5}, "method.wpe_taps has no effect: it needs method.wpe=true"),
        ({"beamformer": "mvdr", "beamformer_normalisation": "ban"}, "it needs method.beamformer=gev"),
        ({"method": lambda x: 0 * x}, "gave only silence"),
    ],
)
def test_separate_warns_of_what_came_to_nothing(options, words):
    with pytest.warns(RuntimeWarning, match=words):
        gpusep.separate(X, 8000, **{"method": "unprocessed"} | options)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"method": "oracle_ibm", "images": np.stack([X, X]), "sources": 3}, "images holds 2"),
        ({"method": lambda x: x * 1j}, "must return real"),
        *(
            ({"mic_positions": bad}, "finite numbers")
            for bad in ("line", [[0, 0, 0], [1]], [[np.nan] * 3] * 2)
        ),
    ],
)
def test_separate_refuses_arguments_that_do_not_fit(arguments, words):
    with pytest.raises(gpusep.InputError, match=words):
        gpusep.separate(X, 8000, **arguments)
