"""Finding metrics by their column names. A ``Metric`` declared anywhere in this package adds one."""

from functools import cache
from typing import Any, get_args

from gpusep import metrics
from gpusep.discovery import members_of
from gpusep.errors import unknown
from gpusep.metrics.declaration import Detail, Metric


@cache
def built_in_metrics() -> dict[str, Metric]:
    found = (value for value in members_of(metrics) if isinstance(value, Metric))
    return {metric.name: metric for metric in sorted(found, key=lambda metric: metric.rank)}


def default_metrics() -> tuple[str, ...]:
    return tuple(name for name, metric in built_in_metrics().items() if metric.is_default)


def metric_options() -> dict[str, Any]:
    """The default of every option that some metric takes."""
    return {k: v for metric in built_in_metrics().values() for k, v in metric.options.defaults().items()}


def taken_names() -> set[str]:
    """The columns of gpusep's own metrics."""
    return {
        name + ending for name in built_in_metrics() for ending in ("", *(f"_{d}" for d in get_args(Detail)))
    }


def option_need(option: str) -> str:
    """Why it has no effect."""
    takers = (name for name, metric in built_in_metrics().items() if option in metric.options.names())
    return f"it needs one of the metrics {', '.join(takers)}, with no {option} of its own"


def metric_named(name: str) -> Metric:
    if name not in built_in_metrics():
        raise unknown("metric", name, built_in_metrics())
    built_in_metrics()[name].require()
    return built_in_metrics()[name]
