"""A cell as the store's recipe, and whether the files that stored rows were made from are still the same."""

from pathlib import Path
from typing import Any

from gpusep.experiment.cell import Cell, RunOptions
from gpusep.experiment.estimates import Estimates
from gpusep.experiment.identity import as_data
from gpusep.io.files import digest, spelling
from gpusep.io.usercode.code import UserCode, WatchedCode
from gpusep.io.usercode.opened import WRITTEN, input_digest
from gpusep.methods.user import UserMethod
from gpusep.metrics.declaration import Metric, plain_name
from gpusep.metrics.registry import built_in_metrics
from gpusep.options import Options
from gpusep.store.columns import RESERVED, SCENE_OPTIONS
from gpusep.store.recipe import CODE_FILE, CONTENTS, Origin, Part, Recipe, StoredMetric

TAKEN = {*RESERVED, *SCENE_OPTIONS, *built_in_metrics()}


def recipe_of(cell: Cell, asked_at: float = 0) -> Recipe:
    parts = {"scene": _scene_part(cell), **_speech_part(cell), "method": _method_part(cell)}
    metrics = {metric.name: _stored_metric(metric, asked_at) for metric in cell.metrics}
    names = cell.scene.listing()
    listing = digest(digest(names) if names else "", cell.pool and cell.pool.listing)
    return Recipe(parts=parts, metrics=metrics, mixtures=cell.mixtures, asked_at=asked_at, listing=listing)


def watched(code: UserCode | None) -> WatchedCode | None:
    return code if isinstance(code, WatchedCode) else None


def method_code(cell: Cell) -> WatchedCode | None:
    separator = cell.method.separator
    return watched(separator.code) if isinstance(separator, UserMethod) else None


def named_files(cell: Cell) -> dict[str, Path]:
    """The files and folders that the method's options name, by key."""
    separator = cell.method.separator
    if isinstance(separator, UserMethod):
        return {separator.key(name): path for name, path in separator.named_files().items()}
    if (model := separator.pretrained()) and model.is_local:
        return {"method.model": Path(model.name)}
    return {"method.path": separator.folder} if isinstance(separator, Estimates) else {}


def read_by_method(cell: Cell) -> dict[str, str]:
    """The digest of each file that it has read so far."""
    if isinstance(separator := cell.method.separator, Estimates):
        return {"method.path": separator.contents}
    if (model := separator.pretrained()) and model.is_local:
        return {"method.model": model.revision}
    code = method_code(cell)
    return code.files_read(named_files(cell)) if code else {}


def read_by_metric(metric: Metric) -> dict[str, str]:
    code = watched(metric.code)
    return code.files_read({}) if code else {}


def read_for_mixtures(cell: Cell, files: set[Path]) -> dict[str, dict[str, str]]:
    """The digest of each audio file, under its path from the scene's or the speech's folder."""
    roots = _audio_folders(cell)
    read: dict[str, dict[str, str]] = {kind: {} for kind, _ in roots}
    for file in files:
        kind, prefix = next((at for at, root in roots.items() if file.is_relative_to(root)), ("speech", ""))
        read[kind][prefix + spelling(file, roots[kind, prefix])] = input_digest(file)
    return read


def changed_files(cell: Cell, kind: str, stored: Part) -> dict[str, str]:
    """Today's digest of each file of a part that is no longer what it was."""
    if kind != "method":
        roots = {prefix: root for (of, prefix), root in _audio_folders(cell).items() if of == kind}
        prefixes = {key: max(filter(key.startswith, roots), default="") for key in stored.files}
        return _changed(
            stored, {key: roots.get(p, Path()) / key.removeprefix(p) for key, p in prefixes.items()}
        )
    code, named = method_code(cell), named_files(cell)
    paths = {key: code.opened.path(key) if code else Path(key) for key in stored.files}
    return _changed(stored, paths | named)


def changed_metric_files(metric: Metric, stored: StoredMetric) -> dict[str, str]:
    code = watched(metric.code)
    return _changed(stored, {key: code.opened.path(key) for key in stored.files}) if code else {}


def _changed(stored: Origin, paths: dict[str, Path]) -> dict[str, str]:
    now = {key: input_digest(path) for key, path in paths.items() if stored.files.get(key) != WRITTEN}
    return {key: found for key, found in now.items() if stored.files.get(key) != found}


