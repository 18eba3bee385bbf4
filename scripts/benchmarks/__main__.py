"""Times gpusep beside its peers, and puts each table into docs/performance.md."""

import argparse
import warnings
from pathlib import Path

from scripts.benchmarks import (
    array_baselines,
    beamformers,
    commands,
    counting,
    interfaces,
    judges,
    release,
    rooms,
    scale,
    scores,
    separators,
    sweeps,
)
from scripts.benchmarks.page import publish

PARTS = {
    "study": sweeps.whole_study,
    "array-study": rooms.array_study,
    "release-studies": release.studies,
    "release-clips": release.short_clips,
    "rooms": rooms.rooms,
    "mixtures": rooms.training_sets,
    "baselines": separators.baselines,
    "array-baselines": array_baselines.array_baselines,
    "array-peers": array_baselines.quality_on_six_microphones,
    "beamformers": beamformers.beamformers,
    "sizes": separators.sizes,
    "ebs": separators.ebs,
    "multistage": separators.multistage,
    "scores": scores.scores,
    "judges": judges.judges,
    "commands": commands.commands,
    "interfaces": interfaces.interfaces,
    "auto": separators.auto,
    "auto-array": array_baselines.beside_fastmnmf2,
    "counting": counting.counting,
    "overheads": sweeps.overheads,
    "side-by-side": sweeps.side_by_side,
    "growth": scale.growth,
    "report": scale.report,
    "recording": scale.recording,
}

parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
parser.add_argument(
    "data", type=Path, help="holds speech/, transcribed/, noise/, rooms/surrey_a/ and rooms/surrey_b/"
)
parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="part", help=", ".join(PARTS))
arguments = parser.parse_args()
warnings.simplefilter("ignore", FutureWarning)

for name in arguments.parts:
    publish(name, PARTS[name](arguments.data.resolve()))
