"""A user's own function as a metric; see docs/your-method.md."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gpusep.errors import InputError, one_line
from gpusep.io.usercode.code import UserCode, names_a_file, user_code
from gpusep.metrics.declaration import Metric
from gpusep.metrics.registry import built_in_metrics, metric_named
from gpusep.metrics.scorer import Match
from gpusep.options import checked
from gpusep.runtime.signals import pass_on_if_signalled


def metric(
    function: Callable[..., Any] | None = None,
    *,
    higher_is_better: bool | None = None,
    unit: str = "",
    label: str | None = None,
) -> Any:
    """Declares a function ``(reference, estimate) -> number`` as a metric.

    Args:
        higher_is_better: Which way methods are ranked by it. With none, reports name no winner.
        unit: Written after its values, as ``"dB"`` or ``"%"``.
        label: What reports call it; by default the function's name.

    Example:
        >>> @gpusep.metric(higher_is_better=False)
        ... def mse(reference, estimate):
        ...     return ((reference - estimate) ** 2).mean()
    """
    declared = {"higher_is_better": checked("higher_is_better", higher_is_better, bool | None)}
    declared |= {"unit": checked("unit", unit, str)} | (
        {"label": checked("label", label, str)} if label else {}
    )

    def declare(function: Any) -> Any:
        function.gpusep_metric = declared
        return function

    return declare if function is None else declare(function)


def metric_from(spec: str | Callable[..., Any], stored: bool = False) -> Metric:
    """A built-in name, ``file.py:name``, or the function itself."""
    if not (callable(spec) or names_a_file(spec)):
        return metric_named(str(spec))
    code = user_code(spec, stored, has_options=False)
    if isinstance(code.target, type):
        raise InputError(f"the metric {code.name} is a class: give a function, or an instance of it")
    name = f"user_{code.name}" if code.name in built_in_metrics() else code.name
    undeclared = Metric(
        name,
        name,
        format=".4g",
        compute=partial(_scores, code),
        why_missing="it gave no finite number",
        code=code,
    )
    inner = code.target.func if isinstance(code.target, partial) else code.target
    return replace(
        undeclared, **getattr(inner, "gpusep_metric", {}) | getattr(code.target, "gpusep_metric", {})
    )


def _scores(code: UserCode, match: Match) -> Tensor:
    """A metric's fault is not the method's: where it raises, the score is NaN and ``match`` keeps why."""
    reference, estimate, raised = match.reference, match.estimate, match.raised.setdefault(code, {})
    sources = reference.shape[1]
    takes_rate = "sample_rate" in inspect.signature(code.target).parameters
    score = partial(code.target, **{"sample_rate": match.sample_rate} if takes_rate else {})

    def of_mixtures(items: range) -> Tensor:
        x, y = (signal[items.start : items.stop].clone() for signal in (reference, estimate))
        try:
            return torch.as_tensor(score(x, y)).to(x.device, torch.float64).expand(x.shape[:-1])
        except Exception as error:
            pass_on_if_signalled(error)
            if len(items) == 1:
                raised.update({items.start * sources + n: one_line(error) for n in range(sources)})
                return x.new_full(x.shape[:-1], torch.nan, dtype=torch.float64)
        return torch.cat([of_mixtures(range(item, item + 1)) for item in items])

    def of_source(row: int, x: Any, y: Any) -> float:
        try:
            return float(score(x, y)) if x.any() and y.any() else torch.nan
        except Exception as error:
            pass_on_if_signalled(error)
            raised[row] = one_line(error)
            return torch.nan

    with code.running():
        if getattr(code.target, "gpusep_batched", False):
            return of_mixtures(range(len(reference)))
        x, y = (
            signal.flatten(0, 1).to("cpu", torch.float64, copy=True).numpy()
            for signal in (reference, estimate)
        )
        each = list(map(of_source, range(len(x)), x, y))
    return reference.new_tensor(each, dtype=torch.float64).view(reference.shape[:-1])
