"""The first simulated rooms, seen from above."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.patches import Rectangle

from gpusep.analysis.drawing import COLOURS, Drawing, legend, panels
from gpusep.analysis.labels import levels_text
from gpusep.analysis.stats.design import Design
from gpusep.store.examples import Examples, read_example

MOST_ROOMS, MOST_OPENED, COLUMNS = 6, 24, 3
Plan = dict[str, np.ndarray]


def floor_plans(design: Design, examples: Examples) -> Iterator[Drawing]:
    if not (plans := _distinct(design, examples)):
        return
    columns = min(COLUMNS, len(plans))
    figure, axes = panels(-(-len(plans) // columns), columns, height=2.9)
    handles: dict[str, Any] = {}
    for ax, (title, plan) in zip(axes.flat, plans, strict=False):
        handles |= _draw(ax, title, plan)
    for ax in axes.flat[len(plans) :]:
        ax.set_axis_off()
    legend(figure, handles)
    yield Drawing("rooms", "The rooms of the kept examples, from above, in metres.", figure)


def _distinct(design: Design, examples: Examples) -> list[tuple[str, Plan]]:
    """Every scene's first room before any scene's second."""
    kept: dict[tuple[int, str], Path] = {}
    for sample in design.samples:
        scene = levels_text({k: v for k, v in sample.levels.items() if k in design.scene_factors})
        kept |= {(mixture, scene): path for mixture, path in examples.get(sample.cell, {}).items()}
    plans: dict[bytes, tuple[str, Plan]] = {}
    for (mixture, scene), path in sorted(kept.items(), key=lambda item: item[0][0])[:MOST_OPENED]:
        if len(plans) < MOST_ROOMS and (example := read_example(path)) and (plan := example.floor_plan):
            title = "\n".join(filter(None, [scene[:45], f"mixture {mixture}"]))
            plans.setdefault(b"".join(points.tobytes() for points in plan.values()), (title, plan))
    return list(plans.values())


def _draw(ax: Any, title: str, plan: Plan) -> dict[str, Any]:
    """Returns what its legend needs."""
    length, width, height = plan["size"]
    ax.add_patch(Rectangle((0, 0), length, width, fill=False, linewidth=1.2))
    handles = {"microphones": ax.plot(*plan["mics"][:, :2].T, ".", color="black", markersize=3)[0]}
    for talker, path in enumerate(plan["paths"].swapaxes(0, 1)):
        style = {"color": COLOURS[talker], "marker": "o", "markevery": [0], "linewidth": 1}
        handles[f"talker {talker}"] = ax.plot(*path[:, :2].T, **style)[0]
    if "noise" in plan:
        handles["noise"] = ax.plot(*plan["noise"][:2], "x", color="grey")[0]
    ax.set_title(f"{title}, {height:.2g} m high", loc="left")
    ax.set_aspect("equal")
    ax.spines[:].set_visible(False)
    return handles
