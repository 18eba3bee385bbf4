"""``gpusep run``."""

import shlex
import sys
import time
from argparse import Namespace
from pathlib import Path

from omegaconf import OmegaConf

from gpusep.analysis.stats.means import printed_means
from gpusep.cli.compose import Sweep, hydra_started
from gpusep.cli.launch import launcher_for
from gpusep.experiment.cell import Cell
from gpusep.experiment.plan import check_inputs
from gpusep.experiment.specs import build_cells
from gpusep.experiment.study import Finished, run_cells
from gpusep.io.files import digest
from gpusep.store.folder import ResultFolder


def main(arguments: Namespace) -> int:
    with hydra_started():
        sweep = Sweep(arguments)
        specs = sweep.specs()
        outs = dict.fromkeys(spec["out"] for spec in specs)
        studies = {out: build_cells([s for s in specs if s["out"] == out]) for out in outs}
        every_cell = [cell for cells in studies.values() for cell in cells]
        if arguments.cfg:
            print("---\n".join(OmegaConf.to_yaml(c.config | c.run.values()) for c in every_cell), end="")
            return 0
        for note in check_inputs(every_cell):
            print(note, flush=True)
        return max(_run(sweep, cells, out, arguments.argv) for out, cells in studies.items())


def _run(sweep: Sweep, cells: list[Cell], out: str | None, argv: list[str]) -> int:
    # The same command finds the same folder, and so resumes.
    folder = ResultFolder(out or Path("runs", digest([cell.id for cell in cells])[:8]))
    start = time.perf_counter()
    finished = run_cells(
        cells,
        folder,
        launcher_for(sweep.hydra_config(folder.path)),
        command=["gpusep", *argv],
        on_wait=lambda: print(f"Waiting for another run that is using {folder.path}.", flush=True),
    )
    return _summarise(finished, cells, folder, time.perf_counter() - start)


def _summarise(finished: Finished, cells: list[Cell], folder: ResultFolder, seconds: float) -> int:
    asked = {cell.id: cell.mixtures for cell in cells}
    table = finished.gathered.table
    table = table[table["cell"].isin(asked)]
    if len(table):
        print(f"\n{printed_means(table)}\n")
    failed = table[table["status"] == "failed"].drop_duplicates(["cell", "mixture"])
    stored = table.drop_duplicates(["cell", "mixture"])
    wanted = sum(asked.values())
    left = wanted - int((stored["mixture"] < stored["cell"].map(asked)).sum())
    print(
        f"{len(cells)} cell(s), {wanted} mixtures: {finished.computed - left} computed in {seconds:.1f} s, "
        f"{wanted - finished.computed} already there, {len(failed)} failed."
    )
    if finished.gathered.unfinished:
        print(f"{len(finished.gathered.unfinished)} cell(s) in the folder are unfinished or stale.")
    print(f"Next: {shlex.join(['gpusep', 'report', str(folder.path)])}")
    if len(failed):
        print(f"gpusep: {len(failed)} mixture(s) failed: {failed['error'].iloc[0]}", file=sys.stderr)
    if finished.stopped:
        print(f"gpusep: {left} mixture(s) were not run: {finished.stopped[0]}", file=sys.stderr)
    return int(bool(len(failed) or finished.stopped))
