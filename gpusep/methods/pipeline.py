"""A separator with the steps around it. Their options are all written as ``method.*``."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Self

from gpusep.bss.wpe import dereverberate, wpe_stft
from gpusep.errors import InputError, unknown
from gpusep.methods.base import Method, Stage
from gpusep.methods.beamforming import Beamforming
from gpusep.methods.footprint import MAX_VALUES
from gpusep.methods.mixture_batch import MixtureBatch
from gpusep.options import Options, Range, RecordingSetup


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
    beamforming: Beamforming

    @staticmethod
    def defaults(kind: type[Method]) -> dict[str, Any]:
        return Dereverberation.defaults() | Beamforming.defaults() | kind.defaults()

    @classmethod
    def build(cls, kind: type[Method], values: Mapping[str, Any]) -> Self:
        """A user's option that is named as a step's is the user's own."""
        own, known = kind.names(), cls.defaults(kind)
        for name in values:
            if name not in known:
                raise unknown("option", kind.key(name), map(kind.key, known))

        def of_step(step: type[Options]) -> dict[str, Any]:
            return {name: values[name] for name in step.names() if name in values and name not in own}

        return cls(
            Dereverberation(**of_step(Dereverberation)),
            kind.from_values({name: value for name, value in values.items() if name in own}),
            Beamforming(**of_step(Beamforming)),
        )

    def __call__(self, mixture: MixtureBatch) -> Iterator[Stage]:
        """Each stage of the separator, with the beamformer after it."""
        mixture = self.dereverberation(mixture)
        stages = self.separator.stages(mixture)

        def reach(name: str) -> Stage:
            return next(stage for stage in stages if stage.name == name)

        for name in self.separator.stage_names:
            stage = mixture.reuse(f"stage {name}", self.separator.key_for_reuse(), partial(reach, name))
            start = mixture.clock()
            stage = self.beamforming(mixture, stage)
            spent = mixture.clock() - start
            yield stage
            mixture.refund(spent)  # the next stage does not build on it

    @property
    def name(self) -> str:
        return self.separator.name

    @property
    def around(self) -> tuple[Options, ...]:
        """The steps before and after the separator."""
        return self.dereverberation, self.beamforming

    def values(self) -> dict[str, Any]:
        return self.dereverberation.values() | self.beamforming.values() | self.separator.values()

    def versions(self) -> dict[str, int]:
        """Of each step that it runs."""
        steps = {method.name: method.version for method in (self.separator, *self.separator.inner_methods())}
        steps |= {"wpe": self.dereverberation.version} if self.dereverberation.wpe else {}
        return steps | ({"beamformer": self.beamforming.version} if self.beamforming.beamformer else {})

    def resolve(self, setup: RecordingSetup) -> Self:
        return type(self)(
            self.dereverberation.resolve(setup),
            self.separator.resolve(setup),
            self.beamforming.resolve(setup),
        )

    def without_effect(self, given: Mapping[str, Any], setup: RecordingSetup) -> list[str]:
        """A sentence for each of these options that is set and changes nothing."""
        if not given:
            return []
        resolved, defaults = self.resolve(setup), self.defaults(type(self.separator))
        unused = {
            k: v
            for step in resolved.around
            for k, v in step.unused().items()
            if k not in self.separator.names()
        }
        return [
            f"method.{name} has no effect: it needs {need}"
            for name, need in (unused | resolved.separator.unused()).items()
            if name in given and given[name] != defaults[name]
        ]

    def longest(self, setup: RecordingSetup, length: int, most: int = MAX_VALUES) -> int:
        """The samples that fit in ``most`` values, judged from a recording of ``length``."""
        held = self.separator.footprint.values(self.separator.stft(setup.sample_rate), setup, length)
        return length * most // max(held, self.beamforming.held(setup, length))

    def check_length(self, setup: RecordingSetup, length: int) -> None:
        if length > (longest := self.longest(setup, length)):
            raise InputError(
                f"{length / setup.sample_rate:.0f} s of {setup.channels} channels is past "
                f"{self.name}'s limit of {longest / setup.sample_rate:.0f} s "
                "at these settings: cut it up, or lower the sample rate"
            )
