"""What an experiment sets, whether its file nests the keys or spells them as they are typed."""

import json
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from gpusep.cli.configs import CONF, check_not_hidden, compose, flattened, plain, quoted, set_by
from gpusep.errors import InputError
from gpusep.experiment.specs import GROUPS


class Experiment:
    """With no name, it sets nothing. ``for_hydra`` are the command line's ``hydra.*`` overrides."""

    def __init__(self, name: str | None, folder: Path | None, for_hydra: list[str]) -> None:
        check_not_hidden(folder, "experiment", name)
        self.name, self._file = name, _read(folder or CONF, str(name)) if name else {}
        self._for_hydra = {
            key: quoted(value) if isinstance(value, str) else json.dumps(value)
            for key, value in self._file.items()
            if str(key).startswith(("hydra.", "hydra/")) and not isinstance(value, dict | list)
        }
        self.overrides = [f"{key}={value}" for key, value in self._for_hydra.items()] + for_hydra
        self.overrides += [f"experiment@_global_={quoted(str(name))}"] if name else []

    @cached_property
    def config(self) -> DictConfig:
        return compose(*self.overrides)

    def values(self) -> dict[str, Any]:
        """By their keys, with a choice for each group. The file itself overrides what it inherits."""
        for group in (group for group in GROUPS if self.config[group] is None):
            raise InputError(f"in experiment={self.name}, {group} is empty")
        own = list(flattened(self._file))
        for key in (key for key, times in Counter(key for key, _ in own).items() if times > 1):
            raise InputError(f"experiment={self.name} sets {key} twice, with a dot and without: keep one")
        values = set_by(*self.overrides) if self.name else {}
        values |= {key: value for key, value in own if key in values and not isinstance(value, dict)}
        groups = {group: self.config.hydra.runtime.choices[group] for group in GROUPS}
        return groups | {key: value for key, value in values.items() if key not in self._for_hydra}

    def params(self) -> dict[str, Any]:
        """``hydra.sweeper.params``, without those that it only inherits and sets itself."""
        params = plain(self.config.hydra.sweeper).get("params") or {}
        own = OmegaConf.select(OmegaConf.create(self._file), "hydra.sweeper.params", default={})
        overridden = dict(flattened(self._file)).keys() - set(own or ())
        return {key: values for key, values in params.items() if key not in overridden}


def _read(folder: Path, name: str) -> dict[str, Any]:
    """The file as it is written, without what it inherits."""
    try:
        found = OmegaConf.load(folder / "experiment" / f"{name.removesuffix('.yaml')}.yaml")
    except (OSError, ValueError, YAMLError, OmegaConfBaseException):  # composing says why, if it matters
        return {}
    if not found:
        raise InputError(f"experiment={name} is an empty file")
    return plain(found) if isinstance(found, DictConfig) else {}
