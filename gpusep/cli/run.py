"""``gpusep run``."""

import shlex
import sys
import time
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf

from gpusep.analysis.stats.means import printed_means
from gpusep.cli.compose import Spec, Sweep
from gpusep.cli.configs import hydra_started, quoted
from gpusep.cli.launch import launching
from gpusep.cli.search import Search, as_typed
from gpusep.errors import InputError
from gpusep.experiment.cell import Cell
from gpusep.experiment.estimates import what_was_done
from gpusep.experiment.identity import as_data
from gpusep.experiment.inputs import check_inputs, without_effect
from gpusep.experiment.provenance import recipe_of
from gpusep.experiment.specs import GROUPS, build_cells
from gpusep.experiment.study import Finished, run_cells
from gpusep.experiment.training import training_cautions, what_training_chose
from gpusep.io.files import atomically, digest
from gpusep.io.usercode.code import names_a_file
from gpusep.store.folder import ResultFolder
from gpusep.store.naming import earlier_versions


def main(arguments: Namespace) -> int:
    with hydra_started():
        sweep = Sweep(arguments)
        if arguments.info or arguments.cfg == "hydra":
            return _show_hydra(sweep, arguments.info)
        search = Search(sweep) if sweep.hydra.is_search else None
        studies = {search.first_cells[0].run.out: search.first_cells} if search else _by_folder(sweep.specs())
        every_cell = [cell for cells in studies.values() for cell in cells]
        if arguments.cfg:
            configs = (OmegaConf.to_yaml(as_data(_every_option(cell))) for cell in every_cell)
            print("---\n".join(configs), end="")
            return _show_hydra(sweep, None) if arguments.cfg == "all" else 0
        start = time.perf_counter()
        trained = [*what_training_chose(every_cell), *training_cautions(every_cell)]
        for note in [*check_inputs(every_cell), *without_effect(every_cell), *trained, *sweep.notes]:
            print(note, flush=True)
        checking = (time.perf_counter() - start) / len(studies)
        return max(
            _run(sweep, search, cells, out, arguments.argv, checking) for out, cells in studies.items()
        )


def _every_option(cell: Cell) -> dict[str, Any]:
    of_metrics = {name: value for metric in cell.metrics for name, value in metric.options.values().items()}
    return cell.config | cell.run.values() | {"metric": of_metrics}


def _by_folder(specs: list[Spec]) -> dict[str | None, list[Cell]]:
    outs = dict.fromkeys(spec["out"] for spec in specs)
    return {out: build_cells([spec for spec in specs if spec["out"] == out]) for out in outs}


def _show_hydra(sweep: Sweep, info: str | None) -> int:
    if info and (hydra := GlobalHydra.instance().hydra):
        chosen = {key: str(values[0]) for key, values in sweep.typed.items() if key in GROUPS}
        groups = (f"{key}={quoted(name)}" for key, name in chosen.items() if not names_a_file(name))
        hydra.show_info(info, "config", [*groups, *sweep.hydra.overrides])
    else:
        print(OmegaConf.to_yaml({"hydra": sweep.hydra.config.hydra}), end="")
    return 0


def _run(
    sweep: Sweep, search: Search | None, cells: list[Cell], out: str | None, argv: list[str], checking: float
) -> int:
    """``checking`` is the seconds that its rooms and speech have taken so far."""
    # The same command finds the same folder, and so resumes.
    folder = ResultFolder(out or Path("runs", digest([recipe_of(cell).cell_id for cell in cells])[:8]))
    start = time.perf_counter() - checking
    with launching(sweep.hydra, folder.path, sweep.is_multirun(sweep.experiments[0])) as launch:
        run = partial(
            run_cells,
            folder=folder,
            launch=launch,
            command=["gpusep", *argv],
            on_wait=lambda: print(f"Waiting for another run that is using {folder.path}.", flush=True),
        )
        rounds = search.run(run) if search else [run(cells)]
    if not rounds:
        raise InputError("no trial could be run")
    status = _summarise(Finished.together(rounds), folder, time.perf_counter() - start)
    return max(status, _say_best(search, folder)) if search else status


def _say_best(search: Search, folder: ResultFolder) -> int:
    if not (best := search.best()):
        print(f"gpusep: no trial gave a score for {search.metric.name}", file=sys.stderr)
        return 1
    with atomically(folder.path / "optimization_results.yaml") as file:
        OmegaConf.save(best, file)
    print(f"Best: {search.metric.name} {best['best_value']:.4g} with {as_typed(best['best_params'])}")
    print("That was chosen on these mixtures: report it on other talkers, as speech.split=dev and test give.")
    return 0


def _summarise(finished: Finished, folder: ResultFolder, seconds: float) -> int:
    table, left = finished.rows, finished.left
    if len(table):
        print(f"\n{printed_means(table)}\n")
    failed = table[table["status"] == "failed"].drop_duplicates(["cell", "mixture"])
    wanted = sum(cell.mixtures for cell in finished.cells.values())
    print(
        f"{len(finished.cells)} cell(s), {wanted} mixtures: {max(0, finished.planned - left)} computed in "
        f"{seconds:.1f} s, {max(0, wanted - finished.planned)} already there, {len(failed)} failed."
    )
    if finished.gathered.unfinished:
        print(f"{len(finished.gathered.unfinished)} cell(s) in the folder are unfinished or damaged.")
    if earlier := earlier_versions(finished.gathered.table):
        print(earlier)
    for sentence in what_was_done(table):
        print(sentence)
    print(f"Next: {shlex.join(['gpusep', 'report', str(folder.path)])}")

    complaints = list(finished.broken_metrics())
    if len(failed):
        complaints.append(f"{len(failed)} mixture(s) failed: {failed['error'].iloc[0]}")
    if finished.stopped:
        complaints.append(f"{left} mixture(s) were not run: {finished.stopped[0]}")
    elif left:
        complaints.append(f"{left} mixture(s) failed this time, and keep only their earlier scores")
    for complaint in complaints:
        print(f"gpusep: {complaint}", file=sys.stderr)
    return int(bool(complaints))
