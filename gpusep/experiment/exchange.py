"""Systems outside Python: mixtures go out as files, and estimates are checked to be of those mixtures."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from gpusep.dsp.alignment import advanced, find_delays
from gpusep.errors import InputError
from gpusep.experiment.batches import batches
from gpusep.experiment.cell import Cell
from gpusep.experiment.estimate_files import read_estimates
from gpusep.experiment.estimates import Estimates
from gpusep.io import audio, export_record
from gpusep.io.export_record import Signature, is_same, read_record, signature
from gpusep.io.files import EXPORT_RECORD
from gpusep.io.spreadsheet import write_csv

BATCH = 8
CLIPS_HEARD = 4
UNRELATED = 0.9  # of a mixture's energy, left unexplained by its estimates
CLEARLY_LESS = 0.7


def export(cell: Cell, folder: Path) -> None:
    """In the layout that ``scene=files`` reads."""
    rate, signatures = cell.scene.setup().sample_rate, dict[str, Signature]()
    facts = []
    export_record.write_record(folder, signatures)  # from now on, this is no folder of speech
    try:
        for batch in batches(cell, range(cell.mixtures), BATCH):
            signals = torch.cat([batch.mixture.unsqueeze(1), batch.references], 1).cpu().numpy()
            facts += batch.numbered_facts()
            for mixture, (mix, *images) in zip(batch.indices, signals, strict=True):
                clip = cell.scene.clip_names(mixture)[-1]
                for name, signal in {"mix": mix, **{f"s{n}": s for n, s in enumerate(images, 1)}}.items():
                    audio.write(folder / name / f"{clip}.wav", signal, rate)
                signatures[clip] = signature(mix, rate)
        for row in (row for row in facts if "transcript" in row):
            clip = cell.scene.clip_names(row["mixture"])[-1]
            (folder / f"s{row['source'] + 1}" / f"{clip}.txt").write_text(f"{row['transcript']}\n", "utf-8")
        write_csv(pd.DataFrame(facts).sort_values(["mixture", "source"]), folder / "facts.csv")
    finally:
        export_record.write_record(folder, signatures)
    export_record.remember(folder)


def check_estimates(cell: Cell, estimates: Estimates) -> None:
    """Refuses files that were made from other mixtures than this cell's.

    A record among them settles it. Without one, they must fit these mixtures no worse than another export's.
    """
    again = "give run the scene, speech and seed that export was given"
    if record := read_record(estimates.folder):
        named = _named_in(cell, record)
        if other := _differing(named, _signatures(cell), record):
            raise InputError(
                f"{estimates.folder} was made from other mixtures, such as {other[min(other)]}: {again}"
            )
        if len(named) == cell.mixtures:
            return

    doubt = f"{again}, or if you did, copy that export's {EXPORT_RECORD} into it"
    rivals, was_exported = _rival_exports(cell, estimates)
    for folder, files in rivals.items():
        here, there = _unexplained(cell, estimates, files).mean(0)
        if there < min(UNRELATED, here * (CLEARLY_LESS if was_exported else 1)):
            raise InputError(f"{estimates.folder} was made from the mixtures in {folder}, not these: {doubt}")
    first = dict.fromkeys(range(min(cell.mixtures, CLIPS_HEARD)))
    if (
        cell.scene.uses_speech
        and not was_exported
        and np.median(_unexplained(cell, estimates, first)[:, 0]) > UNRELATED
    ):
        raise InputError(f"{estimates.folder} was not made from these mixtures: {doubt}")
    if estimates.files.go_by_number_alone and _unexplained(cell, estimates, first)[:, 0].max() > UNRELATED:
        remedy = "name each file after its clip, or keep the mixtures that were saved with them"
        raise InputError(f"{estimates.folder} numbers the clips in another order: {remedy}")


def _rival_exports(cell: Cell, estimates: Estimates) -> tuple[dict[Path, dict[int, Path | None]], bool]:
    """A few clips of each export that has other mixtures under these names, and whether any has the same."""
    records = {folder: read_record(folder) for folder in export_record.known_exports(estimates.folder)}
    named = {folder: names for folder, record in records.items() if (names := _named_in(cell, record))}
    own = _signatures(cell) if named else {}
    differing = {folder: _differing(names, own, records[folder]) for folder, names in named.items()}
    rivals: dict[Path, dict[int, Path | None]] = {
        folder: {k: folder / "mix" / f"{name}.wav" for k, name in list(clips.items())[:CLIPS_HEARD]}
        for folder, clips in differing.items()
        if clips
    }
    return rivals, len(rivals) < len(named)


def _signatures(cell: Cell) -> dict[int, Signature]:
    rate = cell.scene.setup().sample_rate
    return {
        k: signature(mix, rate)
        for batch in batches(cell, range(cell.mixtures), BATCH)
        for k, mix in zip(batch.indices, batch.mixture.cpu().numpy(), strict=True)
    }


def _named_in(cell: Cell, record: dict[str, Signature]) -> dict[int, str]:
    """The record's name for each mixture that it has one for."""
    return {
        k: name for k in range(cell.mixtures) for name in reversed(cell.scene.clip_names(k)) if name in record
    }


def _differing(
    named: dict[int, str], own: dict[int, Signature], record: dict[str, Signature]
) -> dict[int, str]:
    return {k: name for k, name in named.items() if not is_same(own[k], record[name])}


def _unexplained(cell: Cell, estimates: Estimates, clips: dict[int, Path | None]) -> np.ndarray:
    """For each clip, the share of microphone 0 that no sum of the estimates gives: here, and in its file."""
    rate, sources, shares = cell.scene.setup().sample_rate, cell.scene.setup().sources, []

    def share(x: np.ndarray, outputs: list[np.ndarray]) -> float:
        y = torch.from_numpy(np.stack([audio.fitted(output, len(x)) for output in outputs]))[None]
        Y = advanced(y, find_delays(torch.from_numpy(x)[None, None], y, rate))[0].double().numpy().T
        return np.square(x - Y @ np.linalg.lstsq(Y, x)[0]).sum() / (np.square(x).sum() or 1)

    for k, file in clips.items():
        with suppress(InputError):  # a missing file fails its own mixture, when its turn comes
            (batch,) = batches(cell, range(k, k + 1), 1)
            heard = batch.mixture[0, 0].cpu().numpy()
            outputs = read_estimates(
                estimates.files.of(cell.scene.clip_names(k), heard, rate, sources), sources, rate
            )
            theirs = audio.resample(*audio.read(file), rate)[0] if file else heard
            shares.append([share(x, outputs) for x in (heard, theirs)])
    return np.array(shares or [[0, 1]])
