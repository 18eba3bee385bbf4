"""Reading the cells of format 1 as recipes. Their files stay as they are.

The tables here describe what that format held, and so never change.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

import pyarrow as pa

from gpusep.io.files import digest
from gpusep.metrics.declaration import Measure
from gpusep.store.columns import measure_named
from gpusep.store.recipe import CONTENTS, Part, Recipe, StoredMetric

RELEASED_CODE = "8e0bfaa5"  # the digest of the release whose parts all have version 1
METHODS = {
    *("auto", "auxiva", "cacgmm", "ebs", "ebs_refined", "fastica", "fastmnmf", "fdica", "ilrma", "jade"),
    *("joint_diag", "multistage", "oracle_ibm", "oracle_wiener", "pedersen", "sobi", "unprocessed", "vica"),
}
BUILT_IN_METRIC = digest("", [])  # in place of a user's code
LOCATIONS = {
    "scene": ["scene", "path", "positions"],
    "speech": ["speech", "speech_path", "manifest", "subset", "voices"],
}
PATH_OPTIONS = {"scene": ("path", "positions"), "speech": ("path", "manifest", "subset", "voices")}


@dataclass(frozen=True)
class Format1Cell:
    record: dict[str, Any]  # its cell.json

    @property
    def config(self) -> dict[str, Any]:
        return self.record["config"]

    def recipe(self) -> Recipe:
        """As far as the record tells it."""
        columns, parts = dict(self.record["columns"]), {}
        own = {"scene": [*self.config["scene"].keys() - {"name"}, "scene", "reference", "seed"]}
        own |= {"speech": [*LOCATIONS["speech"], "synthetic", "split"]} if self.config["speech"] else {}
        for kind, names in (own | {"method": list(columns)}).items():
            taken = {name: columns.pop(name) for name in list(columns) if name in names}
            locations = [name for name in LOCATIONS.get(kind, ()) if name in taken]
            parts[kind] = Part(name=self.config[kind]["name"], columns=taken, locations=locations)
        return Recipe(parts=parts, metrics={}, mixtures=self.record["mixtures"], asked_at=0, listing="")

    def shard_recipe(self, known: Mapping[str, Recipe], about: dict[str, Any], rows: pa.Table) -> Recipe:
        """Inputs are named as in the recipe that ``known`` has for their listing, or else by their paths."""
        code, recipe = rows["code"][0].as_py(), self.recipe()
        version, method = "1" if code == RELEASED_CODE else code, self.config["method"]
        files = self._files(about["files"])
        if method["name"] in METHODS:
            steps = [method["name"], method.get("first_stage"), method["wpe"] and "wpe"]
            made = dict.fromkeys(filter(None, steps), version)
        else:  # what a user's code imported and opened was not watched, so its rows are never reused
            made = {"code": "format 1", "estimates": "format 1"}
        parts = {"method": replace(recipe.method, versions=made)}
        for kind in recipe.parts.keys() - {"method"}:
            versions = {"speech" if kind == "speech" else recipe.parts[kind].name: version}
            twin = known.get(about["listing"]) or _from_the_same_place(kind, recipe, known.values())
            versions |= self._contents(kind, about["listing"], twin)
            parts[kind] = replace(recipe.parts[kind], versions=versions, files=files[kind])
        metrics = {
            name: StoredMetric(
                measure=measure_named(name) if made_by == BUILT_IN_METRIC else Measure(name, name),
                asked_at=0,
                versions={name: version} if made_by == BUILT_IN_METRIC else {"code": f"format 1 {made_by}"},
            )
            for name, made_by in about["metrics"].items()
        }
        return replace(
            recipe, parts={k: parts[k] for k in recipe.parts}, metrics=metrics, listing=about["listing"]
        )

    def _contents(self, kind: str, listing: str, twin: Recipe | None) -> dict[str, str]:
        options = self.config[kind]
        if kind == "scene" and not options.get("path"):
            return {}
        if twin and kind in twin.parts and CONTENTS in twin.parts[kind].versions:
            return {CONTENTS: twin.parts[kind].versions[CONTENTS]}
        scene = self.config["scene"]
        drawn_from = digest(self.config["speech"], scene.get("path"), scene.get("positions"))
        return {CONTENTS: digest([options.get(name) for name in PATH_OPTIONS[kind]]), drawn_from: listing}

    def _files(self, digests: dict[str, str]) -> dict[str, dict[str, str]]:
        """The audio among a shard's inputs, each under its path from its own folder."""
        speech, files = self.config["speech"], {"scene": dict[str, str](), "speech": dict[str, str]()}
        for name, contents in digests.items():
            path = PurePath(name)
            roots = {"scene": self.config["scene"].get("path"), "speech": speech and _root(speech, path)}
            for kind, root in roots.items():
                if (
                    root
                    and path.is_relative_to(root)
                    and path.suffix.lower() in (".wav", ".flac", ".ogg", ".mp3")
                ):
                    files[kind][path.relative_to(root).as_posix()] = contents
                    break
        return files


