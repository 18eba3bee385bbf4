"""A user's own function as a metric; see docs/your-method.md."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gpusep.errors import one_line
from gpusep.io import usercode
from gpusep.metrics.registry import METRICS, metric_named
from gpusep.metrics.scorer import Match, Metric


def metric_from(spec: str | Callable[..., Any]) -> Metric:
    """A built-in name, ``file.py:name``, or the function itself."""
    if isinstance(spec, str) and not usercode.names_a_file(spec):
        return metric_named(spec)
    function = usercode.load(spec) if isinstance(spec, str) else spec
    takes_rate = "sample_rate" in inspect.signature(function).parameters

    def compute(match: Match) -> Tensor:
        rate = {"sample_rate": match.sample_rate} if takes_rate else {}
        reference, estimate = match.reference.clone(), match.estimate.clone()
        if getattr(function, "gpusep_batched", False):
            scores = torch.as_tensor(_or_nan(function, reference, estimate, **rate))
            return scores.to(reference.device).expand(reference.shape[:-1])
        x, y = (signal.flatten(0, 1).double().cpu().numpy() for signal in (reference, estimate))
        each = [
            float(_or_nan(function, a, b, **rate)) if a.any() and b.any() else torch.nan
            for a, b in zip(x, y, strict=True)
        ]
        return reference.new_tensor(each, dtype=torch.float64).view(reference.shape[:-1])

    name = getattr(function, "__name__", type(function).__name__)
    return Metric(
        f"user_{name}" if name in METRICS else name,
        compute,
        "it raised, or returned no finite number",
        files=(usercode.path_of(spec),) if isinstance(spec, str) else (),
        version="" if isinstance(spec, str) else usercode.fingerprint(function),
    )


def _or_nan(function: Callable[..., Any], *signals: Any, **rate: int) -> Any:
    """A metric's fault must not count as the method's failure."""
    try:
        return function(*signals, **rate)
    except Exception as error:
        warnings.warn(f"a metric raised {one_line(error)}", RuntimeWarning, stacklevel=1)
        return torch.nan
