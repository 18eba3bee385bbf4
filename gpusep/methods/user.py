"""A user's own function or ``torch.nn.Module`` as a method; see docs/your-method.md."""

import inspect
import os
from collections.abc import Callable, Hashable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from gpusep.errors import InputError
from gpusep.io.checkpoints import load_weights
from gpusep.io.models import MOST_LOADED, loading
from gpusep.io.usercode.code import UserCode, names_a_file, user_code
from gpusep.methods.base import Method, Stage
from gpusep.methods.footprint import Footprint
from gpusep.methods.mixture_batch import MixtureBatch
from gpusep.methods.registry import method_class, method_classes
from gpusep.options import MAX_SOURCES, RecordingSetup, checked

GIVEN = ("sample_rate", "sources", "mic_positions")  # arguments that come from the scene
REQUIRED = inspect.Parameter.empty
MOST_INSTANCES = 4  # of a class, kept from batch to batch


def method_from(spec: str | Callable[..., Any], stored: bool = False) -> type[Method]:
    """A built-in name, ``file.py:name``, or the function, module class or module itself."""
    if not (callable(spec) or names_a_file(spec)):
        return method_class(str(spec))
    code = user_code(spec, stored)
    is_class, is_oracle = isinstance(code.target, type), _needs(code.target, "images")
    name = _name(code.name, is_oracle)
    parameters = _parameters(code.target)[0 if is_class else 1 :]
    given = (*GIVEN, "images") if is_oracle and not is_class else GIVEN
    bound = code.target.keywords if isinstance(code.target, partial) else ()
    declared = {p.name: p.default for p in parameters if p.name not in given}
    is_module = issubclass(code.target if is_class else type(code.target), nn.Module)
    loads_weights = is_module and "checkpoint" not in declared
    members = {
        "name": name,
        "code": code,
        "declared": declared | ({"checkpoint": None} if loads_weights else {}),
        "loads_weights": loads_weights,
        "sees": ("images",) if is_oracle else (),
        "first_defaults": dict.fromkeys(bound, REQUIRED),
    }
    return type(name, (UserMethod,), members)


def _name(own: str, is_oracle: bool) -> str:
    """Unlike any built-in one. Tables and reports know an oracle by its name."""
    if not is_oracle:
        return f"user_{own}" if own in method_classes() else own
    name = f"oracle_{own.removeprefix('oracle_')}"
    return f"oracle_user_{name.removeprefix('oracle_')}" if name in method_classes() else name


@dataclass(frozen=True, kw_only=True)
class UserMethod(Method):
    """The target's arguments are kept in one field, where no name can hide an attribute of ours."""

    min_channels = 1
    needs_a_channel_per_source = False
    footprint = Footprint(is_known=False)
    code: ClassVar[UserCode]
    declared: ClassVar[dict[str, Any]]  # its arguments, with their defaults
    loads_weights: ClassVar[bool]  # `checkpoint` is among them, and is ours to read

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
        if isinstance(target, type) and _accepted(target, {"mic_positions": None}):
            raise InputError(f"mic_positions can differ between mixtures: ask for it in {self.name}'s call")
        if _needs(target, "mic_positions") and not setup.has_positions:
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

    def key_for_reuse(self) -> Hashable:
        """Arrays and the like have no plain equality, so only the very same object will do."""

        def key(value: Any) -> Hashable:
            if isinstance(value, list | tuple):
                return type(value), *map(key, value)
            return repr(value) if isinstance(value, int | float | str | Path) else id(value)

        return type(self), key(list(self.arguments.items()))

    def load(self, setup: RecordingSetup) -> None:
        if self._checkpoint is not None:
            with self.code.running(self.named_files().values()), loading(self.name):
                self._built(sample_rate=setup.sample_rate, sources=setup.sources)

    def stages(self, mixture: MixtureBatch) -> Iterator[Stage]:
        known = {"sample_rate": mixture.sample_rate, "sources": mixture.sources}
        arguments = {} if isinstance(self.code.target, type) else self._own_arguments
        recordings = (mixture.waveform * mixture.level).float()  # a copy, at its own level
        with self.code.running(self.named_files().values()):
            target = self._built(**known)
            told = _accepted(target, self._of_each(mixture))
            with self.code.ready(target, recordings.device) as function:
                separate = partial(function, **arguments | _accepted(target, known))
                if isinstance(target, nn.Module) or getattr(target, "gpusep_batched", False):
                    estimate = self._checked(separate(recordings, **told), mixture, len(recordings))
                else:
                    outputs = (
                        separate(x, **{name: v[item].double().cpu().numpy() for name, v in told.items()})
                        for item, x in enumerate(recordings.double().cpu().numpy())
                    )
                    # Where some mixtures have more spare outputs, the others get silent ones.
                    estimate = pad_sequence([self._checked(y, mixture) for y in outputs], batch_first=True)
        yield Stage("output", (estimate.to(recordings.device) / mixture.level).float())

    def _of_each(self, mixture: MixtureBatch) -> dict[str, Tensor]:
        """Copies of what it may be told of each mixture."""
        told = {} if mixture.mic_positions is None else {"mic_positions": mixture.mic_positions.clone()}
        if self.sees:
            told["images"] = (self.truth(mixture.images) * mixture.level.unsqueeze(1)).float()
        return told

    @property
    def _checkpoint(self) -> Any:
        return self.arguments["checkpoint"] if self.loads_weights else None

    @property
    def _own_arguments(self) -> dict[str, Any]:
        return {k: v for k, v in self.arguments.items() if k != "checkpoint" or not self.loads_weights}

    def _built(self, **known: int) -> Any:
        """A class is built once for its options, from a seed of its own. A module is copied to be loaded."""
        target, instances = self.code.target, self.code.instances
        if not isinstance(target, type) and self._checkpoint is None:
            return target
        known = _accepted(target, known) if isinstance(target, type) else {}
        if (key := repr((self.arguments, known))) not in instances:
            if len(instances) >= (MOST_INSTANCES if self._checkpoint is None else MOST_LOADED):
                del instances[next(iter(instances))]
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                built = (
                    target(**self._own_arguments, **known) if isinstance(target, type) else deepcopy(target)
                )
            if self._checkpoint is not None:
                load_weights(built, Path(checked("method.checkpoint", self._checkpoint, str)).expanduser())
            instances[key] = built
        return instances[key]

    def _checked(self, output: Any, mixture: MixtureBatch, *batch: int) -> Tensor:
        tensor = output if isinstance(output, Tensor) else torch.from_numpy(np.array(output) * np.float64(1))
        shapes = [(*batch, outputs, mixture.length) for outputs in range(mixture.sources, MAX_SOURCES + 1)]
        if tensor.shape not in shapes or tensor.is_complex():
            raise InputError(
                f"{self.name} must return real (..., source, sample) = {shapes[0]}, or up to {MAX_SOURCES} "
                f"outputs with spare ones, got {tuple(tensor.shape)}"
            )
        return tensor


def _needs(target: Any, name: str) -> bool:
    """Whether its call has such an argument after the mixture, with no default."""
    if isinstance(target, type):
        parameters = _parameters(getattr(target, "forward", target.__call__))[2:]
    else:
        parameters = _parameters(target)[1:]
    return any(p.name == name and p.default is REQUIRED for p in parameters)


def _parameters(target: Any) -> list[inspect.Parameter]:
    signature = inspect.signature(target.forward if isinstance(target, nn.Module) else target)
    return [p for p in signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def _accepted(target: Any, known: dict[str, Any]) -> dict[str, Any]:
    return {p.name: known[p.name] for p in _parameters(target) if p.name in known}
