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
from gpusep.experiment.identity import as_data
from gpusep.experiment.inputs import check_inputs, without_effect
from gpusep.experiment.provenance import recipe_of
from gpusep.experiment.specs import build_cells
from gpusep.experiment.study import Finished, run_cells
from gpusep.io.files import digest
from gpusep.store.folder import ResultFolder
from gpusep.store.naming import earlier_versions


def main(arguments: Namespace) -> int:
    with hydra_started():
        sweep = Sweep(arguments)
        specs = sweep.specs()
        outs = dict.fromkeys(spec["out"] for spec in specs)
        studies = {out: build_cells([s for s in specs if s["out"] == out]) for out in outs}
        every_cell = [cell for cells in studies.values() for cell in cells]
        if arguments.cfg:
            print(
                "---\n".join(OmegaConf.to_yaml(as_data(c.config | c.run.values())) for c in every_cell),
                end="",
            )
            return 0
        for note in [*check_inputs(every_cell), *without_effect(every_cell), *sweep.notes]:
            print(note, flush=True)
        return max(_run(sweep, cells, out, arguments.argv) for out, cells in studies.items())


def _run(sweep: Sweep, cells: list[Cell], out: str | None, argv: list[str]) -> int:
    # The same command finds the same folder, and so resumes.
    folder = ResultFolder(out or Path("runs", digest([recipe_of(cell).cell_id for cell in cells])[:8]))
    start = time.perf_counter()
    finished = run_cells(
        cells,
        folder,
        launcher_for(sweep.hydra_config(folder.path)),
        command=["gpusep", *argv],
        on_wait=lambda: print(f"Waiting for another run that is using {folder.path}.", flush=True),
    )
    return _summarise(finished, folder, time.perf_counter() - start)


def _summarise(finished: Finished, folder: ResultFolder, seconds: float) -> int:
    table, left = finished.rows, finished.left
    if len(table):
        print(f"\n{printed_means(table)}\n")
    failed = table[table["status"] == "failed"].drop_duplicates(["cell", "mixture"])
    wanted = sum(cell.mixtures for cell in finished.cells.values())
    print(
        f"{len(finished.cells)} cell(s), {wanted} mixtures: {max(0, finished.planned - left)} computed in "
        f"{seconds:.1f} s, {wanted - finished.planned} already there, {len(failed)} failed."
    )
    if finished.gathered.unfinished:
        print(f"{len(finished.gathered.unfinished)} cell(s) in the folder are unfinished or damaged.")
    if earlier := earlier_versions(finished.gathered.table):
        print(earlier)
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
