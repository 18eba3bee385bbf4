import json
import shutil
from pathlib import Path

import pytest

from gpusep.cli.main import run_command


@pytest.fixture(scope="package")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("finished") / "out"
    line = "run -m scene.noise_db=null,-20 method=multistage,auxiva scene.duration=1 mixtures=6 examples=1"
    assert (
        run_command([*line.split(), "method.iterations=20", "metrics=[sdr,snr_out,pel]", f"out={out}"]) == 0
    )
    return out


@pytest.fixture
def out(finished, cli):
    return Path(shutil.copytree(finished, "out")).resolve()


@pytest.fixture
def key(out, cli):
    cli("listen out").ok()
    return json.loads((out / "listen-key.json").read_text())
