"""Noise: white at each microphone, a diffuse field, or a source in the room."""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from gpusep.dsp.elementwise import nonzero
from gpusep.errors import InputError
from gpusep.io import audio
from gpusep.io.files import absolute, content_digest
from gpusep.options import Drawn, Options, Range
from gpusep.scenes.draws import Draws
from gpusep.scenes.recording import Recording
from gpusep.scenes.speech.pool import FRAME_SECONDS, Piece, Pool, at_usual_level, pieces_of

KINDS = ("white", "diffuse", "babble")
BABBLERS = 6
SILENCE_DB = -70  # below a recording's loudest frame: padding, and not the noise itself


@dataclass(frozen=True)
class NoiseDraw:
    level_db: float
    signals: np.ndarray  # (channel, sample), unrelated to each other: one for each microphone, or one in all
    files: list[Path] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Noise(Options):
    group = "scene"

    noise: str = "white"
    noise_db: Drawn[Annotated[float, Range(-200, 40, "dB")]] | None = None
    noise_field: Literal["diffuse", "point"] = "diffuse"
    noise_against: Literal["mixture", "loudest"] = "mixture"

    def locations(self) -> tuple[str, ...]:
        return ("noise",) if self.folder() else ()

    def unused(self) -> dict[str, str]:
        if self.noise_db is None:
            return dict.fromkeys(("noise", "noise_field", "noise_against"), "a scene.noise_db, its level")
        return (
            {"noise_field": "scene.noise=babble, or a folder"} if self.noise in ("white", "diffuse") else {}
        )

    def resolve(self) -> Self:
        if (folder := self.folder()) and not folder.is_dir():
            raise InputError(
                f"scene.noise must be {', '.join(KINDS)} or a folder of recordings, got {self.noise!r}"
            )
        return replace(self, noise=str(folder)) if folder else self

    def folder(self) -> Path | None:
        return None if self.noise in KINDS else Path(str(absolute(self.noise)))

    @cached_property
    def files(self) -> list[Path]:
        return audio.find(folder) if (folder := self.folder()) else []

    @property
    def has_a_source(self) -> bool:
        return self.noise_field == "point" and "noise_field" not in self.unused()

    @property
    def is_diffuse(self) -> bool:
        return self.noise_db is not None and self.noise != "white" and not self.has_a_source

    def draw(self, pool: Pool, recording: Recording, length: int, draws: Draws) -> NoiseDraw | None:
        if self.noise_db is None:
            return None
        level_db, random = draws.value("noise_db", self.noise_db), draws.stream("noise")
        channels, rate = 1 if self.has_a_source else recording.mics, recording.sample_rate
        facts: dict[str, Any] = {"noise_db_drawn": level_db}
        if self.noise == "babble":
            others = pool.excerpts(
                Draws(draws.seed, draws.number), BABBLERS, length, rate, after=recording.sources
            )
            if not others:
                raise InputError(
                    f"scene.noise=babble needs more talkers than the {recording.sources} who are mixed"
                )
            signals = sum(_staggered(other.signal, channels, length, random) for other in others)
            return NoiseDraw(
                level_db, np.asarray(signals), [file for one in others for file in one.files], facts
            )
        if folder := self.folder():
            file, signal = self._recording(pool.split, rate, random)
            facts["noise_file"] = file.relative_to(folder).as_posix()
            return NoiseDraw(level_db, _staggered(signal, channels, length, random), [file], facts)
        # Drawn on the host, because torch's CPU and CUDA generators differ.
        return NoiseDraw(level_db, random.standard_normal((channels, length), np.float32), [], facts)

    def at_its_level(self, noise: Tensor, images: Tensor, mixture: Tensor, levels_db: list[float]) -> Tensor:
        """Powers are over the whole clip and all microphones."""
        speech = _amplitude(mixture) if self.noise_against == "mixture" else _amplitude(images).amax(1)
        gain = speech / nonzero(_amplitude(noise)) * 10 ** (noise.new_tensor(levels_db) / 20)
        return noise.mul_(gain[:, None, None])

    @cached_property
    def _pieces(self) -> dict[Path, list[Piece]]:
        return {file: pieces_of(file, header) for file, header in audio.inspect_all(self.files).items()}

    def _recording(self, split: str, rate: int, random: np.random.Generator) -> tuple[Path, np.ndarray]:
        """As talkers do, the files alternate between `dev` and `test`."""
        files = self.files if split == "all" or len(self.files) == 1 else self.files[split == "test" :: 2]
        for file in (files[index] for index in random.permutation(len(files))):
            for index in random.permutation(len(self._pieces[file])):
                if len(signal := _noise_in(self._pieces[file][index], content_digest(file), rate)):
                    return file, signal
        raise InputError(f"{self.noise} holds only silence")


def _amplitude(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dim=-1).square().sum(-1).sqrt()


def _staggered(signal: np.ndarray, channels: int, length: int, random: np.random.Generator) -> np.ndarray:
    """The signal in a loop, with the channels starting as far from each other as they can."""
    starts = ((random.random() + random.permutation(channels) / channels) % 1 * len(signal)).astype(int)
    looped = np.resize(signal, len(signal) + length)
    return np.stack([looped[start : start + length] for start in starts])


@lru_cache(maxsize=128)
def _noise_in(piece: Piece, contents: str, rate: int) -> np.ndarray:
    signal, native_rate = piece.loudest_channel()
    size = round(FRAME_SECONDS * native_rate)
    frames = signal[: len(signal) // size * size].reshape(-1, size)
    power = frames.var(-1)
    kept = frames[power > power.max(initial=0) * 10 ** (SILENCE_DB / 10)].ravel().astype(np.float32)
    return at_usual_level(audio.resample(kept, native_rate, rate)) if len(kept) else kept
