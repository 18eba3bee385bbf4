"""``gpusep export``."""

from argparse import Namespace
from pathlib import Path

from gpusep.cli.compose import Sweep
from gpusep.cli.configs import hydra_started
from gpusep.errors import InputError
from gpusep.experiment.exchange import export
from gpusep.experiment.inputs import check_inputs
from gpusep.experiment.specs import build_cells


def main(arguments: Namespace) -> int:
    arguments.overrides.append("method=unprocessed")
    with hydra_started():
        sweep = Sweep(arguments)
        specs = sweep.specs()
        if sweep.hydra.needs_a_launcher or sweep.hydra.is_search:
            raise InputError("export runs no jobs, so it takes no launcher, sweeper or callbacks")
    cell, *others = build_cells(
        [{k: v for k, v in spec.items() if "method." not in k} | {"training": None} for spec in specs]
    )
    if others or cell.run.out is None:
        raise InputError("export writes one scene, not a sweep, and needs out=DIR")
    if cell.scene.setup().per_bin:
        raise InputError("scene.mixing=per_bin makes no waveforms to export")
    out = Path(cell.run.out).expanduser()
    if out.is_file() or any(out.glob("*")):
        raise InputError(f"{out} is not an empty folder: export overwrites nothing")
    print(*check_inputs([cell], are_scored=False), sep="\n")
    export(cell, out)
    print(f"Wrote {cell.mixtures} mixtures to {out / 'mix'}, and their sources beside it.")
    return 0
