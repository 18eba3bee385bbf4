"""What each column of the result table is. A table carries this with it, in ``attrs``."""

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self, get_args

import numpy as np
import pandas as pd

from gpusep.metrics.declaration import Detail, Measure, plain_name

IDENTITY = ("cell", "mixture", "source", "method", "stage", "final")
FACTS = ("talker", "utterance", "layout", "angle", "mic", "rt60_measured")
DRAWN = (
    *("rt60_drawn", "size_drawn", "centre_drawn", "distance_drawn", "talker_height_drawn", "speed_drawn"),
    *("talker_facing_drawn", "spacing_drawn", "radius_drawn", "level_db_drawn", "overlap_drawn"),
    *("onset_drawn", "noise_db_drawn", "angle_between", "angle_end", "noise_file", "transcript"),
)
DETAILS = (
    "sources_found",
    "selected_bins",
    "angle_estimate",
    "estimate_delay",
    "estimate_extra_samples",
    "estimate_rate",
)
RUN = ("seconds", "peak_memory_mb", "device", "code", "code_version", "status", "error", "note")
ABOUT = ("synthetic", "outside_assumptions", "model_revision")
RESERVED = (*IDENTITY, *FACTS, *DRAWN, *DETAILS, *RUN, *ABOUT)
STAND_IN = "unprocessed_"  # before a metric's name: what a failed or missing output counts as
WHY_MISSING = "why."  # before a metric's name, in a shard: why it is NaN
# The columns that go with a score's.
OF_A_SCORE = ("{}", STAND_IN + "{}", WHY_MISSING + "{}", *(f"{{}}_{detail}" for detail in get_args(Detail)))
RAISED = "it raised"
SILENT_OUTPUT = "the output is silent"
SECONDS = Measure("seconds", "time per mixture", "s", higher_is_better=False, format=".3g", rank=10_000)
# The options that change the mixtures, those first that others tend to follow.
SCENE_OPTIONS = (
    *("scene", "speech", "speech_path", "manifest", "subset", "voices", "split", "speech_id", "path"),
    *("positions", "mixing", "pickup", "array", "materials", "absorption", "rt60", "sources", "mics"),
    *("use_mics", "noise_db", "noise", "scene_id", "noise_field", "noise_against", "excerpts", "sample_rate"),
    *("duration", "level_db", "level_draw", "overlap", "speed", "size", "radius", "distance"),
    *("talker_height", "talker_pattern", "talker_facing", "from_middle", "layouts", "spacing", "max_spacing"),
    *("angles", "angle_step", "region", "angle_range", "min_separation", "min_gap", "centre", "tilt"),
    *("air_absorption", "simulator", "reference", "seed"),
)


@dataclass(frozen=True)
class Roles:
    scores: dict[str, Measure] = field(default_factory=dict)
    scene_options: list[str] = field(default_factory=list)
    method_options: list[str] = field(default_factory=list)
    only_with: dict[str, dict[str, Any]] = field(default_factory=dict)  # as in Options
    others: list[str] = field(default_factory=list)
    given: list[str] = field(default_factory=list)  # the options that were set for some cell, not derived

    def attach(self, table: pd.DataFrame) -> pd.DataFrame:
        table.attrs["gpusep"] = json.dumps(asdict(self))  # as text, which pandas need not copy
        return table

    @classmethod
    def of(cls, table: pd.DataFrame) -> Self:
        """Of the columns that it has. Those that a user added, or read from CSV, are told by their values."""
        stored = json.loads(table.attrs.get("gpusep", "{}"))
        scores = {name: Measure(**measure) for name, measure in stored.get("scores", {}).items()}
        scene, method = stored.get("scene_options", []), stored.get("method_options", [])
        known = {*scores, *scene, *method, *stored.get("others", []), *RESERVED, *SCENE_OPTIONS}
        known |= {column.format(name) for name in table.columns for column in OF_A_SCORE[1:]}
        for name in table.columns:
            if name not in known and not name.startswith(STAND_IN):
                if _holds_scores(table, name):
                    scores[name] = measure_named(name)
                else:
                    method.append(name)
        ranked = sorted([*scores.values(), SECONDS], key=lambda measure: measure.rank)
        return cls(
            {measure.name: measure for measure in ranked if measure.name in table},
            [name for name in dict.fromkeys([*SCENE_OPTIONS, *scene]) if name in table],
            [name for name in method if name in table],
            stored.get("only_with", {}),
            given=[name for name in stored.get("given", []) if name in table],
        )


def measure_named(name: str) -> Measure:
    """For a score that was stored with no declaration."""
    from gpusep.metrics.registry import built_in_metrics  # which waits for torch

    if not (metric := built_in_metrics().get(plain := plain_name(name))):
        return Measure(name, name)
    return replace(metric.measure(), name=name, label=f"{metric.label} {name.removeprefix(plain)}".strip())


def _holds_scores(table: pd.DataFrame, name: str) -> bool:
    """Options have nullable types; once through a CSV file, they are constant in a cell."""
    if not pd.api.types.is_numeric_dtype(table[name]):
        return False
    if measure_named(name) != Measure(name, name):
        return True
    if table[name].dtype != np.float64:
        return False
    ranges = table.groupby("cell")[name].agg(["min", "max"])
    has_nullable_options = any(isinstance(t, pd.Float64Dtype | pd.Int64Dtype) for t in table.dtypes)
    return has_nullable_options or bool((ranges["min"] < ranges["max"]).any())
