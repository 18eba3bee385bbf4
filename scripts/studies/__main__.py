"""Runs the studies behind results/ and writes their tables."""

import argparse
from importlib import import_module
from pathlib import Path

from scripts.studies.study import Study

NAMES = (
    "multistage",
    "pedersen",
    "ebs",
    "leaderboard",
    "arrays",
    "recognition",
    "predicted_mos",
    "mask_network",
)

parser = argparse.ArgumentParser(prog="scripts/results", description=__doc__)
parser.add_argument(
    "data", type=Path, help="holds speech/, transcribed/, rooms/surrey_a/ and rooms/surrey_b/"
)
parser.add_argument("studies", nargs="*", default=NAMES, metavar="study", help=", ".join(NAMES))
parser.add_argument("--runs", type=Path, default=Path("runs/results"), help="for the result folders")
parser.add_argument("--only", nargs="*", help="run these folders alone, and read the rest as they are")
arguments = parser.parse_args()

for name in arguments.studies:
    study = Study(name, arguments.data.resolve(), arguments.runs.resolve() / name, arguments.only)
    module = import_module(f"scripts.studies.{name}")
    module.run(study)
    if not arguments.only:
        module.write(study)
        study.finish()
