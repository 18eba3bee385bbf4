"""From flat specifications such as ``{"method": "auxiva", "scene.rt60": 0.2}`` to checked cells."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from itertools import product
from math import prod
from typing import Any

from gpusep.errors import InputError, unknown
from gpusep.experiment.cell import Cell, RunOptions
from gpusep.experiment.exchange import Estimates
from gpusep.methods.user import method_from
from gpusep.metrics.user import metric_from
from gpusep.options import Options
from gpusep.runtime.devices import choose_device
from gpusep.scenes.pool import Pool
from gpusep.scenes.registry import SCENES
from gpusep.scenes.speech import SPEECH
from gpusep.store.columns import RESERVED

Spec = Mapping[str, Any]
GROUPS = {"scene": "room", "speech": "demo", "method": "multistage"}
MAX_CELLS = 20_000

open_pool = lru_cache(maxsize=None)(Pool)


def combinations(choices: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    if not 0 < (count := prod(map(len, choices.values()))) <= MAX_CELLS:
        raise InputError(f"a sweep must have 1 to {MAX_CELLS:,} cells, this one has {count:,}")
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def build_cells(specs: Sequence[Spec]) -> list[Cell]:
    """The distinct cells. An option applies where it exists, and is refused if it exists nowhere."""
    kinds = [{group: kind_of(group, spec.get(group, GROUPS[group])) for group in GROUPS} for spec in specs]
    known = {*GROUPS, *RunOptions.names()}
    known |= {
        kind.key(name) for kind in {k for some in kinds for k in some.values()} for name in kind.names()
    }
    for key in dict.fromkeys(key for spec in specs for key in spec):
        if key not in known:
            raise _unknown_key(key, known)

    resolved = cache(lambda options: options.resolve())
    cells: dict[str, Cell] = {}
    for spec, kind in zip(specs, kinds, strict=True):
        own = {k: v for k, v in spec.items() if k in GROUPS or k in RunOptions.names()}
        parts: dict[str, Any] = {}
        for group, options in kind.items():
            given = {n: spec[options.key(n)] for n in options.names() if options.key(n) in spec}
            own |= {options.key(name): value for name, value in given.items()}
            parts[group] = options.build(given)
        run = RunOptions(**{name: spec[name] for name in RunOptions.names() if name in spec})
        scene = resolved(parts["scene"])
        cell = Cell(
            scene,
            resolved(parts["speech"]) if scene.uses_speech else None,
            parts["method"].resolve(scene.setup()),
            tuple(map(metric_from, run.metrics)),
            run,
            own,
        )
        _check(cell)
        cells[cell.id] = _merged(cells[cell.id], cell) if cell.id in cells else cell
    return list(cells.values())


def kind_of(group: str, choice: Any) -> type[Options]:
    if group == "method":
        return Estimates if choice == Estimates.name else method_from(choice)
    table: Mapping[str, type[Options]] = SCENES if group == "scene" else SPEECH
    if choice not in table:
        raise unknown(group, choice, table)
    return table[choice]


def _unknown_key(key: str, known: Iterable[str]) -> InputError:
    """Suggests ``scene.rt60`` for a bare ``rt60`` too."""
    group, _, name = key.rpartition(".")
    if elsewhere := sorted(k for k in known if k.rpartition(".")[2] == name):
        return InputError(f"unknown key {key!r}: did you mean {elsewhere[0]}?")
    near = [k for k in known if k.rpartition(".")[0] == group]
    return unknown(f"key for the chosen {group}" if group in GROUPS else "key", key, near or known)


def _check(cell: Cell) -> None:
    choose_device(cell.run.device)
    cell.method.check_length(cell.scene.setup(), cell.scene.longest())
    names = [metric.name for metric in cell.metrics]
    if not names or len(set(names)) < len(names) or set(names) & {*RESERVED, *cell.columns()}:
        raise InputError(f"metrics must have names of their own, unlike any other column; got {names}")
    if cell.run.reference == "early" and not cell.scene.uses_speech:
        raise InputError("reference=early needs room responses, which scene=files does not have")


def _merged(first: Cell, second: Cell) -> Cell:
    """Two specifications of one cell: it is run once, for all that either asks."""
    if type(first.method) is not type(second.method):
        raise InputError(f"two different methods are both named {first.method.name}: rename one")
    if (first.run.device, first.run.batch_size) != (second.run.device, second.run.batch_size):
        raise InputError("device and batch_size do not change a cell: give each its own out folder")
    most: dict[str, Any] = {
        "mixtures": max(first.mixtures, second.mixtures),
        "metrics": tuple(dict.fromkeys(first.run.metrics + second.run.metrics)),
        "examples": max(first.run.examples, second.run.examples),
        "verify": max(first.run.verify, second.run.verify),
    }
    run = replace(first.run, **most)
    return replace(first, run=run, spec=first.spec | most, metrics=tuple(map(metric_from, run.metrics)))
