"""``hydra/sweeper=optuna``: searching for the options with the best mean of the first metric."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from hydra.errors import HydraException
from hydra.utils import instantiate

from gpusep.analysis.stats.design import Design
from gpusep.analysis.stats.pooling import weighted_mean
from gpusep.cli.compose import Choices, Sweep
from gpusep.cli.overrides import Interval
from gpusep.errors import InputError, one_line
from gpusep.experiment.cell import Cell, Count
from gpusep.experiment.inputs import check_inputs
from gpusep.experiment.specs import GROUPS, build_cells, kind_of
from gpusep.experiment.study import Finished
from gpusep.metrics.declaration import Metric, plain_name
from gpusep.options import Options, checked
from gpusep.scenes.speech.pool import Pool


class Search:
    """Intervals and a method's lists are searched. Other lists are conditions: each trial runs them all."""

    def __init__(self, sweep: Sweep) -> None:
        try:
            import optuna
        except ImportError as error:
            raise InputError(
                "hydra/sweeper=optuna needs the optuna extra: pip install '.[optuna]'"
            ) from error
        experiment, *others = sweep.experiments
        self.sweep, self.settings, self.pools = sweep, sweep.hydra.config.hydra.sweeper, cache(Pool)
        self.choices = sweep.choices(experiment)
        self.space = {
            key: self._whole_if_need_be(key, values[0]) if isinstance(values[0], Interval) else values
            for key, values in self.choices.items()
            if isinstance(values[0], Interval) or (key.startswith("method") and len(values) > 1)
        }
        if others or not self.space:
            raise InputError(
                "hydra/sweeper=optuna needs one experiment at most, and a key such as KEY='interval(0,1)'"
            )
        for key, values in self.choices.items():
            if key.startswith("metric.") and (len(values) > 1 or isinstance(values[0], Interval)):
                raise InputError(f"a search goes by one score: give {key} one value")
        self.trials = checked("hydra.sweeper.n_trials", self.settings.n_trials, Count)
        self.at_once = checked("hydra.sweeper.n_jobs", self.settings.n_jobs, Count)
        self.first_cells = self._some_cells()
        self.metric = self.first_cells[0].metrics[0]

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.study = optuna.create_study(
            direction=_direction(self.settings.direction, self.metric),
            storage=self.settings.storage,
            study_name=self.settings.study_name,
            load_if_exists=True,
        )
        seed = self.settings.sampler.seed  # a study that goes on must not draw the same again
        try:
            self.study.sampler = instantiate(
                self.settings.sampler, seed=seed if seed is None else seed + len(self.study.trials)
            )
        except HydraException as error:
            raise InputError(f"cannot make hydra.sweeper.sampler: {one_line(error)}") from error

    def run(self, run_cells: Callable[[list[Cell]], Finished]) -> list[Finished]:
        """Trials that are asked for together share their mixtures, and a launcher's jobs."""
        from optuna.trial import TrialState

        rounds = []
        for done in range(0, self.trials, self.at_once):
            trials = [self.study.ask() for _ in range(min(self.at_once, self.trials - done))]
            cells_of = {trial: self._cells_to_try(trial) for trial in trials}
            if cells := [cell for some in cells_of.values() for cell in some]:
                rounds.append(run_cells(cells))
            for trial, own in cells_of.items():
                mean = _mean(rounds[-1].rows_of(own), self.metric) if own else np.nan
                self.study.tell(trial, *((mean,) if np.isfinite(mean) else (None, TrialState.FAIL)))
                print(
                    f"Trial {trial.number}: {self.metric.name} {mean:.4g} with {as_typed(trial.params)}",
                    flush=True,
                )
        return rounds

    def best(self) -> dict[str, Any] | None:
        """In the form of Hydra's plugin."""
        if not any(trial.value is not None for trial in self.study.trials):
            return None
        return {"name": "optuna", "best_params": self.study.best_params, "best_value": self.study.best_value}

    def _cells_to_try(self, trial: Any) -> list[Cell]:
        """Empty where its values do not go together."""
        values = {key: _suggested(trial, key, span) for key, span in self.space.items()}
        try:
            check_inputs(cells := self._cells(values))
        except InputError as error:
            print(f"gpusep: trial {trial.number} cannot be run: {error}", file=sys.stderr)
            return []
        return cells

    def _cells(self, values: dict[str, Any]) -> list[Cell]:
        choices: Choices = self.choices | {key: [value] for key, value in values.items()}
        specs = self.sweep.expanded(choices)
        # An option is for those of the methods that have it.
        kinds = [self._kind("method", choice) for choice in self.choices["method"]]
        own = kind_of("method", specs[0]["method"]).names()
        theirs = {kind.key(name) for kind in kinds for name in kind.names() if name not in own}
        specs = [{key: value for key, value in spec.items() if key not in theirs} for spec in specs]
        return build_cells(specs, self.pools)

    def _some_cells(self) -> list[Cell]:
        """Bad input stops the search before it starts, unless an end or the middle of the space is sound."""
        errors = []
        for share in (0.5, 0, 1):
            try:
                return self._cells({key: _at(share, span) for key, span in self.space.items()})
            except InputError as error:
                errors.append(error)
        raise errors[0]

    def _whole_if_need_be(self, key: str, span: Interval) -> Interval:
        """Hydra makes floats of ``interval(5,50)``."""
        if not span.low < span.high or (span.is_log and span.low <= 0):
            raise InputError(f"the interval of {key} must rise, and from above 0 if it is logarithmic")
        group, _, name = key.rpartition(".")
        kinds = [self._kind(group, choice) for choice in self.choices[group]] if group in GROUPS else []
        if any(kind.is_whole(name) for kind in kinds):
            return Interval(int(np.ceil(span.low)), int(span.high), span.is_log)
        return span

    def _kind(self, group: str, choice: str) -> type[Options]:
        return kind_of(group, self.sweep.preset(group, str(choice))[group])


def _at(share: float, span: Interval | list[Any]) -> Any:
    if isinstance(span, list):
        return span[round(share * (len(span) - 1))]
    return type(span.low)(span.low + share * (span.high - span.low))


def _suggested(trial: Any, key: str, span: Interval | list[Any]) -> Any:
    if isinstance(span, list):
        return trial.suggest_categorical(key, span)
    suggest = trial.suggest_int if isinstance(span.low, int) else trial.suggest_float
    return suggest(key, span.low, span.high, log=span.is_log)


def _direction(given: object, metric: Metric) -> Any:
    direction = given or {True: "maximize", False: "minimize", None: None}[metric.higher_is_better]
    if direction not in ("maximize", "minimize"):
        raise InputError(
            f"say which way {metric.name} is better: hydra.sweeper.direction=maximize or minimize"
        )
    return direction


def _mean(rows: pd.DataFrame, metric: Metric) -> float:
    """Of the last stage, with failures counted as comparisons count them: no trial wins by failing."""
    name = metric.name if metric.name in rows else plain_name(metric.name)
    if name not in rows or rows[name].isna().all():
        return np.nan
    design = Design(rows[rows["final"]])
    (column,) = design.columns_of(name)
    penalised, weights = np.hstack([(s.penalised[:, column], s.weights[:, column]) for s in design.samples])
    return float(weighted_mean(penalised, weights))


def as_typed(values: dict[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in values.items())
