"""One cell of a sweep: a scene, its speech, a method, and how they are run and scored."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

from gpusep.io.files import digest
from gpusep.methods.base import Method
from gpusep.metrics.registry import DEFAULT_METRICS
from gpusep.metrics.scorer import Metric
from gpusep.options import Options, Range
from gpusep.scenes.scene import Scene
from gpusep.scenes.speech import Speech
from gpusep.store.columns import METRICS, RESERVED, SCENE_OPTIONS

Count = Annotated[int, Range(1, 10_000_000)]
TAKEN = {*RESERVED, *METRICS, *SCENE_OPTIONS}


@dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    metrics: tuple[Any, ...] = DEFAULT_METRICS
    reference: Literal["image", "early"] = "image"
    mixtures: Count | None = None  # 50, or every clip of a data set
    seed: Annotated[int, Range(0, 2**32)] = 0
    device: str = "auto"
    batch_size: Count | Literal["auto"] = "auto"
    shard_size: Count = 250
    examples: Annotated[int, Range(0, 1000)] = 2
    verify: Annotated[int, Range(0, 10_000_000)] = 0
    retry: bool = False
    out: str | None = None


@dataclass(frozen=True, eq=False)
class Cell:
    scene: Scene
    speech: Speech | None
    method: Method
    metrics: tuple[Metric, ...]
    run: RunOptions
    spec: dict[str, Any]  # what it was built from, for a worker to build it again

    @property
    def mixtures(self) -> int:
        return self.scene.count(self.run.mixtures)

    @property
    def upstream(self) -> tuple[Any, ...]:
        """Cells that agree on this are given the very same batches."""
        run = self.run
        return self.scene, self.speech, run.reference, run.seed, run.device, run.batch_size

    @cached_property
    def config(self) -> dict[str, Any]:
        parts = {"scene": self.scene, "speech": self.speech, "method": self.method}
        config = {key: part and {"name": part.name, **part.values()} for key, part in parts.items()}
        return config | {"reference": self.run.reference, "seed": self.run.seed}

    @cached_property
    def id(self) -> str:
        return digest(self.config)[:12]

    def columns(self) -> dict[str, Any]:
        """Every option under its own name; a method's gets a prefix if anything else could have it."""
        columns = {"method": self.method.name, "scene": self.scene.name, **self.scene.values()}
        if self.speech:
            options = {"speech_path" if k == "path" else k: v for k, v in self.speech.values().items()}
            columns |= {"speech": self.speech.label, "synthetic": self.speech.name == "demo", **options}
        columns |= {"reference": self.run.reference, "seed": self.run.seed}
        taken = TAKEN | {metric.name for metric in self.metrics}
        for name, value in self.method.values().items():
            columns[f"method_{name}" if name in taken else name] = value
        columns |= self.method.facts(self.scene.setup())
        return {name: _plain(value) for name, value in columns.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return "[" + ",".join(f"{v:g}" if isinstance(v, float) else str(v) for v in value) + "]"
    return value if value is None or isinstance(value, bool | int | float) else str(value)
