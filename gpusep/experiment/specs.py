"""From flat specifications such as ``{"method": "auxiva", "scene.rt60": 0.2}`` to checked cells."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from math import prod
from typing import Any

from gpusep.errors import InputError, unknown
from gpusep.experiment.cell import Cell, RunOptions
from gpusep.experiment.estimates import Estimates
from gpusep.experiment.identity import Settled, as_data, settled
from gpusep.experiment.provenance import method_code
from gpusep.experiment.training import Training
from gpusep.io.files import digest
from gpusep.methods.base import Method
from gpusep.methods.pipeline import Dereverberation, Pipeline
from gpusep.methods.user import method_from
from gpusep.metrics.declaration import Metric, plain_name
from gpusep.metrics.registry import metric_options, option_need
from gpusep.metrics.user import metric_from
from gpusep.options import Options, RecordingSetup, checked
from gpusep.runtime.devices import choose_device
from gpusep.scenes.kinds import SCENES
from gpusep.scenes.scene import Scene
from gpusep.scenes.speech.corpora import SPEECH, Demo, Speech
from gpusep.scenes.speech.pool import Pool
from gpusep.store.columns import RESERVED, SCENE_OPTIONS

Spec = Mapping[str, Any]
GROUPS = {"scene": "room", "speech": "demo", "method": "multistage"}
MAX_CELLS = 20_000


def combinations(choices: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    if not 0 < (count := prod(map(len, choices.values()))) <= MAX_CELLS:
        raise InputError(f"a sweep must have 1 to {MAX_CELLS:,} cells, this one has {count:,}")
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def build_cells(specs: Sequence[Spec], pools: Callable[[Speech], Pool] | None = None) -> list[Cell]:
    """The distinct cells. An option applies where it exists, and is refused if it exists nowhere."""
    kind_once, metric_once = _once(kind_of), _once(partial(metric_from, stored=True))
    kinds = [{group: kind_once(group, spec.get(group, GROUPS[group])) for group in GROUPS} for spec in specs]
    known = {*GROUPS, *RunOptions.names(), *(f"metric.{name}" for name in metric_options())}
    for kind in {kind for some in kinds for kind in some.values()}:
        known |= set(map(kind.key, option_defaults(kind)))
    for key in dict.fromkeys(key for spec in specs for key in spec):
        if key not in known:
            raise _unknown_key(key, known)

    settle = cache(partial(settled, resolve=cache(lambda options: options.resolve())))
    pools = pools or cache(Pool)
    training = cache(Training)

    def built(spec: Spec, kind: dict[str, Any]) -> Cell:
        folder, spec = checked("training", spec.get("training"), str | None), {**spec, "training": None}
        cell = _cell(spec, kind, settle, metric_once, pools)
        if folder is None:
            return cell
        tuned = training(folder).tuned(cell)
        spec |= {f"method.{name}": value for name, value in tuned.options.items()}
        try:
            return replace(_cell(spec, kind, settle, metric_once, pools), tuned=tuned)
        except InputError as error:
            raise InputError(f"{error}: {tuned.said}") from error

    return distinct(map(built, specs, kinds), _as_typed)


def distinct(cells: Iterable[Cell], key: Callable[[Cell], str]) -> list[Cell]:
    found: dict[str, Cell] = {}
    for cell in cells:
        name = key(cell)
        found[name] = _merged(found[name], cell) if name in found else cell
    return list(found.values())


def option_defaults(kind: type[Options]) -> dict[str, Any]:
    """All that can be set for it: a method's include those of the steps around it."""
    return Pipeline.defaults(kind) if issubclass(kind, Method) else kind.defaults()


def _cell(
    spec: Spec,
    kinds: dict[str, Any],
    settle: Callable[[Options], Settled[Any]],
    metric_of: Callable[[Any], Metric],
    pools: Callable[[Speech], Pool],
) -> Cell:
    given = {
        group: {name: spec[kind.key(name)] for name in option_defaults(kind) if kind.key(name) in spec}
        for group, kind in kinds.items()
    }
    own = {key: value for key, value in spec.items() if key in GROUPS or key in RunOptions.names()}
    run = RunOptions(**{name: value for name, value in own.items() if name not in GROUPS})
    listed, ignored = _with_options(run.metrics, spec, metric_of)
    run, own = replace(run, metrics=listed), own | {"metrics": listed}
    own |= {f"{group}.{name}": value for group in GROUPS for name, value in given[group].items()}

    speech = settle(kinds["speech"].build(given["speech"]))
    if speech.options.excerpts == "utterances":
        for name in given["scene"].keys() & {"duration", "overlap"}:
            if as_data(given["scene"].pop(name)) != as_data(kinds["scene"].defaults()[name]):
                ignored[f"scene.{name}"] = "whole utterances decide it"
    scene = settle(kinds["scene"].build(given["scene"]))
    setup, method = _setup(scene.options, run.reference), Pipeline.build(kinds["method"], given["method"])
    if not scene.options.uses_speech:
        unused = ["seed"] * bool(run.seed) + ["speech"] * (speech.options != Demo())
        run, ignored = replace(run, seed=0), ignored | dict.fromkeys(unused, "scene=files is mixed already")
    if isinstance(method.separator, Estimates) and method.dereverberation.wpe:
        method = replace(method, dereverberation=Dereverberation())
        ignored["method.wpe"] = "method=estimates is separated already"
    before = settled(method.dereverberation, lambda step: step.resolve(setup))
    separator = settled(method.separator, lambda step: step.resolve(setup))
    after = settled(method.beamforming, lambda step: step.resolve(setup))

    cell = Cell(
        scene.options,
        speech.options if scene.options.uses_speech else None,
        Pipeline(before.options, separator.options, after.options),
        tuple(map(metric_of, run.metrics)),
        run,
        own,
        {
            "scene": scene.departures,
            "speech": speech.departures,
            "method": before.departures | separator.departures | after.departures,
        },
        ignored | scene.ignored | before.ignored | separator.ignored | after.ignored,
        pools,
    )
    _check(cell)
    return cell