def _from_the_same_place(kind: str, old: Recipe, known: Iterable[Recipe]) -> Recipe | None:
    """The first to draw on that folder since, unless one shows that the folder has changed.

    A listing is of one split and one scene's files. Only a recipe with the same of both should have had it.
    """

    def place(recipe: Recipe, kind: str, more: tuple[str, ...] = ()) -> list[Any]:
        columns = recipe.parts[kind].columns if kind in recipe.parts else {}
        return [columns.get(name) for name in (*LOCATIONS[kind], *more) if name != "scene"]

    def listed(recipe: Recipe) -> list[Any]:
        return [*place(recipe, "scene"), *place(recipe, "speech", ("split",))]

    there = [recipe for recipe in known if place(recipe, kind) == place(old, kind)]
    if any(listed(recipe) == listed(old) for recipe in there):
        return None
    return min(there, key=lambda recipe: recipe.asked_at, default=None)


def _root(speech: dict[str, Any], file: PurePath) -> PurePath | None:
    if speech["path"] or speech["manifest"]:
        return PurePath(speech["path"] or PurePath(speech["manifest"]).parent)
    if file.parent.name == "demo_voices":
        return file.parent
    return next((above.parent for above in file.parents if above.name in ("LibriSpeech", "ARCTIC")), None)


class Format1Index[T]:
    """Format 1 named a cell by all of its options and paths. This finds the one that a recipe is."""

    def __init__(self) -> None:
        self._by_keys: dict[tuple[str, ...], dict[str, T]] = defaultdict(dict)

    def add(self, cell: Format1Cell, listings: set[str], found: T) -> None:
        options = _comparable(cell.config)
        for listing in listings or {""}:
            self._by_keys[tuple(sorted(options))][digest(options, listing)] = found

    def pop(self, config: dict[str, Any], recipe: Recipe) -> T | None:
        """Options that have been added since must be at their first defaults."""
        options = _comparable(config)
        departing = {
            f"{kind}.{name.removeprefix('method.')}"
            for kind, part in recipe.parts.items()
            for name in part.identity
        }
        for keys, cells in self._by_keys.items():
            if departing & options.keys() <= set(keys) <= options.keys():
                shared = {key: options[key] for key in keys}
                for name in {digest(shared, recipe.listing), digest(shared, "")} & cells.keys():
                    return cells.pop(name)
        return None


def _comparable(config: dict[str, Any]) -> dict[str, Any]:
    """A cell's resolved options by their keys, without those that say where its audio is."""
    flat = {key: config[key] for key in ("reference", "seed")}
    for kind in ("scene", "speech", "method"):
        options = (config[kind] or {}).items()
        flat |= {f"{kind}.{name}": value for name, value in options if name not in PATH_OPTIONS.get(kind, ())}
    return flat
