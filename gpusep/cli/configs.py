"""Starting Hydra with gpusep's options, and composing its configs."""

from collections.abc import Iterator
from contextlib import contextmanager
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
from gpusep.cli.overrides import BLANK
from gpusep.errors import InputError, one_line, unknown
from gpusep.experiment.cell import RunOptions
from gpusep.experiment.estimates import Estimates
from gpusep.experiment.specs import GROUPS, option_defaults
from gpusep.methods.registry import method_classes
from gpusep.scenes.kinds import SCENES
from gpusep.scenes.speech.corpora import SPEECH

PACKAGE = Path(gpusep.__file__).parent
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"
# The keys of Hydra's own Optuna plugin, which is held to an Optuna of 2022.
OPTUNA: dict[str, Any] = {
    "defaults": [{"sampler": "tpe"}, "_self_"],
    "_target_": "optuna",
    "n_trials": 20,
    "n_jobs": 1,
    **dict.fromkeys(("direction", "storage", "study_name", "params")),
}
SAMPLERS: dict[str, dict[str, Any]] = {
    "tpe": {"_target_": "optuna.samplers.TPESampler", "n_startup_trials": 10, "n_ei_candidates": 24},
    "random": {"_target_": "optuna.samplers.RandomSampler"},
}


def built_in_choices() -> dict[tuple[str, str], dict[str, Any]]:
    """The config of each scene, speech source and method, by its group and name."""
    kinds: tuple[Any, ...] = (*SCENES.values(), *SPEECH.values(), *method_classes().values(), Estimates)
    return {(kind.group, kind.name): {"name": kind.name, **option_defaults(kind)} for kind in kinds}


@contextmanager
def hydra_started() -> Iterator[None]:
    with initialize_config_dir(str(CONF), job_name="gpusep", version_base="1.3"):
        store = ConfigStore.instance()  # only now, so that ours take the place of any plugin's
        store.store("run_options", RunOptions.defaults())
        for group in GROUPS:
            store.store(BLANK, {"name": None}, group=group)
        for (group, name), node in built_in_choices().items():
            store.store(name, node, group=group)
        store.store("optuna", OPTUNA, group="hydra/sweeper")
        for name, sampler in SAMPLERS.items():
            store.store(name, sampler | {"seed": 0}, group="hydra/sweeper/sampler")
        yield


def compose(*overrides: str) -> DictConfig:
    """As ``hydra.compose``, which has no multirun mode."""
    loader = GlobalHydra.instance().config_loader()
    try:
        return loader.load_configuration("config", list(overrides), RunMode.MULTIRUN, from_shell=False)
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        raise unknown(group, name, set(error.options or []) - {BLANK}) from error
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        if "Cannot merge DictConfig with ListConfig" in str(error):
            raise InputError(
                f"{str(error).partition(':')[0]}: a sweep has no brackets, as in method: auxiva,ilrma"
            ) from error
        raise InputError(one_line(error.__cause__ or error)) from error


def set_by(*overrides: str) -> dict[str, Any]:
    """What the configs that these choose set, with nothing underneath them."""
    chosen = {override.partition("=")[0] for override in overrides}
    config = plain(compose(*(f"{group}={BLANK}" for group in GROUPS if group not in chosen), *overrides))
    del config["hydra"]
    defaults = plain(OmegaConf.create(RunOptions.defaults())) | dict.fromkeys(GROUPS)
    return {key: value for key, value in flattened(config) if defaults.get(key, ...) != value}


def flattened(config: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """With the keys of the command line."""
    for key, value in config.items():
        if key in (*GROUPS, "metric") and isinstance(value, dict):
            yield from ((key if name == "name" else f"{key}.{name}", one) for name, one in value.items())
        else:
            yield key, value


def plain(config: DictConfig) -> Any:
    return OmegaConf.to_container(config)


def search_path(folder: Path) -> str:
    if not folder.is_dir():
        raise InputError(f"--config-dir {folder} is not a folder")
    return f"hydra.searchpath=[{quoted(f'file://{folder.resolve()}')}]"


def check_not_hidden(folder: Path | None, group: str, name: object) -> None:
    """Hydra looks among gpusep's files first, and would pass over a user's of the same name."""
    file = Path(group, f"{str(name).removesuffix('.yaml')}.yaml")
    if folder and (folder / file).is_file() and (CONF / file).is_file() and not CONF.samefile(folder):
        raise InputError(f"gpusep has its own {group}={name}, which hides {folder / file}: rename yours")


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