def _with_options(
    asked: Sequence[Any], spec: Spec, metric_of: Callable[[Any], Metric]
) -> tuple[tuple[Any, ...], dict[str, str]]:
    """Each metric with its own options, and its floor after it; and the options that none of them takes."""
    given = {name: spec[key] for name in metric_options() if (key := f"metric.{name}") in spec}
    listed, floors, idle = [], [], set(given)
    for choice in asked:
        metric = metric_of(choice)
        own = metric.options.departures() | metric.open_to(given)
        listed.append({"name": plain_name(metric.name), **own} if own else choice)
        floors += [{"name": metric.floor, **own}] if metric.floor else []
        idle -= metric.open_to(given).keys()
    names = {metric_of(choice).name for choice in listed}
    listed += [floor for floor in floors if metric_of(floor).name not in names]
    return tuple(listed), {f"metric.{name}": option_need(name) for name in idle}


def _setup(scene: Scene, reference: str) -> RecordingSetup:
    setup, references = scene.setup(), scene.references()
    if reference not in references:
        raise InputError(f"this scene has no reference={reference}, only {' and '.join(references)}")
    return replace(setup, is_scored_at_mic_0=references[reference] < setup.channels)


def _as_typed(cell: Cell) -> str:
    """Tells cells apart without opening their audio."""
    code = method_code(cell)
    return digest(cell.method.name, as_data(cell.config), code and code.file)


def _once[T](function: Callable[..., T]) -> Callable[..., T]:
    """As ``cache``, for users' objects, which need not be hashable."""
    found: dict[tuple[object, ...], tuple[T, object]] = {}

    def remembering(*arguments: object) -> T:
        key = tuple(argument if isinstance(argument, str) else id(argument) for argument in arguments)
        if key not in found:
            found[key] = function(*arguments), arguments
        return found[key][0]

    return remembering


def kind_of(group: str, choice: Any) -> type[Options]:
    if group == "method":
        return Estimates if choice == Estimates.name else method_from(choice, stored=True)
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
    cell.method.check_length(cell.scene.setup(), cell.longest)
    for metric in cell.metrics:
        metric.check_length(cell.longest / cell.scene.setup().sample_rate)
    names = [metric.name for metric in cell.metrics]
    if not names or len(set(names)) < len(names) or set(names) & {*RESERVED, *SCENE_OPTIONS}:
        raise InputError(f"metrics must have names of their own, unlike any other column; got {names}")


def _merged(first: Cell, second: Cell) -> Cell:
    """Two specifications of one cell: it is run once, for all that either asks."""
    if method_code(first) is not method_code(second):
        raise InputError(f"two different methods are both named {first.method.name}: rename one")
    if (first.run.device, first.run.batch_size) != (second.run.device, second.run.batch_size):
        raise InputError("device and batch_size do not change a cell: give each its own out folder")
    metrics = {metric.name: metric for metric in first.metrics}
    added = [k for k, metric in enumerate(second.metrics) if metric.name not in metrics]
    if any(metrics.get(metric.name, metric).code is not metric.code for metric in second.metrics):
        raise InputError("two different metrics have one name: rename one")
    most: dict[str, Any] = {
        "mixtures": max(first.mixtures, second.mixtures),
        "metrics": (*first.run.metrics, *(second.run.metrics[k] for k in added)),
        **{
            name: max(getattr(first.run, name), getattr(second.run, name))
            for name in ("examples", "verify", "keep_audio", "retry")
        },
    }
    return replace(
        first,
        run=replace(first.run, **most),
        spec=first.spec | most,
        metrics=(*first.metrics, *(second.metrics[k] for k in added)),
        ignored=first.ignored | second.ignored,
        tuned=first.tuned or second.tuned,
    )
