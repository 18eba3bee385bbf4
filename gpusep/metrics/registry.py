"""Finding metrics by their column names. A ``Metric`` declared anywhere in this package adds one."""

from functools import cache

from gpusep import metrics
from gpusep.discovery import members_of
from gpusep.errors import unknown
from gpusep.metrics.declaration import Metric


@cache
def built_in_metrics() -> dict[str, Metric]:
    found = (value for value in members_of(metrics) if isinstance(value, Metric))
    return {metric.name: metric for metric in sorted(found, key=lambda metric: metric.rank)}


def default_metrics() -> tuple[str, ...]:
    return tuple(name for name, metric in built_in_metrics().items() if metric.is_default)


def metric_named(name: str) -> Metric:
    if name not in built_in_metrics():
        raise unknown("metric", name, built_in_metrics())
    built_in_metrics()[name].require()
    return built_in_metrics()[name]
