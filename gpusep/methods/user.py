"""A user's own function or ``torch.nn.Module`` as a method; see docs/your-method.md."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from gpusep.errors import InputError
from gpusep.io import usercode
from gpusep.io.files import content_digest
from gpusep.methods.base import Method
from gpusep.methods.mixture_batch import MixtureBatch, Stage
from gpusep.methods.registry import method_class, method_classes
from gpusep.options import RecordingSetup

GIVEN = ("sample_rate", "sources")  # arguments that come from the scene
Function = TypeVar("Function", bound=Callable[..., Any])


def batched(function: Function) -> Function:
    """Marks a function as taking a tensor ``(batch, channel, sample)``, not one NumPy mixture."""
    function.gpusep_batched = True  # type: ignore[attr-defined]
    return function


def method_from(spec: str | Callable[..., Any]) -> type[Method]:
    """A built-in name, ``file.py:name``, or the function, module class or module itself."""
    if isinstance(spec, str) and usercode.names_a_file(spec):
        return _wrap(usercode.load(spec), usercode.path_of(spec))
    return _wrap(spec, None) if callable(spec) else method_class(str(spec))


@dataclass(frozen=True, kw_only=True)
class UserMethod(Method):
    """The target's arguments are kept in one field, where no name can hide an attribute of ours."""

    min_channels = 1
    needs_a_channel_per_source = False
    follows = ()
    target: ClassVar[Any]
    source: ClassVar[Path | None]
    defaults: ClassVar[dict[str, Any]]

    arguments: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def names(cls) -> list[str]:
        return list(dict.fromkeys([*Method.names(), *cls.defaults]))

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        arguments = {name: values.get(name, default) for name, default in cls.defaults.items()}
        for name, value in arguments.items():
            if value is inspect.Parameter.empty:
                raise InputError(f"{cls.name} needs a value for method.{name}")
            if type(value) is int and isinstance(cls.defaults[name], float):
                arguments[name] = float(value)  # gain=1 and gain=1.0 are one cell
        return cls(arguments=arguments, **{k: v for k, v in values.items() if k not in arguments})

    def values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Method.names()} | self.arguments

    @property
    def works_in_pieces(self) -> bool:
        return False

    def size(self, setup: RecordingSetup, length: int) -> int:
        return setup.channels * length

    def resolve(self, setup: RecordingSetup) -> Self:
        unset = self.arguments.get("spacing", 0) is None
        spacing = {"spacing": setup.spacing} if unset else {}
        return replace(super().resolve(setup), arguments=self.arguments | spacing)

    def files(self) -> list[Path]:
        texts = [value for value in self.arguments.values() if isinstance(value, str | Path) and value]
        named = [Path(os.path.expanduser(text)) for text in texts]  # noqa: PTH111 (any text)
        found = [path.resolve() for path in named if os.path.exists(path)]  # noqa: PTH110
        return found + ([self.source] if self.source else [])

    def version(self) -> str:
        return "" if self.source else usercode.fingerprint(type(self).target)

    def stages(self, mixture: MixtureBatch) -> Iterator[Stage]:
        target, arguments = type(self).target, dict(self.arguments)
        known = {"sample_rate": mixture.sample_rate, "sources": mixture.sources}
        if isinstance(target, type):
            contents = tuple(map(content_digest, self.files()))
            target, arguments = _built(self, contents, **_accepted(target, known)), {}
        if isinstance(target, nn.Module):
            target = target.to(mixture.waveform.device).eval()
        arguments |= _accepted(target, known)

        recordings = (mixture.waveform * mixture.level).float()  # a copy, at its own level
        expected = (mixture.sources, mixture.length)
        if isinstance(target, nn.Module) or getattr(target, "gpusep_batched", False):
            estimate = self._checked(target(recordings, **arguments), (len(recordings), *expected))
        else:
            outputs = (target(x, **arguments) for x in recordings.double().cpu().numpy())
            estimate = torch.stack([self._checked(output, expected) for output in outputs])
        yield Stage("output", (estimate.to(recordings.device) / mixture.level).float())

    def _checked(self, output: Any, shape: tuple[int, ...]) -> Tensor:
        tensor = output if isinstance(output, Tensor) else torch.from_numpy(np.array(output, float))
        if tensor.shape != shape or tensor.is_complex():
            raise InputError(
                f"{self.name} must return real (..., source, sample) = {shape}, got {tuple(tensor.shape)}"
            )
        return tensor


@cache
def _wrap(target: Any, source: Path | None) -> type[Method]:
    name = getattr(target, "__name__", None) or getattr(target, "func", type(target)).__name__
    name = f"user_{name}" if name in method_classes() else name
    parameters = _parameters(target)[0 if isinstance(target, type) else 1 :]
    defaults = {p.name: p.default for p in parameters if p.name not in GIVEN}
    return type(name, (UserMethod,), {"name": name, "target": target, "source": source, "defaults": defaults})


def _parameters(target: Any) -> list[inspect.Parameter]:
    signature = inspect.signature(target.forward if isinstance(target, nn.Module) else target)
    return [p for p in signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def _accepted(target: Any, known: dict[str, int]) -> dict[str, int]:
    return {p.name: known[p.name] for p in _parameters(target) if p.name in known}


_models: dict[str, Any] = {}


def _built(method: UserMethod, contents: tuple[str, ...], **known: int) -> Any:
    """A class is built once for its options and checkpoints, from a seed of its own."""
    key = repr((id(type(method)), method, contents, known))
    if key not in _models:
        if len(_models) >= 4:
            del _models[next(iter(_models))]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            _models[key] = type(method).target(**method.arguments, **known)
    return _models[key]
