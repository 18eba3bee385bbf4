"""Expanding a command line into the specifications of all its cells, before any of them runs.

Hydra composes once for each choice of groups; the values of a sweep are then set on copies.
"""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from hydra import initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

import gpusep
from gpusep.analysis.papers import trained_options
from gpusep.cli.overrides import parse
from gpusep.errors import InputError, one_line, unknown
from gpusep.experiment.cell import RunOptions
from gpusep.experiment.estimates import Estimates
from gpusep.experiment.specs import GROUPS, combinations, kind_of, option_defaults
from gpusep.io.usercode.code import names_a_file
from gpusep.methods.registry import method_classes
from gpusep.scenes.registry import SCENES
from gpusep.scenes.speech import SPEECH

PACKAGE = Path(gpusep.__file__).parent
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"


class Sweep:
    """One command line. Use it inside ``hydra_started``."""

    def __init__(self, arguments: Namespace) -> None:
        self.multirun = arguments.multirun
        self.for_hydra = [o for o in arguments.overrides if o.lstrip("+~").startswith(("hydra.", "hydra/"))]
        self.notes: list[str] = []
        self.choices: dict[str, list[Any]] = {}
        for key, values in map(parse, (o for o in arguments.overrides if o not in self.for_hydra)):
            self.choices[key] = values
        if arguments.config_dir:
            self.for_hydra.append(f"hydra.searchpath=[{quoted(f'file://{arguments.config_dir.resolve()}')}]")
        self.experiments = self.choices.pop("experiment", [None])

    def specs(self) -> list[dict[str, Any]]:
        specs = [spec for experiment in self.experiments for spec in self._specs_of(experiment)]
        folders, tables = [spec.pop("training") for spec in specs], cache(gpusep.load_results)
        trained = [
            trained_options(tables(f), spec) if f else {} for f, spec in zip(folders, specs, strict=True)
        ]
        if any(folders) and not any(trained):
            self.notes.append("training has no effect: these methods take no option from it.")
        return [spec | options for spec, options in zip(specs, trained, strict=True)]

    def hydra_config(self, out: Path) -> DictConfig:
        """What a launcher needs, with Hydra's own folders inside ``out``."""
        return self._compose(self.experiments[0], f"hydra.sweep.dir={quoted(str(out.resolve() / 'hydra'))}")

    def _specs_of(self, experiment: str | None) -> Iterator[dict[str, Any]]:
        hydra = self._compose(experiment).hydra
        ready: Any = OmegaConf.to_container(hydra.sweeper).get("params") or {}  # type: ignore[union-attr]
        choices = dict(parse(f"{key}={values}") for key, values in ready.items()) | self.choices
        swept = [key for key, values in choices.items() if len(values) > 1]
        if swept and not self.multirun and hydra.mode != RunMode.MULTIRUN:
            raise InputError(f"{swept[0]} has several values: add -m to sweep over them, or [ ] for a list")

        for chosen in combinations(choices):
            groups = tuple((key, str(chosen.pop(key))) for key in GROUPS if key in chosen)
            yield _interpolated(self._base(experiment, groups) | chosen)

    @cache  # noqa: B019 (a Sweep lives as long as the program)
    def _base(self, experiment: str | None, groups: tuple[tuple[str, str], ...]) -> dict[str, Any]:
        own = {key: name for key, name in groups if key == "method" and names_a_file(name)}
        overrides = (f"{key}={'user' if key in own else quoted(name)}" for key, name in groups)
        config: Any = OmegaConf.to_container(self._compose(experiment, *overrides))
        del config["hydra"]
        for group in GROUPS:
            options = config.pop(group)
            config |= {group: options.pop("name")} | {f"{group}.{k}": v for k, v in options.items()}
        config |= own
        # An experiment's option is for those of its methods that have it.
        of_any = {name for kind in method_classes().values() for name in kind.names()}
        for name in of_any - set(kind_of("method", config["method"]).names()):
            config.pop(f"method.{name}", None)
        return config

    def _compose(self, experiment: str | None, *overrides: str) -> DictConfig:
        chosen = [f"experiment@_global_={quoted(str(experiment))}"] if experiment else []
        loader = GlobalHydra.instance().config_loader()
        try:
            return loader.load_configuration(
                "config", [*overrides, *self.for_hydra, *chosen], RunMode.MULTIRUN, from_shell=False
            )
        except MissingConfigException as error:
            group, _, name = str(error.missing_cfg_file).rpartition("/")
            raise unknown(group, name, set(error.options or []) - {"user"}) from error
        except (HydraException, OmegaConfBaseException, YAMLError) as error:
            raise InputError(one_line(error.__cause__ or error)) from error


@contextmanager
def hydra_started() -> Iterator[None]:
    store = ConfigStore.instance()
    store.store("run_options", RunOptions.defaults())
    store.store("user", {"name": None}, group="method")
    for kinds in (SCENES, SPEECH, method_classes() | {Estimates.name: Estimates}):
        for name, kind in kinds.items():
            store.store(name, {"name": name, **option_defaults(kind)}, group=kind.group)
    with initialize_config_dir(str(CONF), job_name="gpusep", version_base="1.3"):
        yield


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _interpolated(spec: dict[str, Any]) -> dict[str, Any]:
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
