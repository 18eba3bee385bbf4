"""What every scene is, and the batches of mixtures that it makes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import torch
from torch import Tensor

from gpusep.dsp.stft import Stft
from gpusep.io.files import digest, sampled_digest
from gpusep.options import MAX_CHANNELS, Options, Range, RecordingSetup
from gpusep.scenes.pool import Pool

Mics = Annotated[int, Range(1, MAX_CHANNELS)]


@dataclass(frozen=True)
class SceneInputs:
    """All that decides a scene's mixtures, besides its own options."""

    pool: Pool | None
    seed: int
    reference: str  # one of the scene's `references`
    device: torch.device

    def staged(self, *shape: int) -> Tensor:
        """Room on the host for what goes to the device. For a GPU it is pinned, and so reused."""
        return torch.empty(shape, dtype=torch.float32, pin_memory=self.device.type == "cuda")


@dataclass(frozen=True)
class Batch:
    indices: range
    mixture: Tensor  # (batch, mic, sample)
    images: Tensor  # (batch, source, mic, sample): each talker alone, as each microphone hears it
    facts: list[dict[str, Any]]  # talker, layout and so on, for each mixture and source in turn
    files: set[Path]
    noise: Tensor | None = None

    def alone(self, item: int) -> "Batch":
        one, sources = slice(item, item + 1), self.images.shape[1]
        return Batch(
            self.indices[one],
            self.mixture[one],
            self.images[one],
            self.facts[item * sources : (item + 1) * sources],
            self.files,
            None if self.noise is None else self.noise[one],
        )


@dataclass(frozen=True, kw_only=True)
class Scene(Options, ABC):
    group = "scene"
    name: ClassVar[str]
    version: ClassVar[int] = 1  # raised whenever its mixtures change
    uses_speech: ClassVar[bool] = True

    @abstractmethod
    def resolve(self) -> Self:
        """A copy with every default filled in, or an error if the scene cannot be made."""

    @abstractmethod
    def setup(self) -> RecordingSetup:
        """What a blind method may know of this scene."""

    @abstractmethod
    def longest(self) -> int:
        """Samples in the longest mixture."""

    @abstractmethod
    def load(self, inputs: SceneInputs, indices: range) -> list[Callable[[], Batch]]:
        """Does the host's work for these mixtures; each call returned mixes a batch on the device."""

    def references(self) -> dict[str, int]:
        """The kinds that it has, and at how many of its microphones."""
        return dict.fromkeys(("image", "early"), self.setup().channels)

    def clip_names(self, mixture: int) -> tuple[str, ...]:
        """What files that are made from a mixture may be called. The last is its number."""
        return (f"{mixture:06d}",)

    def folder(self) -> Path | None:
        """Where the files of its own lie."""
        return None

    def count(self, wanted: int | None) -> int:
        return wanted or 50

    def listing(self) -> str:
        """Changes when the scene's folder gains or loses files."""
        return ""

    def input_files(self) -> list[Path]:
        """The files of its own that it may read, in the order that it draws them from."""
        return []

    @cached_property
    def contents(self) -> str | None:
        """A name for those files that does not depend on where they lie."""
        files = self.input_files()
        return digest([(file.name, sampled_digest(file)) for file in files]) if files else None

    def mixed_per_bin(self, batch: Batch, stft: Stft) -> Tensor | None:
        """The mixtures' spectra, in a scene that mixes bin by bin."""
        return None

    def prepare(self, seed: int, indices: range) -> None:
        """Host work that may be done ahead, and that may still find the scene impossible."""
