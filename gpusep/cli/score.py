"""``gpusep score``."""

import sys
import warnings
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd

from gpusep.api import score
from gpusep.cli.recordings import read_together
from gpusep.errors import InputError
from gpusep.io.spreadsheet import as_text


def main(arguments: Namespace) -> int:
    of_mixture = [arguments.mixture] if arguments.mixture else []
    sounds, rate = read_together(
        [*arguments.reference, *arguments.estimate, *of_mixture], may_be_late=arguments.align
    )
    names, reference = _sources(arguments.reference, sounds)
    estimate_names, estimate = _sources(arguments.estimate, sounds)
    if len(estimate) < len(reference):
        raise InputError(f"counts differ: {len(reference)} reference(s) and {len(estimate)} estimate(s)")

    metrics = [name for text in arguments.metrics for name in text.split(",")]
    with warnings.catch_warnings(record=True, action="always") as caught:
        mixture = sounds[arguments.mixture][0] if arguments.mixture else None
        scores = score(reference, estimate, rate, metrics, mixture=mixture, align=arguments.align, order=True)
    matched = [estimate_names[k] for k in scores.pop("order")]
    table = pd.DataFrame({"reference": names, "estimate": matched, **scores})
    if arguments.csv:
        print(as_text(table).to_csv(index=False), end="")
    else:
        print(table.to_string(index=False, float_format="{:.3f}".format))
    if spare := [name for name in estimate_names if name not in matched]:
        print(f"gpusep: not scored, as others match better: {', '.join(spare)}", file=sys.stderr)
    for warning in caught or []:
        print(f"gpusep: {warning.message}", file=sys.stderr)
    return 0


def _sources(files: list[Path], sounds: dict[Path, np.ndarray]) -> tuple[list[str], np.ndarray]:
    """A file for each source, of which channel 0 counts; or one file with a channel for each."""
    if len(files) == 1 and len(signal := sounds[files[0]]) > 1:
        return [f"{files[0]}[{channel}]" for channel in range(len(signal))], signal
    return list(map(str, files)), np.stack([sounds[file][0] for file in files])
