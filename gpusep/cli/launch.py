"""Handing a sweep's units to one of Hydra's launchers."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import torch
from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.utils import JobStatus
from hydra.types import HydraContext
from omegaconf import DictConfig

from gpusep.errors import one_line
from gpusep.experiment.plan import WorkUnit
from gpusep.experiment.runner import run_here
from gpusep.experiment.specs import build_cells
from gpusep.experiment.study import Launch
from gpusep.store.folder import ResultFolder, read_shard

Job = list[tuple[list[dict[str, Any]], range]]  # each unit's cells, and its mixtures


def launcher_for(config: DictConfig) -> Launch:
    name = config.hydra.launcher._target_.rpartition(".")[2]
    return run_here if name == "BasicLauncher" else partial(_launch, config, name)


def _launch(config: DictConfig, name: str, units: list[WorkUnit], folder: ResultFolder) -> list[str]:
    """A scheduler gets a job for each unit. This machine gets one for each GPU, or else core."""
    count, threads = len(units), None
    if name in ("JoblibLauncher", "LocalLauncher"):
        cores, asked = torch.get_num_threads(), config.hydra.launcher.get("n_jobs", -1)
        gpus = 0 if units[0].cells[0].run.device == "cpu" else torch.cuda.device_count()
        count = min(count, asked if asked > 0 else gpus or cores)
        threads = max(1, cores // count)
    jobs = [
        [([cell.spec for cell in unit.cells], unit.mixtures) for unit in units[number::count]]
        for number in range(count)
    ]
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


def _work(jobs: list[Job], home: Path, out: Path, threads: int | None, config: DictConfig) -> list[str]:
    os.chdir(home)
    if threads:
        torch.set_num_threads(threads)
    if torch.cuda.is_available():
        torch.cuda.set_device(config.job % torch.cuda.device_count())
    folder, units = ResultFolder(out), []
    for specs, mixtures in jobs[config.job]:
        cells = build_cells(specs)
        start = min(_first_missing(folder, cell.id, mixtures) for cell in cells)
        if left := range(start, mixtures.stop):
            units.append(WorkUnit(cells, left))
    return run_here(units, folder)


def _first_missing(folder: ResultFolder, cell: str, mixtures: range) -> int:
    """A job that was requeued goes on from what it stored."""
    start = mixtures.start
    for path in folder.shard_paths(cell):
        if path.name.startswith(f"{start:08d}-") and (shard := read_shard(path)):
            start = shard.mixtures.stop
    return start
