"""The ``hydra.*`` settings of a command. Each takes effect, or is refused."""

from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gpusep.cli.configs import compose, quoted
from gpusep.errors import InputError, one_line

OUT_KEYS = ("sweep.dir", "run.dir")
# These say what was composed, or are read as the sweep is expanded.
NOT_SETTINGS = ("overrides", "runtime", "searchpath", "mode", "sweeper.params", "job.override_dirname")
REFUSED = {
    "job.chdir": "paths are taken from the folder that the command is typed in",
    "sweeper.max_batch_size": "shard_size sets how much work a launcher's job is given",
    "help": "gpusep has its own --help",
    "hydra_help": "gpusep has its own --help",
}


class HydraSettings:
    def __init__(self, config: DictConfig, overrides: list[str]) -> None:
        self.config, self.overrides = config, overrides
        self.is_search = config.hydra.sweeper._target_.lower().endswith(("optuna", "optunasweeper"))
        if not (self.is_search or config.hydra.sweeper._target_.endswith("BasicSweeper")):
            sweeper = config.hydra.runtime.choices["hydra/sweeper"]
            raise InputError(f"hydra/sweeper={sweeper} is not supported: the sweepers are basic and optuna")
        for key, value in self.changed.items():
            for refused in (refused for refused in REFUSED if f"{key}.".startswith(f"{refused}.") and value):
                raise InputError(f"hydra.{key} cannot be used: {REFUSED[refused]}")

    @cached_property
    def changed(self) -> dict[str, Any]:
        """From Hydra's defaults, by key."""
        defaults = _defaults() if self.overrides else dict(_leaves(self.config.hydra))
        return {key: value for key, value in _leaves(self.config.hydra) if defaults.get(key, ...) != value}

    @property
    def needs_a_launcher(self) -> bool:
        """Whether anything is set that only a job of Hydra's heeds, such as a callback or its logging."""
        return any(key not in OUT_KEYS and not key.startswith("sweeper.") for key in self.changed)

    def out(self, given: str | None) -> str | None:
        """``hydra.sweep.dir`` and ``hydra.run.dir`` are other names for ``out``."""
        try:
            named = {
                f"hydra.{k}": OmegaConf.select(self.config.hydra, k) for k in OUT_KEYS if k in self.changed
            }
        except OmegaConfBaseException as error:
            raise InputError(one_line(error)) from error
        named |= {"out": given} if given else {}
        if len({Path(folder) for folder in named.values()}) > 1:
            raise InputError(f"{' and '.join(named)} each name the result folder: keep one")
        return next(iter(named.values()), None)

    def for_launcher(self, out: Path) -> DictConfig:
        """With Hydra's own folders inside ``out``."""
        return compose(*self.overrides, f"hydra.sweep.dir={quoted(str(out.resolve() / 'hydra'))}")


@cache
def _defaults() -> dict[str, Any]:
    return dict(_leaves(compose().hydra))


def _leaves(node: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(node, DictConfig):
        node = OmegaConf.to_container(node)
    if key in NOT_SETTINGS:
        return
    if isinstance(node, dict):
        for name, value in node.items():
            yield from _leaves(value, f"{key}.{name}".lstrip("."))
    else:
        yield key, node
