"""The training example, as a user runs it."""

import os
import re
import subprocess
import sys

import gpusep
from scripts.studies.study import RESULTS, Study


def run(study: Study) -> None:
    study.commands.append("python examples/mask_network.py $DATA/speech --out $RUNS/example")
    if study.only is None or "example" in study.only:
        program = [sys.executable, RESULTS.parent / "examples" / "mask_network.py", study.data / "speech"]
        one_core = os.environ | {"OMP_NUM_THREADS": "1"}
        study.runs.mkdir(parents=True, exist_ok=True)
        with (study.runs / "log.txt").open("w") as log:
            subprocess.run([*program, "--out", study.runs / "example"], stdout=log, env=one_core, check=True)


def write(study: Study) -> None:
    (_, first), *_, (steps, last) = re.findall(
        r"step (\d+): loss (\S+)", (study.runs / "log.txt").read_text()
    )
    table = study.load("example/study")
    study.say(
        "# A network after ten minutes\n\n"
        f"[The example](../../examples/mask_network.py) took {steps} steps on one CPU core, with the "
        f"`dev` talkers. Its loss, minus SI-SDR, fell from {first} dB over the first 100 steps to {last} dB "
        "over the last ones."
    )
    means = gpusep.summarise(table, "si_sdr_gain")[["method", "beamformer", "mean", "low", "high"]]
    note = f"On {table['mixture'].nunique()} mixtures of `sms_wsj` and the `test` half, with 95% intervals."
    study.table("gains", "SI-SDR gain in dB", means, note)
