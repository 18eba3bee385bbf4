"""Expanding a command line into the specifications of all its cells, before any of them runs.

Hydra composes each preset once; the values of a sweep are then set on copies. A preset gives way to the
experiment, and that to the command line.
"""

import re
from argparse import Namespace
from collections.abc import Iterable
from functools import cache, cached_property
from numbers import Real
from typing import Any

from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gpusep.cli.configs import built_in_choices, check_not_hidden, flattened, quoted, search_path, set_by
from gpusep.cli.experiment_file import Experiment
from gpusep.cli.hydra_settings import HydraSettings
from gpusep.cli.overrides import PATH_KEYS, Interval, names_several, parse
from gpusep.errors import InputError
from gpusep.experiment.cell import RunOptions
from gpusep.experiment.identity import as_data
from gpusep.experiment.specs import GROUPS, combinations, kind_of, option_defaults
from gpusep.io.usercode.code import names_a_file
from gpusep.methods.registry import method_classes
from gpusep.methods.user import UserMethod
from gpusep.options import Options

Choices = dict[str, list[Any]]  # the values of each key
Spec = dict[str, Any]
SWEEP = re.compile(
    r"[\w.+-]+(,\s*[\w.+-]+)+|(range|choice|interval|tag|int)\(.*\)|[\w.+,\s-]*\[[][\w.+,\s-]+"
)


class Sweep:
    """One command line. Use it inside ``hydra_started``."""

    def __init__(self, arguments: Namespace) -> None:
        self.multirun, self.config_dir = arguments.multirun, arguments.config_dir
        for_hydra = [o for o in arguments.overrides if o.lstrip("+~").startswith(("hydra.", "hydra/"))]
        own = [override for override in arguments.overrides if override not in for_hydra]
        for_hydra += [search_path(self.config_dir)] if self.config_dir else []
        self._search_path = [override for override in for_hydra if "hydra.searchpath=" in override]

        self.typed: Choices = dict(parse(override) for override in own if override[0] != "~")
        self.removed = {override[1:].partition("=")[0] for override in own if override[0] == "~"}
        for key in self.removed & {"experiment", *GROUPS, *self.typed}:
            raise InputError(f"~{key} can only take back an option that an experiment or a preset sets")
        names = self.typed.pop("experiment", [None])
        self.experiments = [Experiment(name, self.config_dir, for_hydra) for name in names]
        self.notes: dict[str, None] = {}

    @cached_property
    def hydra(self) -> HydraSettings:
        first, *others = (HydraSettings(one.config, one.overrides) for one in self.experiments)
        if any(other.changed != first.changed for other in others):
            raise InputError("these experiments differ in their settings for hydra: run each by itself")
        return first

    def is_multirun(self, experiment: Experiment) -> bool:
        return self.multirun or experiment.config.hydra.mode == RunMode.MULTIRUN

    def specs(self) -> list[Spec]:
        specs = []
        for experiment in self.experiments:
            choices = self.choices(experiment)
            for key, values in choices.items():
                if isinstance(values[0], Interval):
                    raise InputError(f"{key} is an interval: add hydra/sweeper=optuna to search it")
                if len(values) > 1 and not self.is_multirun(experiment):
                    raise InputError(
                        f"{key} has several values: add -m to sweep over them, or [ ] for a list"
                    )
            specs += self.expanded(choices)
        return specs

    def choices(self, experiment: Experiment) -> Choices:
        """All that the experiment and the command line set."""
        written = experiment.values()
        swept = dict(parse(f"{key}={values}") for key, values in experiment.params().items())
        groups = dict(parse(f"{group}={written.pop(group)}") for group in GROUPS) | swept | self.typed
        presets = [self.preset(group, str(name)) for group in GROUPS for name in groups[group]]
        for key in self.removed.difference(written, swept, *presets, RunOptions.names()):
            raise InputError(f"~{key}: there is no such key to take back")

        methods = [kind_of("method", preset["method"]) for preset in presets if "method" in preset]
        own = {key: _values(key, value, methods) for key, value in written.items()} | swept
        # An experiment's option is for those of its methods that have it.
        idle = (_keys(method_classes().values()) - _keys(methods)) & own.keys()
        for key in sorted(idle - self.removed - self.typed.keys()):
            self.notes[f"{key} of the experiment has no effect: these methods do not have it."] = None
        given = {key: values for key, values in own.items() if key not in idle | self.removed} | self.typed
        return {group: groups[group] for group in GROUPS if group not in given} | given

    def expanded(self, choices: Choices) -> list[Spec]:
        specs = []
        for chosen in combinations(choices):
            spec = RunOptions.defaults()
            for group in GROUPS:
                spec |= self.preset(group, str(chosen.pop(group)))
            spec = _interpolated({key: spec[key] for key in spec if key not in self.removed} | chosen)
            if spec.get("training"):  # which sets only the options that are not given
                kind = kind_of("method", spec["method"])
                defaults = {
                    kind.key(k): as_data(v)
                    for k, v in option_defaults(kind).items()
                    if kind.key(k) not in chosen
                }
                spec = {key: value for key, value in spec.items() if defaults.get(key, ...) != as_data(value)}
            specs.append(spec | {"out": self.hydra.out(spec.get("out"))})
        return specs

    @cache  # noqa: B019 (a Sweep lives as long as the program)
    def preset(self, group: str, name: str) -> Spec:
        """The group's kind and each of its options, and whatever else its file sets."""
        if group == "method" and names_a_file(name):
            return {group: name}
        if (group, name) in built_in_choices() and not self._search_path:  # composing takes 0.1 s
            return dict(flattened({group: built_in_choices()[group, name]}))
        check_not_hidden(self.config_dir, group, name)
        preset = set_by(f"{group}={quoted(name)}", *self._search_path)
        if group not in preset:
            raise InputError(f"{group}={name} must say what it builds on, as in defaults: [{GROUPS[group]}]")
        return preset


def _keys(kinds: Iterable[type[Options]]) -> set[str]:
    return {kind.key(name) for kind in kinds for name in kind.names()}


def _values(key: str, value: Any, methods: list[type[Options]]) -> list[Any]:
    """YAML leaves a sweep as text. One path stays text, and so does a user's argument that is no number."""
    arguments = (item for kind in methods if issubclass(kind, UserMethod) for item in kind.defaults().items())
    texts = {*PATH_KEYS, *(f"method.{name}" for name, default in arguments if not isinstance(default, Real))}
    is_swept = isinstance(value, str) and (
        (key not in texts - {"scene.noise"} and SWEEP.fullmatch(value)) or names_several(key, value)
    )
    return parse(f"{key}={value}")[1] if is_swept else [value]


def _interpolated(spec: Spec) -> Spec:
    pending = [key for key, value in spec.items() if isinstance(value, str) and "${" in value]
    if not pending:
        return spec
    try:
        config = OmegaConf.create()
        for key, value in spec.items():
            OmegaConf.update(config, f"{key}.name" if key in GROUPS else key, value)
        return spec | {key: OmegaConf.select(config, key) for key in pending}
    except OmegaConfBaseException as error:
        raise InputError(
            str(error).splitlines()[0].rpartition("while resolving interpolation: ")[2]
        ) from error
