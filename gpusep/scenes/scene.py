"""What every scene is, and the batches of mixtures that it makes."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from gpusep.dsp.stft import Stft
from gpusep.io.files import digest, sampled_digest
from gpusep.options import Options, RecordingSetup
from gpusep.scenes.acoustics.space import Layout
from gpusep.scenes.speech.pool import Pool
from gpusep.scenes.speech.transcripts import Transcript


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
    """Mixtures of one length."""

    indices: Sequence[int]
    mixture: Tensor  # (batch, mic, sample)
    images: Tensor  # (batch, source, mic, sample): each talker alone, as each microphone hears it
    references: Tensor  # the same, of the kind that is scored against
    facts: list[dict[str, Any]]  # talker, layout and so on, for each mixture and source in turn
    files: set[Path]
    noise: Tensor | None = None
    mic_positions: Tensor | None = None  # (batch, mic, 3), in the array's own frame
    layouts: Sequence[Layout] = ()
    # Each says how its mixture's room differs from another simulator's, if it does.
    room_checks: Sequence[Callable[[], str | None]] = ()

    def numbered_facts(self) -> list[dict[str, Any]]:
        rows = product(self.indices, range(self.images.shape[1]))
        return [{"mixture": k, "source": n, **row} for (k, n), row in zip(rows, self.facts, strict=True)]

    def alone(self, item: int) -> "Batch":
        one, sources = slice(item, item + 1), self.images.shape[1]
        each: dict[str, Any] = {
            name: x if x is None else x[one] for name, x in vars(self).items() if name != "files"
        }
        each["facts"] = self.facts[item * sources : (item + 1) * sources]
        return Batch(**each, files=self.files)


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
        """Samples in the longest mixture, unless whole utterances decide that."""

    @abstractmethod
    def references(self) -> dict[str, int]:
        """The kinds that it has, and at how many of its microphones."""

    @abstractmethod
    def load(self, inputs: SceneInputs, indices: range) -> list[Callable[[], Batch]]:
        """Does the host's work for these mixtures; each call returned mixes a batch on the device."""

    @abstractmethod
    def folders(self) -> dict[str, Path]:
        """Where the files of its own lie, by what goes before their names in a recipe."""

    @abstractmethod
    def input_files(self) -> list[Path]:
        """The files of its own that it may read, in the order that it draws them from."""

    @abstractmethod
    def listing(self) -> list[str]:
        """The names of the clips or positions in those files."""

    @cached_property
    def contents(self) -> str | None:
        """A name for those files that does not depend on where they lie."""
        files, names = self.input_files(), self.listing()
        shared = [names] if len(files) < len(names) else []  # the positions of one SOFA file
        return digest([(file.name, sampled_digest(file)) for file in files], *shared) if files else None

    def clip_names(self, mixture: int) -> tuple[str, ...]:
        """What files that are made from a mixture may be called. The last is its number."""
        return (f"{mixture:06d}",)

    def texts(self, reference: str) -> dict[Path, Transcript | None]:
        """Of its own references, in a scene that is mixed already."""
        return {}

    def count(self, wanted: int | None) -> int:
        return wanted or 50

    def check(self, inputs: SceneInputs, mixtures: int) -> None:
        """Raises if so many mixtures cannot be made, where only trying some can tell."""

    def longest_delay(self, inputs: SceneInputs) -> float:
        """Samples from a talker to a microphone, in its first layouts; 0 if it is not known."""
        return 0

    def mixed_per_bin(self, batch: Batch, stft: Stft) -> Tensor | None:
        """The mixtures' spectra, in a scene that mixes bin by bin."""
        return None

    def floor_plan(self, batch: Batch, item: int) -> dict[str, np.ndarray]:
        return {}


def alike[T](items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """Only clips of one length share a batch: padding would change their scores."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
