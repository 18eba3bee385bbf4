"""Checking a sweep's speech, rooms and estimates before any of it is computed."""

from collections.abc import Iterator, Sequence

from gpusep.errors import InputError
from gpusep.experiment.cell import Cell
from gpusep.experiment.estimates import Estimates
from gpusep.experiment.exchange import check_estimates
from gpusep.metrics.bss_eval import TAPS
from gpusep.runtime.compiling import compiling_choice
from gpusep.runtime.precision import computing
from gpusep.scenes.acoustics.image_sources import DELAY
from gpusep.scenes.speech.pool import Pool
from gpusep.scenes.speech.talkers import MANIFEST_HINT

TALKERS_SHOWN = 4


@computing()
def check_inputs(cells: Sequence[Cell], are_scored: bool = True) -> list[str]:
    """Opens the speech and tries the rooms, so that bad input stops a sweep before it starts.

    Returns what the user should know about them.
    """
    compiling_choice()  # refuses a wrong one
    notes = []
    for name in {cell.scene.name for cell in cells}:
        if all("scene.noise" in cell.ignored for cell in cells if cell.scene.name == name):
            raise InputError(f"scene.noise needs a level in scene={name}, such as scene.noise_db=-10")
    for cell in {cell.upstream: cell for cell in cells}.values():
        setup, length = cell.scene.setup(), cell.scene.longest()
        if cell.speech and (pool := cell.pool):
            found = f"{len(pool.talkers)} talkers in {pool.folder}"
            found += "" if cell.speech.split == "all" else f" (speech.split={cell.speech.split})"
            if len(pool.talkers) < setup.sources:
                raise InputError(
                    f"too few talkers for {setup.sources} sources: {found}: {_first(pool)}; {MANIFEST_HINT}"
                )
            synthetic = f"{len(pool.talkers)} talkers, synthetic demo voices; speech.path=DIR uses real ones"
            notes.append(
                f"Speech: {synthetic if cell.speech.name == 'demo' else f'{found}: {_first(pool)}'}."
            )
            short = sum(s * setup.sample_rate < length for s in pool.seconds.values())
            if short and not pool.has_whole_utterances:
                notes.append(f"{short} talker(s) have less speech than scene.duration, and repeat it.")
        cell.scene.check(cell.inputs, cell.mixtures)
        if (
            are_scored
            and cell.run.reference == "dry"
            and (delay := cell.scene.longest_delay(cell.inputs)) > TAPS - DELAY
        ):
            raise InputError(
                f"reference=dry is up to {delay:.0f} samples ahead of the microphones here, which BSS Eval's "
                f"{TAPS} taps cannot make up: use reference=direct"
            )
    for cell in {(c.scene, c.speech): c for c in cells if are_scored and _needing_text(c)}.values():
        _check_text(cell)
    for cell in cells if are_scored else ():
        if isinstance(cell.method.separator, Estimates):
            check_estimates(cell, cell.method.separator)
        cell.method.separator.load(cell.scene.setup())
    for metric in dict.fromkeys(metric for cell in cells for metric in cell.metrics if are_scored):
        metric.loaded_model()
    return list(dict.fromkeys(notes))


def _needing_text(cell: Cell) -> list[str]:
    return [metric.name for metric in cell.metrics if "transcript" in metric.needs]


def _check_text(cell: Cell) -> None:
    name = _needing_text(cell)[0]
    if cell.speech and cell.speech.name == "demo":
        raise InputError(
            f"{name} needs speech with its text, which the demo voices lack: give speech=librispeech or "
            "speech.path=DIR, and speech.excerpts=utterances"
        )
    if cell.pool and not cell.pool.has_whole_utterances:
        raise InputError(f"{name} needs whole utterances, not cut excerpts: add speech.excerpts=utterances")
    texts = cell.pool.texts() if cell.pool else cell.scene.texts(cell.run.reference)
    if lacking := [file for file, text in texts.items() if text is None]:
        manifest = ", or use a speech.manifest with the columns file, talker and text" * bool(cell.pool)
        raise InputError(
            f"{name} needs what is said, and {len(lacking)} of {len(texts)} files have no text, such as "
            f"{lacking[0]}: put it into a .txt file of the same name{manifest}"
        )


def _first(pool: Pool) -> str:
    """Enough of the talkers for a user to see whether they are people."""
    shown = [
        f"{talker if len(talker) < 30 else talker[:12] + '...'} ({len(files)} file{'s' * (len(files) > 1)})"
        for talker, files in list(pool.files.items())[:TALKERS_SHOWN]
    ]
    return ", ".join(shown) + " and others" * (len(pool.files) > TALKERS_SHOWN)


def without_effect(cells: Sequence[Cell]) -> Iterator[str]:
    """A sentence for each key that was set, and changes no cell."""
    for key, why in {key: why for cell in cells for key, why in cell.ignored.items()}.items():
        if all(key in cell.ignored for cell in cells if key in cell.spec):
            yield f"{key} has no effect: {why}."
