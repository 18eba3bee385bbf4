"""Which speech separator is better, under which conditions, and is the difference real?

The names below load on first use, so that ``import gpusep`` waits for nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpusep.analysis.stats.anova import one_way_anova as one_way_anova
    from gpusep.analysis.stats.anova import repeated_measures_anova as repeated_measures_anova
    from gpusep.analysis.stats.comparisons import compare as compare
    from gpusep.analysis.stats.means import summarise as summarise
    from gpusep.api import beamform as beamform
    from gpusep.api import list_methods as list_methods
    from gpusep.api import separate as separate
    from gpusep.errors import InputError as InputError
    from gpusep.experiment.study import study as study
    from gpusep.experiment.training_set import mixtures as mixtures
    from gpusep.io.usercode.code import batched as batched
    from gpusep.metrics.user import metric as metric
    from gpusep.scenes.acoustics.responses import room_responses as room_responses
    from gpusep.scoring import score as score
    from gpusep.store.table import load_results as load_results
    from gpusep.testing import check_method as check_method

__version__ = "0.2.0"

_HOMES = {
    "separate": "api",
    "score": "scoring",
    "beamform": "api",
    "list_methods": "api",
    "batched": "io.usercode.code",
    "metric": "metrics.user",
    "check_method": "testing",
    "study": "experiment.study",
    "mixtures": "experiment.training_set",
    "room_responses": "scenes.acoustics.responses",
    "load_results": "store.table",
    "summarise": "analysis.stats.means",
    "compare": "analysis.stats.comparisons",
    "one_way_anova": "analysis.stats.anova",
    "repeated_measures_anova": "analysis.stats.anova",
    "InputError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpusep' has no attribute {name!r}")
    return getattr(import_module(f"gpusep.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]
