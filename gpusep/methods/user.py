"""A user's own function or ``torch.nn.Module`` as a method; see docs/your-method.md."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from gpusep.errors import InputError
from gpusep.io.usercode.code import UserCode, names_a_file, user_code
from gpusep.methods.base import Method, Stage
from gpusep.methods.footprint import Footprint
from gpusep.methods.mixture_batch import MixtureBatch
from gpusep.methods.registry import method_class, method_classes
from gpusep.options import RecordingSetup

GIVEN = ("sample_rate", "sources", "mic_positions")  # arguments that come from the scene
REQUIRED = inspect.Parameter.empty
MOST_INSTANCES = 4  # of a class, kept from batch to batch


def method_from(spec: str | Callable[..., Any], stored: bool = False) -> type[Method]:
    """A built-in name, ``file.py:name``, or the function, module class or module itself."""
    if not (callable(spec) or names_a_file(spec)):
        return method_class(str(spec))
    code = user_code(spec, stored)
    name = f"user_{code.name}" if code.name in method_classes() else code.name
    parameters = _parameters(code.target)[0 if isinstance(code.target, type) else 1 :]
    bound = code.target.keywords if isinstance(code.target, partial) else ()
    members = {
        "name": name,
        "code": code,
        "declared": {p.name: p.default for p in parameters if p.name not in GIVEN},
        "first_defaults": dict.fromkeys(bound, REQUIRED),
    }
    return type(name, (UserMethod,), members)


@dataclass(frozen=True, kw_only=True)
class UserMethod(Method):
    """The target's arguments are kept in one field, where no name can hide an attribute of ours."""

    min_channels = 1
    needs_a_channel_per_source = False
    footprint = Footprint(is_known=False)
    code: ClassVar[UserCode]
    declared: ClassVar[dict[str, Any]]  # its arguments, with their defaults

    arguments: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return cls.declared

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        arguments = cls.declared | dict(values)
        for name, value in arguments.items():
            if value is REQUIRED:
                raise InputError(f"{cls.name} needs a value for method.{name}")
            if type(value) is int and isinstance(cls.declared[name], float):
                arguments[name] = float(value)  # gain=1 and gain=1.0 are one cell
        return cls(arguments=arguments)

    def values(self) -> dict[str, Any]:
        return self.arguments

    def resolve(self, setup: RecordingSetup) -> Self:
        target = self.code.target
        if isinstance(target, type):
            if _accepted(target, {"mic_positions": None}):
                raise InputError(
                    f"mic_positions can differ between mixtures: ask for it in {self.name}'s call"
                )
            target = getattr(target, "forward", target.__call__)
        needs = any(p.name == "mic_positions" and p.default is REQUIRED for p in _parameters(target))
        if needs and not setup.has_positions:
            raise InputError(f"{self.name} asks for mic_positions, which are not known here")
        return super().resolve(setup)

    def defaulting(self, **defaults: Any) -> Self:
        """Of what other methods take from the setup, it gets the spacing alone."""
        unset = self.arguments.get("spacing", 0) is None
        return replace(self, arguments=self.arguments | {"spacing": defaults["spacing"]}) if unset else self

    def named_files(self) -> dict[str, Path]:
        """The arguments that name a file or a folder."""
        texts = {k: os.path.expanduser(v) for k, v in self.arguments.items() if isinstance(v, str | Path)}
        return {name: Path(text).resolve() for name, text in texts.items() if os.path.exists(text)}

    def stages(self, mixture: MixtureBatch) -> Iterator[Stage]:
        target, arguments = self.code.target, self.arguments
        known = {"sample_rate": mixture.sample_rate, "sources": mixture.sources}
        recordings = (mixture.waveform * mixture.level).float()  # a copy, at its own level
        expected = (mixture.sources, mixture.length)
        with self.code.running(self.named_files().values()):
            if isinstance(target, type):
                target, arguments = self._instance(**_accepted(target, known)), {}
            told = (
                {}
                if mixture.mic_positions is None
                else _accepted(target, {"mic_positions": mixture.mic_positions.clone()})
            )
            with self.code.ready(target, recordings.device) as function:
                separate = partial(function, **arguments | _accepted(target, known))
                if isinstance(target, nn.Module) or getattr(target, "gpusep_batched", False):
                    estimate = self._checked(separate(recordings, **told), (len(recordings), *expected))
                else:
                    outputs = (
                        separate(x, **{name: v[item].double().cpu().numpy() for name, v in told.items()})
                        for item, x in enumerate(recordings.double().cpu().numpy())
                    )
                    estimate = torch.stack([self._checked(output, expected) for output in outputs])
        yield Stage("output", (estimate.to(recordings.device) / mixture.level).float())

    def _instance(self, **known: int) -> Any:
        """A class is built once for its options, from a seed of its own."""
        instances, key = self.code.instances, repr((self.arguments, known))
        if key not in instances:
            if len(instances) >= MOST_INSTANCES:
                del instances[next(iter(instances))]
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                instances[key] = self.code.target(**self.arguments, **known)
        return instances[key]

    def _checked(self, output: Any, shape: tuple[int, ...]) -> Tensor:
        tensor = output if isinstance(output, Tensor) else torch.from_numpy(np.array(output, float))
        if tensor.shape != shape or tensor.is_complex():
            raise InputError(
                f"{self.name} must return real (..., source, sample) = {shape}, got {tuple(tensor.shape)}"
            )
        return tensor


def _parameters(target: Any) -> list[inspect.Parameter]:
    signature = inspect.signature(target.forward if isinstance(target, nn.Module) else target)
    return [p for p in signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def _accepted(target: Any, known: dict[str, Any]) -> dict[str, Any]:
    return {p.name: known[p.name] for p in _parameters(target) if p.name in known}
