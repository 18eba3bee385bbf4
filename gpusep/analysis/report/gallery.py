"""Spectrograms, masks and audio of the kept examples."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
import soundfile
from matplotlib.image import imsave
from scipy.signal import spectrogram

from gpusep.analysis.drawing import Drawing, panels
from gpusep.analysis.labels import levels_text
from gpusep.analysis.pages import data_uri
from gpusep.analysis.report.figures import spread
from gpusep.analysis.stats.design import Design
from gpusep.store.examples import Example, Examples, read_example

PAGE_BYTES = 13_000_000
MOST_EXAMPLES = 40
LONGEST_SECONDS = 10
RANGE_DB = 70


@dataclass(frozen=True)
class Tile:
    title: str
    picture: str  # data URIs
    sound: str | None = None


@dataclass(frozen=True)
class Exhibit:
    title: str
    scale: str
    rows: list[list[Tile]]

    def size(self) -> int:
        return sum(len(tile.picture) + len(tile.sound or "") for row in self.rows for tile in row)


@dataclass(frozen=True)
class Gallery:
    exhibits: list[Exhibit]
    kept: int
    drawings: list[Drawing]


def gallery(design: Design, examples: Examples) -> Gallery:
    """As many examples as the page has room for, spread over the cells."""
    finals = [sample for sample in design.samples if sample.final]
    kept = [(s, k) for s in finals for k in examples.get(s.cell, ())]
    kept.sort(key=lambda item: item[1])  # every cell's first before any cell's second
    firsts = [item for item in kept if item[1] == kept[0][1]]
    drawings: list[Drawing] = []
    exhibits, room = {}, PAGE_BYTES
    for sample, mixture in (_ends_first(spread(firsts, MOST_EXAMPLES)) + kept[len(firsts) :])[:MOST_EXAMPLES]:
        if example := read_example(examples[sample.cell][mixture]):
            title = ", ".join(filter(None, [sample.method, levels_text(sample.levels), f"mixture {mixture}"]))
            exhibit = _exhibit(title, example)
            if (room := room - exhibit.size()) < 0:
                break
            exhibits[finals.index(sample), mixture] = exhibit
            drawings = drawings or [_drawing(title, example)]
    return Gallery([exhibits[key] for key in sorted(exhibits)], len(kept), drawings)


def _ends_first(items: list[Any]) -> list[Any]:
    """In an order that covers the whole sweep however early the room runs out."""
    return [items[k] for k in sorted(range(len(items)), key=lambda k: f"{k:08b}"[::-1])]


def _signals(example: Example) -> dict[str, np.ndarray]:
    stages = {f"stage {stage}, talker": signals for stage, signals in example.estimates.items()}
    named = {"talker": example.references, "microphone": example.mixture[:4], **stages}
    return {name: signals[:, : LONGEST_SECONDS * example.sample_rate] for name, signals in named.items()}


def _decibels(signals: np.ndarray, sample_rate: int) -> np.ndarray:
    size = 2 ** round(np.log2(0.045 * sample_rate))
    padded = np.pad(signals, ((0, 0), (size // 2, size // 2)))
    power = spectrogram(padded, window="hann", nperseg=size, noverlap=3 * size // 4, detrend=False)[2]
    return 10 * np.log10(power + 1e-20)


def _exhibit(title: str, example: Example) -> Exhibit:
    rate, signals = example.sample_rate, _signals(example)
    levels = {name: _decibels(some, rate) for name, some in signals.items()}
    top, loudest = levels["microphone"].max(), max(np.abs(some).max() for some in signals.values())
    seconds, rows = signals["talker"].shape[-1] / rate, []
    for name, some in signals.items():
        pictures = (_picture((level - top) / RANGE_DB + 1, "magma") for level in levels[name])
        sounds = (_sound(signal * (0.9 / (loudest or 1)), rate) for signal in some)
        rows.append(
            [Tile(f"{name} {k}", *media) for k, media in enumerate(zip(pictures, sounds, strict=True))]
        )
    for stage, masks in example.masks.items():
        frames = round(masks.shape[-1] * seconds * rate / example.mixture.shape[-1])
        rows.append(
            [
                Tile(f"mask of stage {stage}, talker {k}", _picture(m[:, :frames], "gray"))
                for k, m in enumerate(masks)
            ]
        )
    return Exhibit(
        title, f"0 to {seconds:.3g} s across, 0 to {rate / 2000:g} kHz upwards, {RANGE_DB} dB of colour", rows
    )


def _picture(values: np.ndarray, colours: str) -> str:
    file = io.BytesIO()
    imsave(
        file, values, vmin=0, vmax=1, cmap=colours, format="jpeg", origin="lower", pil_kwargs={"quality": 70}
    )
    return data_uri("image/jpeg", file.getvalue())


def _sound(signal: np.ndarray, sample_rate: int) -> str:
    """Lossless, so that any artefact is the method's; 12 bits are about what an example keeps."""
    file = io.BytesIO()
    soundfile.write(file, 16 * np.round(signal * 2048).astype(np.int16), sample_rate, format="FLAC")
    return data_uri("audio/flac", file.getvalue())


def _drawing(title: str, example: Example) -> Drawing:
    rate, signals = example.sample_rate, _signals(example)
    levels = {name: _decibels(some, rate) for name, some in signals.items()}
    top, extent = (levels["microphone"].max(), (0, signals["talker"].shape[-1] / rate, 0, rate / 2000))
    figure, axes = panels(len(levels), len(example.references), height=1.5, sharex=True, sharey=True)
    for row, (name, some) in zip(axes, levels.items(), strict=True):
        row[0].set_ylabel("kHz")
        for k, (ax, level) in enumerate(zip(row, some, strict=False)):
            image = ax.imshow(
                level - top, "magma", aspect="auto", vmin=-RANGE_DB, vmax=0, origin="lower", extent=extent
            )
            ax.set_title(f"{name} {k}", loc="left")
            ax.grid(False)
    figure.supxlabel("seconds", fontsize=9)
    figure.colorbar(image, ax=axes, label="dB", shrink=0.4)
    return Drawing("spectrograms", f"The sources, the mixture and each stage: {title}.", figure)
