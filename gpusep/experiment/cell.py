"""One cell of a sweep: a scene, its speech, a method, and how they are run and scored."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

from gpusep.methods.pipeline import Pipeline
from gpusep.metrics.declaration import Metric
from gpusep.metrics.registry import default_metrics
from gpusep.options import Options, Range
from gpusep.runtime.devices import choose_device
from gpusep.scenes.scene import Scene, SceneInputs
from gpusep.scenes.speech.corpora import Speech
from gpusep.scenes.speech.pool import Pool

Count = Annotated[int, Range(1, 10_000_000)]


@dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    metrics: tuple[Any, ...] = default_metrics()
    reference: Literal["image", "early", "direct", "dry"] = "image"
    mixtures: Count | None = None  # 50, or every clip of a data set
    seed: Annotated[int, Range(0, 2**32)] = 0
    device: str = "auto"
    batch_size: Count | Literal["auto"] = "auto"
    shard_size: Count = 250
    examples: Annotated[int, Range(0, 1000)] = 2
    keep_audio: bool = False
    verify: Annotated[int, Range(0, 10_000_000)] = 0
    retry: bool = False
    training: str | None = None  # a result folder, whose best options each method takes
    out: str | None = None

    def of_mixtures(self) -> dict[str, Any]:
        """Those that change the mixtures or their references, and so belong to a cell."""
        return {"reference": self.reference, "seed": self.seed}


@dataclass(frozen=True)
class Tuned:
    """What a training run gave one cell."""

    options: dict[str, Any]
    said: str
    cautions: list[str]


@dataclass(frozen=True, eq=False)
class Cell:
    scene: Scene
    speech: Speech | None
    method: Pipeline
    metrics: tuple[Metric, ...]
    run: RunOptions
    spec: dict[str, Any]  # what it was built from, for a worker to build it again
    departures: dict[str, dict[str, Any]]  # of each part's options from their first defaults
    ignored: dict[str, str]  # the keys that were set and have no effect, and why
    pools: Callable[[Speech], Pool]  # opens each speech source once in a sweep
    tuned: Tuned | None = None

    @property
    def mixtures(self) -> int:
        return self.scene.count(self.run.mixtures)

    @property
    def pool(self) -> Pool | None:
        return self.pools(self.speech) if self.speech else None

    @property
    def inputs(self) -> SceneInputs:
        return SceneInputs(self.pool, self.run.seed, self.run.reference, choose_device(self.run.device))

    @property
    def longest(self) -> int:
        """Samples in its longest mixture."""
        if self.speech and self.speech.excerpts == "utterances" and self.pool:
            return math.ceil(self.pool.longest_seconds) * self.scene.setup().sample_rate
        return self.scene.longest()

    @property
    def upstream(self) -> tuple[Any, ...]:
        """Cells that agree on this are given the very same batches."""
        run = self.run
        return self.scene, self.speech, *run.of_mixtures().values(), run.device, run.batch_size

    @cached_property
    def config(self) -> dict[str, Any]:
        """Every option, resolved."""
        parts = {"scene": self.scene, "speech": self.speech, "method": self.method}
        config = {key: part and {"name": part.name, **part.values()} for key, part in parts.items()}
        return config | self.run.of_mixtures()
