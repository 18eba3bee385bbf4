"""Systems outside Python: mixtures go out as files, and estimates are checked to be of those mixtures."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from gpusep.errors import InputError
from gpusep.experiment.batches import batches
from gpusep.experiment.cell import Cell
from gpusep.experiment.estimates import Estimates, clip_name, clip_names
from gpusep.io import audio, export_record
from gpusep.io.export_record import Signature, is_same, read_record, signature
from gpusep.io.files import EXPORT_RECORD

BATCH = 8
CLIPS_HEARD = 4
UNRELATED = 0.9  # of a mixture's energy, left unexplained by its estimates
CLEARLY_LESS = 0.7


def export(cell: Cell, folder: Path) -> None:
    """In the layout that ``scene=files`` reads."""
    rate, signatures = cell.scene.setup().sample_rate, dict[str, Signature]()
    export_record.write_record(folder, signatures)  # from now on, this is no folder of speech
    try:
        for batch in batches(cell, [range(cell.mixtures)], BATCH):
            signals = torch.cat([batch.mixture.unsqueeze(1), batch.images], 1).cpu().numpy()
            for mixture, (mix, *images) in zip(batch.indices, signals, strict=True):
                for name, signal in {"mix": mix, **{f"s{n}": s for n, s in enumerate(images, 1)}}.items():
                    audio.write(folder / name / f"{clip_name(mixture)}.wav", signal, rate)
                signatures[clip_name(mixture)] = signature(mix, rate)
    finally:
        export_record.write_record(folder, signatures)
    export_record.remember(folder)


def check_estimates(cell: Cell, estimates: Estimates) -> None:
    """Refuses files that were made from other mixtures than this cell's.

    A record among them settles it. Without one, they must fit these mixtures no worse than another export's.
    """
    record = read_record(estimates.folder)
    exports = (
        {} if record else {one: read_record(one) for one in export_record.known_exports(estimates.folder)}
    )
    rate, own = cell.scene.setup().sample_rate, dict[int, tuple[tuple[str, ...], Signature]]()
    wanted = cell.mixtures if record or exports else min(cell.mixtures, CLIPS_HEARD)
    for batch in batches(cell, [range(wanted)], BATCH):
        mixtures = zip(batch.indices, clip_names(batch, cell.scene), batch.mixture.cpu().numpy(), strict=True)
        own |= {k: (names, signature(mix, rate)) for k, names, mix in mixtures}

    def differing(theirs: dict[str, Signature]) -> dict[int, str]:
        named = {k: next((name for name in names if name in theirs), "") for k, (names, _) in own.items()}
        return {k: name for k, name in named.items() if name and not is_same(own[k][1], theirs[name])}

    again = "give run the scene, speech and seed that export was given"
    if record:
        if other := differing(record):
            raise InputError(f"{estimates.folder} was made from another mixture {other[min(other)]}: {again}")
        return
    doubt = f"{again}, or if you did, copy that export's {EXPORT_RECORD} into it"
    was_exported = any(theirs and not differing(theirs) for theirs in exports.values())
    for folder, theirs in exports.items():
        clips = {
            k: folder / "mix" / f"{name}.wav" for k, name in list(differing(theirs).items())[:CLIPS_HEARD]
        }
        here, there = _unexplained(cell, estimates, {k: (own[k][0], file) for k, file in clips.items()})
        if there < min(UNRELATED, here * (CLEARLY_LESS if was_exported else 1)):
            raise InputError(f"{estimates.folder} was made from the mixtures in {folder}, not these: {doubt}")
    if cell.scene.uses_speech and not was_exported:
        here, _ = _unexplained(cell, estimates, {k: (own[k][0], None) for k in list(own)[:CLIPS_HEARD]})
        if here > UNRELATED:
            raise InputError(f"{estimates.folder} was not made from these mixtures: {doubt}")


def _unexplained(
    cell: Cell, estimates: Estimates, clips: dict[int, tuple[tuple[str, ...], Path | None]]
) -> tuple[float, float]:
    """The mean share of microphone 0 that no sum of the estimates gives: in the cell, and in the files."""
    setup, shares = cell.scene.setup(), []

    def first_channel(file: Path) -> np.ndarray:
        return audio.resample(*audio.read(file), setup.sample_rate)[0]

    def share(x: np.ndarray, outputs: list[np.ndarray]) -> float:
        length = min(map(len, [x, *outputs]))
        x, Y = x[:length].astype(float), np.stack([y[:length] for y in outputs], -1).astype(float)
        return np.square(x - Y @ np.linalg.lstsq(Y, x)[0]).sum() / (np.square(x).sum() or 1)

    for k, (names, file) in clips.items():
        with suppress(InputError):  # a missing file fails its own mixture, when its turn comes
            outputs = [first_channel(estimates.file(names, n)) for n in range(1, setup.sources + 1)]
            (batch,) = batches(cell, [range(k, k + 1)], 1)
            heard = batch.mixture[0, 0].cpu().numpy()
            shares.append([share(x, outputs) for x in (heard, first_channel(file) if file else heard)])
    here, there = np.mean(shares or [[0, 1]], 0)
    return here, there
