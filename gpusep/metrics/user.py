"""A user's own function as a metric; see docs/your-method.md."""

import inspect
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpusep.errors import InputError, one_line, unknown
from gpusep.io.usercode.code import UserCode, names_a_file, user_code
from gpusep.metrics.declaration import Metric
from gpusep.metrics.registry import metric_named, taken_names
from gpusep.metrics.scorer import Match
from gpusep.options import checked
from gpusep.runtime.signals import pass_on_if_signalled

ON_REQUEST = ("sample_rate", "mixture", "transcript", "facts")


def metric(
    function: Callable[..., Any] | None = None,
    *,
    higher_is_better: bool | None = None,
    unit: str = "",
    label: str | None = None,
) -> Any:
    """Declare your function as a metric, with the direction, unit and label that reports need.

    Args:
        function: Takes a reference and its estimate, each a NumPy array ``(sample,)``, and returns a number.
            It may also ask for ``sample_rate``, ``mixture``, ``transcript`` and ``facts``, by those names;
            see docs/your-method.md.
        higher_is_better: Which way methods are ranked by it. With None, reports name no winner.
        unit: Written after its values, as ``"dB"`` or ``"%"``.
        label: What reports call it; by default the function's name.

    Returns:
        The same function, to be listed in the ``metrics`` of ``score`` or ``study``. Without ``function``,
        a decorator that does this.

    Example:
        >>> import numpy as np
        >>> @gpusep.metric(higher_is_better=False)
        ... def mse(reference, estimate):
        ...     return ((reference - estimate) ** 2).mean()
        >>> reference = np.random.default_rng(0).standard_normal((2, 8000))
        >>> gpusep.score(reference, reference + 0.1, 8000, [mse])["mse"].round(3)
        array([0.01, 0.01])
    """
    declared = {"higher_is_better": checked("higher_is_better", higher_is_better, bool | None)}
    declared |= {"unit": checked("unit", unit, str)} | (
        {"label": checked("label", label, str)} if label else {}
    )

    def declare(function: Any) -> Any:
        function.gpusep_metric = declared
        return function

    return declare if function is None else declare(function)


def metric_from(spec: str | Mapping[str, Any] | Callable[..., Any], stored: bool = False) -> Metric:
    """A built-in name, a mapping of that ``name`` and options, ``file.py:name``, or a function."""
    if isinstance(spec, Mapping):
        return metric_named(spec.get("name", "")).having({k: v for k, v in spec.items() if k != "name"})
    if not (callable(spec) or names_a_file(spec)):
        return metric_named(str(spec))
    code = user_code(spec, stored, has_options=False)
    if isinstance(code.target, type):
        raise InputError(f"the metric {code.name} is a class: give a function, or an instance of it")
    name = f"user_{code.name}" if code.name in taken_names() else code.name
    undeclared = Metric(
        name,
        name,
        format=".4g",
        compute=partial(_scores, code),
        why_missing="it gave no finite number",
        needs=("reference", *_needs(code)),
        code=code,
    )
    inner = code.target.func if isinstance(code.target, partial) else code.target
    return replace(
        undeclared, **getattr(inner, "gpusep_metric", {}) | getattr(code.target, "gpusep_metric", {})
    )


def _asked_for(code: UserCode) -> dict[str, bool]:
    """Its unbound arguments after the two signals, and whether it cannot do without each."""
    bound = code.target.keywords.keys() - {"sample_rate"} if isinstance(code.target, partial) else ()
    call = code.target.forward if isinstance(code.target, torch.nn.Module) else code.target
    every = inspect.signature(call).parameters.values()
    parameters = (p for k, p in enumerate(every) if k >= 2 or p.kind == p.KEYWORD_ONLY)
    named = (p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.name not in bound)
    return {p.name: p.default is p.empty for p in named}


def _needs(code: UserCode) -> list[Any]:
    required = [name for name, is_required in _asked_for(code).items() if is_required]
    for name in set(required).difference(ON_REQUEST):
        raise unknown(f"argument of the metric {code.name},", name, ON_REQUEST)
    return [name for name in required if name != "sample_rate"]


def _told(code: UserCode, match: Match) -> dict[str, Any]:
    """What it asks for and is known, each by mixture and then by source."""
    asked, truth, sources = _asked_for(code), match.truth, match.order.shape[1]
    of_rows = {"facts": truth.facts, "transcript": [row.get("transcript") for row in truth.facts]}
    told: dict[str, Any] = {
        name: [list(values[k : k + sources]) for k in range(0, len(values), sources)]
        for name, values in of_rows.items()
        if name in asked and any(values)
    }
    return told | ({"mixture": match.mixture} if "mixture" in asked and truth.mixture is not None else {})


def _scores(code: UserCode, match: Match) -> Tensor:
    """A metric's fault is not the method's: where it raises, the score is NaN and ``match`` keeps why."""
    reference, estimate, raised = match.reference, match.estimate.detach(), match.raised.setdefault(code, {})
    sources, told = reference.shape[1], _told(code, match)
    function = partial(
        code.target, **{"sample_rate": match.sample_rate} if "sample_rate" in _asked_for(code) else {}
    )

    def score(at: Any, copied: Callable[[Tensor], Any]) -> Any:
        """``at`` picks its part of each argument. It gets copies, which it may change."""

        def part(values: Any) -> Any:
            return copied(at(values)) if isinstance(values, Tensor) else deepcopy(at(values))

        return function(part(reference), part(estimate), **{name: part(v) for name, v in told.items()})

    def of_mixtures(items: range) -> Tensor:
        shape = len(items), sources
        try:
            found = score(lambda values: values[items.start : items.stop], Tensor.clone)
            return torch.as_tensor(found).to(reference.device, torch.float64).expand(shape)
        except Exception as error:
            pass_on_if_signalled(error)
            if len(items) == 1:
                raised.update({items.start * sources + n: one_line(error) for n in range(sources)})
                return reference.new_full(shape, torch.nan, dtype=torch.float64)
        return torch.cat([of_mixtures(range(item, item + 1)) for item in items])

    def of_source(row: int, is_silent: bool) -> float:
        item, source = divmod(row, sources)
        try:
            return torch.nan if is_silent else float(score(lambda values: values[item][source], _as_array))
        except Exception as error:
            pass_on_if_signalled(error)
            raised[row] = one_line(error)
            return torch.nan

    silent = (match.silent_reference | match.silent_estimate).ravel().tolist()
    with code.running():
        if getattr(code.target, "gpusep_batched", False):
            return of_mixtures(range(len(reference)))
        each = list(map(of_source, range(len(silent)), silent))
    return reference.new_tensor(each, dtype=torch.float64).view(reference.shape[:-1])


def _as_array(signal: Tensor) -> np.ndarray:
    return signal.to("cpu", torch.float64, copy=True).numpy()
