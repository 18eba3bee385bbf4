"""The kept examples, mixture by mixture: the recording, the clean references, and every method's outputs."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import soundfile
from matplotlib.image import imsave
from scipy.signal import spectrogram

from gpusep.analysis.drawing import Drawing, panels
from gpusep.analysis.labels import amount
from gpusep.analysis.pages import data_uri
from gpusep.analysis.report.charts import spread
from gpusep.analysis.stats.design import StageScores
from gpusep.analysis.stats.ranking import Ranking
from gpusep.store.examples import Example, Examples, read_example

PAGE_BYTES = 13_000_000
MOST_EXAMPLES = 20
LONGEST_SECONDS = 10
RANGE_DB = 70


@dataclass(frozen=True)
class Tile:
    title: str
    picture: str  # data URIs
    sound: str | None = None


@dataclass(frozen=True)
class Row:
    title: str
    tiles: list[Tile]

    def size(self) -> int:
        return sum(len(tile.picture) + len(tile.sound or "") for tile in self.tiles)


@dataclass(frozen=True)
class Exhibit:
    title: str
    scale: str
    rows: list[Row]
    is_cut: bool  # for want of room


@dataclass(frozen=True)
class Gallery:
    exhibits: list[Exhibit]
    kept: int
    drawings: list[Drawing]


def gallery(ranking: Ranking, examples: Examples) -> Gallery:
    """As many mixtures as the page has room for, spread over the conditions. Only the first is ever cut."""
    kept = [
        (mixture, condition)
        for condition in ranking.conditions
        for mixture in {
            k for sample in ranking.columns[condition].values() for k in examples.get(sample.cell, ())
        }
    ]
    kept.sort(key=lambda item: item[0])  # every condition's first before any condition's second
    firsts = [item for item in kept if item[0] == kept[0][0]]
    drawings: list[Drawing] = []
    exhibits, room = dict[tuple[int, int], Exhibit](), PAGE_BYTES
    for mixture, condition in (_ends_first(spread(firsts, MOST_EXAMPLES)) + kept[len(firsts) :])[
        :MOST_EXAMPLES
    ]:
        best_first = sorted(ranking.columns[condition].items(), key=lambda item: -ranking.merit(item[1]))
        paths = ((name, sample, examples.get(sample.cell, {}).get(mixture)) for name, sample in best_first)
        if not (heard := [(name, s, one) for name, s, path in paths if path and (one := read_example(path))]):
            continue
        title, first, rows = ", ".join(filter(None, [condition, f"mixture {mixture}"])), heard[0][2], []
        for row in _rows(ranking, mixture, heard):
            if (room := room - row.size()) < 0:
                break
            rows.append(row)
        if room >= 0 or not exhibits:
            exhibits[ranking.conditions.index(condition), mixture] = Exhibit(
                title, _scale(first), rows, room < 0
            )
            drawings = drawings or [_drawing(f"{heard[0][0]}, {title}", first)]
        if room < 0:
            break
    return Gallery([exhibits[key] for key in sorted(exhibits)], len(kept), drawings)


def _ends_first(items: list[Any]) -> list[Any]:
    """In an order that covers the whole sweep however early the room runs out."""
    return [items[k] for k in sorted(range(len(items)), key=lambda k: f"{k:08b}"[::-1])]


def _rows(ranking: Ranking, mixture: int, heard: list[tuple[str, StageScores, Example]]) -> Iterator[Row]:
    """Every method's output comes before any method's earlier stages and masks."""
    first = heard[0][2]
    rate, length = first.sample_rate, LONGEST_SECONDS * first.sample_rate
    top, peak = _decibels(first.mixture[:1, :length], rate).max(), np.abs(first.mixture[:, :length]).max()

    def row(title: str, signals: np.ndarray, label: str = "talker") -> Row:
        signals = signals[:, :length]
        gain = 0.9 / (max(peak, np.abs(signals).max()) or 1)  # the mixture's, unless that would clip
        pictures = (_picture((level - top) / RANGE_DB + 1, "magma") for level in _decibels(signals, rate))
        media = zip(pictures, (_sound(gain * signal, rate) for signal in signals), strict=True)
        return Row(title, [Tile(f"{label} {k}", *both) for k, both in enumerate(media)])

    yield row("The mixture", first.mixture[:2], "microphone")
    yield row("The clean references", first.references)
    for name, sample, example in heard:
        title = ranking.with_settings(name, ranking.condition(sample))
        score = sample.penalised[sample.mixtures == mixture, ranking.column]
        scored = "".join(
            f": {ranking.measure.label} {amount(x, ranking.measure)}" for x in score[np.isfinite(score)]
        )
        if sample.stage in example.estimates:
            yield row(title + scored, example.estimates[sample.stage])
        if not np.array_equal(example.references, first.references):
            yield row(
                f"The clean references of {name}, which is heard at other microphones", example.references
            )
    for name, sample, example in heard:
        for stage, signals in example.estimates.items():
            if stage != sample.stage:
                yield row(f"{name}, stage {stage}", signals)
        for stage, masks in example.masks.items():
            frames = round(masks.shape[-1] * min(1, length / example.mixture.shape[-1]))
            tiles = [Tile(f"talker {k}", _picture(mask[:, :frames], "gray")) for k, mask in enumerate(masks)]
            yield Row(
                f"{name}, the masks{f' of stage {stage}' * (stage != 'output')}: 0 is black, and 1 white",
                tiles,
            )


def _scale(example: Example) -> str:
    seconds = min(LONGEST_SECONDS, example.mixture.shape[-1] / example.sample_rate)
    kilohertz = example.sample_rate / 2000
    return f"0 to {seconds:.3g} s across, 0 to {kilohertz:g} kHz upwards, {RANGE_DB} dB of colour"


def _decibels(signals: np.ndarray, sample_rate: int) -> np.ndarray:
    size = 2 ** round(np.log2(0.045 * sample_rate))
    padded = np.pad(signals, ((0, 0), (size // 2, size // 2)))
    power = spectrogram(padded, window="hann", nperseg=size, noverlap=3 * size // 4, detrend=False)[2]
    return 10 * np.log10(power + 1e-20)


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
    rate, stages = example.sample_rate, {f"stage {k}, talker": v for k, v in example.estimates.items()}
    named = {"talker": example.references, "microphone": example.mixture[:4], **stages}
    signals = {name: some[:, : LONGEST_SECONDS * rate] for name, some in named.items()}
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
