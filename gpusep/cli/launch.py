"""Handing a sweep's units to one of Hydra's launchers."""

import os
import sys
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.utils import JobStatus
from hydra.types import HydraContext
from omegaconf import DictConfig
from tqdm import tqdm

from gpusep.errors import one_line
from gpusep.experiment.plan import Holdings, Job, WorkUnit, work_units
from gpusep.experiment.provenance import recipe_of
from gpusep.experiment.runner import run_here
from gpusep.experiment.specs import build_cells
from gpusep.experiment.study import Launch
from gpusep.runtime.memory import take_over_process
from gpusep.scenes.pool import Pool
from gpusep.store.folder import ResultFolder, StoredCell


class Assignment(NamedTuple):
    """A unit of work as plain data, for a worker to plan again."""

    specs: dict[str, dict[str, Any]]  # by cell id
    mixtures: range
    asked_at: float


def launcher_for(config: DictConfig) -> Launch:
    name = config.hydra.launcher._target_.rpartition(".")[2]
    return (
        partial(run_here, on_failure=_complain) if name == "BasicLauncher" else partial(_launch, config, name)
    )


def _launch(config: DictConfig, name: str, units: list[WorkUnit], folder: ResultFolder) -> list[str]:
    """A scheduler gets a job for each unit. This machine gets one for each GPU, or else core."""
    count, threads = len(units), None
    if name in ("JoblibLauncher", "LocalLauncher"):
        cores, asked = torch.get_num_threads(), config.hydra.launcher.get("n_jobs", -1)
        gpus = 0 if units[0].jobs[0].cell.run.device == "cpu" else torch.cuda.device_count()
        count = min(count, asked if asked > 0 else gpus or cores)
        threads = max(1, cores // count)
    jobs = [[_assignment(unit) for unit in units[number::count]] for number in range(count)]
    launcher = Plugins.instance().instantiate_launcher(
        hydra_context=HydraContext(GlobalHydra.instance().config_loader(), Callbacks(config)),
        task_function=partial(_work, jobs, Path.cwd(), folder.path, threads),
        config=config,
    )
    stopped: list[str] = []
    for returned in launcher.launch([[f"+job={number}"] for number in range(count)], 0):
        failed = returned.status != JobStatus.COMPLETED
        stopped += [one_line(returned._return_value)] if failed else returned.return_value
    return stopped


def _assignment(unit: WorkUnit) -> Assignment:
    return Assignment(
        {job.id: job.cell.spec for job in unit.jobs}, unit.mixtures, unit.jobs[0].recipe.asked_at
    )


def _work(
    jobs: list[list[Assignment]], home: Path, out: Path, threads: int | None, config: DictConfig
) -> list[str]:
    """A job that was requeued finds what it stored, and goes on from there."""
    os.chdir(home)
    take_over_process()
    if threads:
        torch.set_num_threads(threads)
    if torch.cuda.is_available():
        torch.cuda.set_device(config.job % torch.cuda.device_count())
    folder, needs, pools = ResultFolder(out), list[tuple[Job, range]](), cache(Pool)
    for specs, mixtures, asked_at in jobs[config.job]:
        for name, cell in zip(specs, build_cells(list(specs.values()), pools), strict=True):
            recipe = recipe_of(cell, asked_at)
            stored = StoredCell([folder.record(name)], {recipe.listing: recipe}, within=mixtures)
            needs += Holdings(cell, recipe, stored).outstanding(mixtures, cell.run.retry)
    return run_here(work_units(needs), folder, _complain)


def _complain(failure: str) -> None:
    tqdm.write(f"gpusep: {failure}", sys.stderr)
