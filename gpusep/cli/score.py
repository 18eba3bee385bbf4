"""``gpusep score``."""

import os
import sys
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from gpusep.cli.recordings import options_from, read_together
from gpusep.errors import InputError, unknown
from gpusep.io import audio
from gpusep.io.spreadsheet import as_text, read_text
from gpusep.metrics.registry import metric_options
from gpusep.metrics.user import metric_from
from gpusep.runtime.devices import choose_device
from gpusep.scenes.speech.transcripts import transcript_near
from gpusep.scoring import score


def main(arguments: Namespace) -> int:
    usual = ["sdr", "sir", "sar"] if arguments.reference else ["dnsmos"]
    metrics = [name for text in arguments.metrics or usual for name in text.split(",")]
    declared = list(map(metric_from, metrics))
    for name in (options := options_from(arguments.set, "metric")).keys() - metric_options():
        raise unknown("option of a metric", name, metric_options())
    if arguments.transcripts and not any("transcript" in m.needs or m.code for m in declared):
        raise InputError("--transcripts has no effect: add --metrics wer")
    asked = options | {"metrics": metrics, "align": arguments.align}
    with warnings.catch_warnings(record=True, action="always", category=RuntimeWarning) as caught:
        table = (_against_references if arguments.reference else _each_alone)(arguments, asked)
    if arguments.csv:
        print(as_text(table).to_csv(index=False), end="")
    else:
        shown = table.drop(columns=[f"{metric.name}_model" for metric in declared if metric.model])
        print(shown.to_string(index=False, float_format="{:z.3f}".format))

    notes = [str(warning.message) for warning in caught or [] if warning.category is RuntimeWarning]
    for metric in declared:
        if metric.pooled_over and (weights := table[f"{metric.name}_{metric.pooled_over}"]).sum():
            pooled = (table[metric.name] * weights).sum() / weights[table[metric.name].notna()].sum()
            model = table[f"{metric.name}_model"].iloc[0]
            notes.append(
                f"{metric.label} is {pooled:.2f} {metric.unit} over all {metric.pooled_over}, by {model}"
            )
    for note in dict.fromkeys(filter(None, [*notes, *(metric.caution for metric in declared)])):
        print(f"gpusep: {note}", file=sys.stderr)
    return 0


def _against_references(arguments: Namespace, asked: dict[str, Any]) -> pd.DataFrame:
    of_mixture = [arguments.mixture] if arguments.mixture else []
    sounds, rate = read_together(
        [*arguments.reference, *arguments.estimate, *of_mixture], may_be_late=arguments.align
    )
    references, estimates = _sources(arguments.reference, sounds), _sources(arguments.estimate, sounds)
    if len(estimates) < len(references):
        raise InputError(f"counts differ: {len(references)} reference(s) and {len(estimates)} estimate(s)")
    counts = {len(signal) for _, signal in (*references, *estimates)}
    channels = counts.pop() if len(counts) == 1 else 1
    texts = arguments.transcripts and list(map(_typed_or_read, arguments.transcripts))
    if not texts and any("transcript" in metric_from(name).needs for name in asked["metrics"]):
        found = [transcript.text for file in arguments.reference if (transcript := transcript_near(file))]
        texts = found if len(found) == len(references) else None

    s, y = (np.stack([signal[:channels] for _, signal in some]) for some in (references, estimates))
    scores = _scored(
        s,
        y,
        rate,
        arguments.device,
        mixture=sounds[arguments.mixture][0] if arguments.mixture else None,
        transcripts=texts,
        order=True,
        **asked,
    )
    order = scores.pop("order")
    if spare := [name for k, (name, _) in enumerate(estimates) if k not in order]:
        print(f"gpusep: not scored, as others match better: {', '.join(spare)}", file=sys.stderr)
    names = {"reference": [name for name, _ in references], "estimate": [estimates[k][0] for k in order]}
    return pd.DataFrame(names | scores)


def _typed_or_read(word: str) -> str:
    is_a_file = word.lower().endswith(".txt") or os.path.isfile(word)  # noqa: PTH113 (any text)
    return read_text(Path(word)) if is_a_file else word


def _each_alone(arguments: Namespace, asked: dict[str, Any]) -> pd.DataFrame:
    """With no references, the files need not belong together, and each channel is scored."""
    for name in ("mixture", "transcripts"):
        if getattr(arguments, name):
            raise InputError(f"--{name} has no effect without --reference")
    rows = []
    for file in arguments.estimate:
        sound, rate = audio.read(file)
        for name, signal in _sources([file], {file: sound}):
            scores = _scored(None, signal[None], rate, arguments.device, **asked)
            rows.append(pd.DataFrame({"estimate": name} | scores))
    return pd.concat(rows)


def _scored(reference: np.ndarray | None, estimate: np.ndarray, rate: int, device: str, **asked: Any) -> Any:
    y = torch.from_numpy(estimate).to(choose_device(device))
    s = None if reference is None else torch.from_numpy(reference).to(y.device)
    scores = score(s, y, rate, multichannel=True, details=True, **asked)
    return {name: v.cpu().numpy() if isinstance(v, torch.Tensor) else v for name, v in scores.items()}


def _sources(files: list[Path], sounds: dict[Path, np.ndarray]) -> list[tuple[str, np.ndarray]]:
    """A file for each source, or one file with a channel for each. Signals are ``(channel, sample)``."""
    if len(files) == 1 and len(signal := sounds[files[0]]) > 1:
        return [(f"{files[0]}[{channel}]", signal[channel, None]) for channel in range(len(signal))]
    return [(str(file), sounds[file]) for file in files]