def _audio_folders(cell: Cell) -> dict[tuple[str, str], Path]:
    """By their part, and by what goes before the names of their files."""
    of_speech = {("speech", ""): cell.pool.folder} if cell.pool else {}
    return {("scene", prefix): folder for prefix, folder in cell.scene.folders().items()} | of_speech


def _scene_part(cell: Cell) -> Part:
    scene, run = cell.scene, cell.run.of_mixtures()
    contents = {CONTENTS: scene.contents} if scene.contents else {}
    first = RunOptions.defaults() | RunOptions.first_defaults
    return Part(
        name=scene.name,
        identity=cell.departures["scene"] | {k: v for k, v in run.items() if v != first[k]} | contents,
        columns=_columns({"scene": scene.name, **scene.values(), **run}),
        first_defaults=_columns(_first_defaults(scene) | {name: first[name] for name in run}),
        locations=list(scene.locations()),
        versions={scene.name: str(scene.version)} | contents,
    )


def _speech_part(cell: Cell) -> dict[str, Part]:
    if not (cell.speech and cell.pool):
        return {}
    speech, contents = cell.speech, {CONTENTS: cell.pool.contents}
    options = {"speech_path" if k == "path" else k: v for k, v in speech.values().items()}
    part = Part(
        name=speech.name,
        identity=cell.departures["speech"] | contents,
        columns=_columns({"speech": speech.label, "synthetic": speech.name == "demo", **options}),
        first_defaults=_columns(_first_defaults(speech)),
        locations=["speech_path", *(name for name in speech.locations() if name in options)],
        versions={"speech": str(speech.version)} | contents,
    )
    return {"speech": part}


def _method_part(cell: Cell) -> Part:
    method, code = cell.method, method_code(cell)
    places = {key: str(path) for key, path in named_files(cell).items()}
    identity = {f"method.{name}": value for name, value in cell.departures["method"].items()}
    versions = {name: str(version) for name, version in method.versions().items()}
    if isinstance(method.separator, Estimates):
        identity["method.path"] = spelling(method.separator.folder)
    if (model := method.separator.pretrained()) and not model.is_local:  # a local one is among its files
        versions[f"model {model.name}"] = model.revision
    if code:
        versions["code"] = code.version
    if code and code.file:
        places[CODE_FILE], identity[CODE_FILE] = str(code.file), spelling(code.file)

    def by_column(options: dict[str, Any]) -> dict[str, Any]:
        return {f"method_{name}" if name in TAKEN else name: value for name, value in options.items()}

    own, first_defaults, only_with = method.separator.names(), dict[str, Any](), dict[str, Any]()
    for step in method.around:
        first_defaults |= {k: v for k, v in _first_defaults(step).items() if k not in own}
        only_with |= {k: v for k, v in step.only_with.items() if k not in own}
    # A new argument of a user's function comes with new code, and so says nothing of the earlier rows.
    first_defaults |= {} if code else _first_defaults(method.separator)
    only_with |= method.separator.only_with
    facts = method.separator.facts(cell.scene.setup())
    return Part(
        name=method.name,
        identity=identity,
        columns=_columns({"method": method.name, **by_column(method.values()), **facts}),
        first_defaults=_columns(by_column(first_defaults)),
        only_with=by_column({name: by_column(v) for name, v in only_with.items()}),
        places=places,
        versions=versions,
    )


def _stored_metric(metric: Metric, asked_at: float) -> StoredMetric:
    code, model = watched(metric.code), metric.loaded_model()
    versions = {plain_name(metric.name): str(metric.version)} | ({"model": model.identity} if model else {})
    return StoredMetric(
        measure=metric.measure(),
        asked_at=asked_at,
        versions={"code": code.version} if code else versions,
        code_file=spelling(code.file) if code and code.file else None,
    )


def _first_defaults(options: Options) -> dict[str, Any]:
    first, locations = options.defaults() | options.first_defaults, options.locations()
    return {k: v for k, v in first.items() if v is not None and k not in locations}


def _columns(values: dict[str, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return "[" + ",".join(f"{v:g}" if isinstance(v, float) else str(plain(v)) for v in value) + "]"
        return str(value) if isinstance(value, dict) else value

    return {name: plain(as_data(value)) for name, value in values.items()}
