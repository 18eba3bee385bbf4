"""Handing a sweep's units to one of Hydra's launchers."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from functools import cache, partial
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

import torch
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import HydraContext
from hydra.utils import instantiate
from omegaconf import DictConfig
from tqdm import tqdm

from gpusep.cli.hydra_settings import HydraSettings
from gpusep.errors import InputError, one_line
from gpusep.experiment.plan import Holdings, Job, WorkUnit, work_units
from gpusep.experiment.provenance import recipe_of
from gpusep.experiment.runner import run_here
from gpusep.experiment.specs import build_cells
from gpusep.experiment.study import Launch
from gpusep.runtime.memory import take_over_process
from gpusep.runtime.signals import pass_on_if_signalled
from gpusep.scenes.speech.pool import Pool
from gpusep.store.folder import ResultFolder, StoredCell

MAX_ARRAY_SIZE = 1000  # Slurm's default


class Assignment(NamedTuple):
    """A unit of work as plain data, for a worker to plan again."""

    specs: dict[str, dict[str, Any]]  # by cell id
    mixtures: range
    asked_at: float


@dataclass(frozen=True)
class Workplace:
    """What a worker takes over from the command that launched it."""

    home: Path
    out: Path
    threads: int | None = None
    environment: tuple[tuple[str, str | None], ...] = ()


class Callbacks:
    """A user's ``hydra.callbacks``. Hydra's own class is private, and only warns where one raises."""

    def __init__(self, config: DictConfig) -> None:
        try:
            self.callbacks = [instantiate(callback) for callback in config.hydra.callbacks.values()]
        except HydraException as error:
            raise InputError(f"cannot make hydra.callbacks: {one_line(error)}") from error

    def notify(self, event: str, **arguments: Any) -> None:
        for callback in reversed(self.callbacks) if event.endswith("end") else self.callbacks:
            getattr(callback, event, dict)(**arguments)

    def on_job_start(self, **arguments: Any) -> None:
        self.notify("on_job_start", **arguments)

    def on_job_end(self, **arguments: Any) -> None:
        self.notify("on_job_end", **arguments)


@contextmanager
def launching(hydra: HydraSettings, out: Path, is_multirun: bool) -> Iterator[Launch]:
    """How to run units, between the callbacks for the start and the end of a command."""
    if not hydra.needs_a_launcher:
        yield partial(run_here, on_failure=_complain)
        return
    config, kind = hydra.for_launcher(out), "multirun" if is_multirun else "run"
    callbacks = Callbacks(config)
    callbacks.notify(f"on_{kind}_start", config=config, config_name="config")
    try:
        yield partial(_launch, config, callbacks)
    finally:
        callbacks.notify(f"on_{kind}_end", config=config, config_name="config")


def _launch(config: DictConfig, callbacks: Any, units: list[WorkUnit], folder: ResultFolder) -> list[str]:
    count, task = _divided(config.hydra.launcher, units, folder)
    launcher = Plugins.instance().instantiate_launcher(
        hydra_context=HydraContext(GlobalHydra.instance().config_loader(), callbacks),
        task_function=task,
        config=config,
    )
    try:  # each job composes again, and needs the experiment for its hydra.* settings
        returned = launcher.launch([[*config.hydra.overrides.task, f"+job={n}"] for n in range(count)], 0)
    except RuntimeError as error:  # submitit's way to say that a job was killed
        pass_on_if_signalled(error)
        more_time = "with a larger hydra.launcher.timeout_min if time ran out"
        return [f"a job ended early; the same command goes on, {more_time} ({one_line(error)[:300]})"]
    stopped: list[str] = []
    for job in returned:
        try:
            with redirect_stderr(StringIO()):  # where Hydra lists the failed job's overrides
                stopped += job.return_value
        except Exception as error:
            stopped.append(one_line(error))
    return stopped


def _divided(
    launcher: DictConfig, units: list[WorkUnit], folder: ResultFolder
) -> tuple[int, Callable[[DictConfig], list[str]]]:
    """How many jobs, and what each does. This machine gets one for each GPU, or else core."""
    name, place = launcher._target_.rpartition(".")[2], Workplace(Path.cwd(), folder.path)
    if name == "BasicLauncher":
        return 1, lambda _: run_here(units, folder, _complain)
    count = len(units)
    if name == "SlurmLauncher":
        count = min(count, launcher.array_parallelism, MAX_ARRAY_SIZE)
    elif name in ("JoblibLauncher", "LocalLauncher"):
        cores, asked = torch.get_num_threads(), launcher.get("n_jobs") or launcher.get("gpus_per_node") or -1
        gpus = 0 if units[0].jobs[0].cell.run.device == "cpu" else torch.cuda.device_count()
        count = min(count, asked if asked > 0 else gpus or cores)
        # submitit hides every GPU, or shows the machine's first ones, whichever this command was given.
        visible = ("CUDA_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES"))
        place = Workplace(place.home, place.out, max(1, cores // count), (visible,))
    if "signal_delay_s" in launcher and launcher.signal_delay_s >= 60 * launcher.timeout_min:
        launcher.signal_delay_s = 15 * launcher.timeout_min  # or the job is killed, and never requeued
    jobs = [[_assignment(unit) for unit in units[number::count]] for number in range(count)]
    return count, partial(_work, jobs, place)


def _assignment(unit: WorkUnit) -> Assignment:
    return Assignment(
        {job.id: job.cell.spec for job in unit.jobs}, unit.mixtures, unit.jobs[0].recipe.asked_at
    )


def _work(jobs: list[list[Assignment]], place: Workplace, config: DictConfig) -> list[str]:
    """A job that was requeued finds what it stored, and goes on from there."""
    os.chdir(place.home)
    for variable, value in place.environment:
        os.environ.pop(variable, None)
        os.environ.update({} if value is None else {variable: value})
    take_over_process()
    if place.threads:
        torch.set_num_threads(place.threads)
    if torch.cuda.is_available():
        torch.cuda.set_device(config.job % torch.cuda.device_count())
    folder, needs, pools = ResultFolder(place.out), list[tuple[Job, range]](), cache(Pool)
    for specs, mixtures, asked_at in jobs[config.job]:
        for name, cell in zip(specs, build_cells(list(specs.values()), pools), strict=True):
            recipe = recipe_of(cell, asked_at)
            stored = StoredCell([folder.record(name)], {recipe.listing: recipe}, within=mixtures)
            needs += Holdings(cell, recipe, stored).outstanding(mixtures, cell.run.retry)
    return run_here(work_units(needs), folder, _complain)


def _complain(failure: str) -> None:
    tqdm.write(f"gpusep: {failure}", sys.stderr)
