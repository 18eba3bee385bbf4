"""A separator with the steps around it. Their options are all written as ``method.*``."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Self

from gpusep.bss.wpe import dereverberate, wpe_stft
from gpusep.errors import InputError, unknown
from gpusep.methods.base import Method, Stage
from gpusep.methods.mixture_batch import MixtureBatch
from gpusep.options import Options, Range, RecordingSetup

MAX_VALUES = 2**29  # see Footprint


@dataclass(frozen=True, kw_only=True)
class Dereverberation(Options):
    group = "method"
    version: ClassVar[int] = 1
    only_with = {name: {"wpe": True} for name in ("wpe_taps", "wpe_delay", "wpe_iterations")}

    wpe: bool = False
    wpe_taps: Annotated[int, Range(1, 64, "frames")] = 10
    wpe_delay: Annotated[int, Range(1, 64, "frames")] = 3
    wpe_iterations: Annotated[int, Range(1, 100)] = 3

    def resolve(self, setup: RecordingSetup) -> Self:
        if setup.per_bin and self.wpe:
            raise InputError("wpe works on waveforms, which scene.mixing=per_bin does not make")
        return self

    def __call__(self, mixture: MixtureBatch) -> MixtureBatch:
        if not self.wpe:
            return mixture
        options = wpe_stft(mixture.sample_rate), self.wpe_taps, self.wpe_delay, self.wpe_iterations
        dry = mixture.reuse("wpe", self, lambda: dereverberate(mixture.waveform, *options))
        return replace(mixture, waveform=dry, history=self)


@dataclass(frozen=True)
class Pipeline:
    dereverberation: Dereverberation
    separator: Method

    @staticmethod
    def defaults(kind: type[Method]) -> dict[str, Any]:
        return Dereverberation.defaults() | kind.defaults()

    @classmethod
    def build(cls, kind: type[Method], values: Mapping[str, Any]) -> Self:
        own = kind.names()
        for name in values:
            if name not in own and name not in Dereverberation.names():
                raise unknown("option", kind.key(name), map(kind.key, cls.defaults(kind)))
        return cls(
            Dereverberation(**{name: value for name, value in values.items() if name not in own}),
            kind.from_values({name: value for name, value in values.items() if name in own}),
        )

    def __call__(self, mixture: MixtureBatch) -> Iterator[Stage]:
        return self.separator.stages(self.dereverberation(mixture))

    @property
    def name(self) -> str:
        return self.separator.name

    def values(self) -> dict[str, Any]:
        return self.dereverberation.values() | self.separator.values()

    def versions(self) -> dict[str, int]:
        """Of each step that it runs."""
        steps = {method.name: method.version for method in (self.separator, *self.separator.inner_methods())}
        return steps | ({"wpe": self.dereverberation.version} if self.dereverberation.wpe else {})

    def resolve(self, setup: RecordingSetup) -> Self:
        return type(self)(self.dereverberation.resolve(setup), self.separator.resolve(setup))

    def longest(self, setup: RecordingSetup, length: int, most: int = MAX_VALUES) -> int:
        """The samples that fit in ``most`` values, judged from a recording of ``length``."""
        stft = self.separator.stft(setup.sample_rate)
        return length * most // self.separator.footprint.values(stft, setup, length)

    def check_length(self, setup: RecordingSetup, length: int) -> None:
        if length > (longest := self.longest(setup, length)):
            raise InputError(
                f"{length / setup.sample_rate:.0f} s of {setup.channels} channels is past "
                f"{self.name}'s limit of {longest / setup.sample_rate:.0f} s "
                "at these settings: cut it up, or lower the sample rate"
            )
