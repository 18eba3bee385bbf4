from pathlib import Path

import pytest

import gpusep
from gpusep.methods.iva.auxiva import AuxIva

METHODS = '''
def leaky(mixture, images, leak=0.5, gain=1.0, overlap=0):
    """Best at a leak of 0.2 with two talkers, and of 0.4 with three."""
    return gain * (images[:, 0] + (abs(leak - 0.2 * (len(images) - 1)) + 0.01 + overlap) * mixture[:1])

def noisy(mixture, images, depth=1):
    return images[:, 0] + mixture[:1] / depth
'''
SMALL = "scene=anechoic scene.duration=0.3 mixtures=2 metrics=[sdr] examples=0"
BOTH = "method=my.py:leaky,my.py:noisy"


@pytest.fixture
def trained(cli):
    Path("my.py").write_text(METHODS)
    grid = "method.leak=0.1,0.2,0.4,0.6 method.depth=2,4 method.gain=2 scene.sources=2,3"
    cli(f"run -m {SMALL} {BOTH} {grid} speech.split=dev out=dev").ok()
    return lambda line: cli(f"run -m {SMALL} training=dev speech.split=test out=test {line}")


def chosen(*columns):
    return set(gpusep.load_results("test")[list(columns)].dropna().itertuples(index=False, name=None))


@pytest.mark.usefixtures("unrendered")
def test_each_method_takes_its_best_options_in_each_condition_and_an_edge_is_pointed_out(trained, cli):
    said = trained(f"{BOTH},unprocessed scene.sources=2,3").ok()
    assert chosen("sources", "leak", "gain") == {(2, 0.2, 2), (3, 0.4, 2)} and chosen("depth") == {(4,)}
    assert "With sources=3, oracle_leaky takes" in said
    assert "unprocessed is not tuned" in said and "in the training run too" not in said
    for words in (said, cli("report test").ok(), cli("report dev").ok()):
        assert "edge of its grid: depth=4 is the greatest" in words and "grid: leak" not in words
    assert "leak=0.2 / 0.4" in Path("test/paper_table.tex").read_text()


def test_a_given_option_stays_even_at_its_default_and_the_same_talkers_are_pointed_out(trained):
    said = trained("method=my.py:leaky method.leak=0.5 speech.split=all").ok()
    assert chosen("leak", "gain") == {(0.5, 2)} and "in the training run too" in said
    assert "training has no effect" in trained("method=unprocessed").ok()
    trained("training=elsewhere").refused("holds no results")
    next(Path("dev").glob("cells/*/*.parquet")).unlink()
    trained(BOTH).refused("unfinished")


def test_built_in_methods_are_tuned_from_python_and_from_the_command_line(cli):
    cli(f"run -m {SMALL} method=auxiva method.window_length=128,256 out=windows").ok()
    for length in (128, 256):
        assert (
            f"nfft: {length}"
            in cli(
                f"run scene=anechoic method=auxiva training=windows method.window_length={length} --cfg job"
            ).ok()
        )

    small = {"scene.duration": 1, "mixtures": 2, "metrics": ["sdr"], "examples": 0, "method": "auxiva"}
    dev = gpusep.study({"method.iterations": [0, 9]}, small | {"speech.split": "dev"}, out="dev")
    assert dev.groupby("iterations")["sdr"].mean().idxmax() == 9
    with pytest.warns(UserWarning, match="edge of its grid"):
        test = gpusep.study({}, small | {"speech.split": "test"}, training=Path("dev"))
    assert set(test["iterations"]) == {9}
    line = "run method=auxiva training=dev --cfg job"
    assert "iterations: 9" in cli(line).ok()
    assert f"iterations: {AuxIva.iterations}" in cli(f"{line} method.iterations={AuxIva.iterations}").ok()
