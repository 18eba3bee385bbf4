import os
import shlex
from dataclasses import dataclass
from pathlib import Path

import pytest

from gpusep.cli.main import run_command

try:
    from hypothesis import HealthCheck, settings
except ImportError:  # a bare GPU image, which runs tests/test_cuda.py alone
    pass
else:
    settings.register_profile(
        "seeded",
        derandomize=True,
        max_examples=25,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUSEP_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv(
            "GPUSEP_COMPILE", "never"
        )  # or what one test leaves would count towards the next one's job
        yield


@pytest.fixture
def unrendered(monkeypatch):
    """Reports lay out no figures, which is most of their time. For tests of their words and tables."""
    monkeypatch.setattr("gpusep.analysis.report.downloads.rendered", lambda _: {"pdf": b"", "png": b""})


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("GPUSEP_TEST_DATA"):
        pytest.skip("GPUSEP_TEST_DATA does not name a folder with speech/ and rooms/")
    return Path(os.environ["GPUSEP_TEST_DATA"])


@dataclass
class Ended:
    status: int
    out: str
    err: str

    def refused(self, *words):
        """One line that holds these words, and a non-zero exit."""
        assert self.status != 0
        assert len(self.err.strip().splitlines()) == 1, self.err
        assert all(word in self.err for word in words), self.err

    def failed(self, *words):
        """Some of the work failed, and the last line sums it up in these words."""
        assert self.status == 1
        assert all(word in self.err.splitlines()[-1] for word in words), self.err

    def ok(self):
        assert self.status == 0, self.err
        return self.out


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a gpusep command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(line, *words):
        return Ended(run_command([*shlex.split(line), *map(str, words)]), *capsys.readouterr())

    return run


@pytest.fixture
def sweep(cli):
    """A small, quick sweep into out/. Later overrides win."""
    small = "mixtures=3 scene.duration=1 method=auxiva metrics=[sdr,sir] examples=0 out=out"
    return lambda line="", *words: cli(f"run -m {small} {line}", *words)
