"""``score``: tensors or NumPy arrays in, the same kind out."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpusep.dsp.alignment import advanced, common_span, describe_delays, find_delays, is_remainder
from gpusep.errors import InputError, unknown
from gpusep.io.arrays import Signal, as_tensor, full_scale, like
from gpusep.metrics.declaration import Metric
from gpusep.metrics.matching import order_by_si_sdr
from gpusep.metrics.registry import metric_options, option_need
from gpusep.metrics.scorer import Match
from gpusep.metrics.si_sdr import SI_SDR, SI_SDR_GAIN
from gpusep.metrics.truth import Truth
from gpusep.metrics.user import metric_from
from gpusep.options import MAX_CHANNELS, MAX_SOURCES, SampleRate, checked
from gpusep.runtime.chunks import in_parts
from gpusep.runtime.memory import reusing_memory
from gpusep.runtime.precision import computing

WITHOUT = {
    "reference": "references: give them first in Python, or as --reference FILE...",
    "mixture": "the mixture, which may hold noise that the references do not: give mixture= in Python, "
    "or --mixture FILE",
    "transcript": "the text of each reference: give transcripts= in Python, or --transcripts TEXT...",
    "facts": "the facts of a scene: run a study",
}


def score(
    reference: Signal | None,
    estimate: Signal,
    sample_rate: int,
    metrics: Sequence[str | Callable[..., Any]] = ("sdr", "sir", "sar"),
    *,
    mixture: Signal | None = None,
    transcripts: Sequence[Any] | None = None,
    multichannel: bool = False,
    align: bool = False,
    order: bool = False,
    details: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Score estimates against references, finding which belongs to which.

    ``sdr``, ``sir``, ``sar``, ``si_sdr`` and their gains pass gradients to an estimate that
    requires them, so ``-score(s, y, rate, "si_sdr")["si_sdr"].nanmean()`` is a loss to train on. If you ask
    for nothing but ``si_sdr`` and ``si_sdr_gain``, estimates are matched by SI-SDR, as in
    permutation-invariant training, and not by BSS Eval's SIR.

    Args:
        reference: The true sources, as a tensor or an array, ``(..., source, sample)``, or None for
            ``dnsmos`` alone.
        estimate: The same shape, with the sources in any order. If one is a little shorter, the other is
            cut to it. If there are more estimates than references, those that match best are scored.
        sample_rate: In Hz.
        metrics: Names from docs/metrics.md, or functions of your own.
        mixture: The unprocessed microphone ``(..., sample)``, which the gains and the mask scores need.
        transcripts: What each reference says, ``(..., source)``, which ``wer`` needs.
        multichannel: Whether both are ``(..., source, channel, sample)``. ``image_sdr`` and ``isr`` then
            take every channel, and other metrics the first.
        align: Whether to take out each estimate's delay, and score the span that all then share.
            Otherwise a delay only gives a warning, and none is looked for in a loss.
        order: Whether to add ``"order"``, the index of each reference's estimate.
        details: Whether to add what a study's table holds beside the scores, such as ``"wer_hypothesis"``.
        options: The metrics' own, named as the ``metric.*`` keys, such as ``taps=256``.

    Returns:
        ``{name: (..., source)}`` in float64, in the order of ``reference``. Ratios stop at 100 dB,
        which a perfect estimate gets. A score that does not exist is NaN, with a warning.

    Example:
        >>> import numpy as np
        >>> reference = np.random.default_rng(0).standard_normal((2, 16_000))
        >>> estimate = reference[::-1] + 0.1 * reference  # swapped, and the other source is 20 dB down
        >>> scores = gpusep.score(reference, estimate, 8000, ["sdr", "si_sdr"], order=True)
        >>> scores["sdr"].round(), scores["order"]
        (array([20., 20.]), array([1, 0]))
    """
    rate, chosen = checked("sample_rate", sample_rate, SampleRate), _chosen(metrics, options)
    _check_needs(chosen, align, reference=reference, mixture=mixture, transcript=transcripts, facts=None)
    outputs = estimate if isinstance(estimate, list | tuple) else [estimate]
    is_a_loss = torch.is_grad_enabled() and any(getattr(one, "requires_grad", False) for one in outputs)
    is_a_loss &= any(metric.is_differentiable for metric in chosen.values())

    y = _as_images("estimate", _evened(estimate, rate), multichannel, is_a_loss)
    s = y.detach() if reference is None else _as_images("reference", reference, multichannel)
    signals = {"reference": s, "estimate": y.to(s.device)}
    if mixture is not None:
        mixture = mixture if isinstance(mixture, Tensor) else np.atleast_1d(mixture)
        signals["mixture"] = as_tensor("mixture", mixture[..., None, :], "channel", 1)[..., None, :].to(
            s.device
        )
    flat = [x.reshape(-1, *x.shape[-3:]) for x in _of_one_length(signals, rate, align)]
    shape, texts = s.shape[:-2], _texts(transcripts, s.shape[:-2])
    for metric in chosen.values():
        metric.check_length(s.shape[-1] / rate)
        metric.loaded_model()

    scoring = _Scoring(chosen, rate, texts, full_scale(estimate), reference is not None, align, details)
    with computing(with_gradients=is_a_loss), reusing_memory(s.numel()):
        found, *values = in_parts(scoring.of_part, flat[0], torch.arange(len(texts)), *flat[1:])
    for complaint in scoring.complaints():
        warnings.warn(complaint, RuntimeWarning, stacklevel=2)
    named = dict(zip(chosen, values, strict=True)) | ({"order": found} if order else {})
    kind = y if is_a_loss else estimate if reference is None else reference
    scores = {name: like(kind, value.view(shape)) for name, value in named.items()}
    return scores | {name: np.reshape(values, shape) for name, values in scoring.details.items()}


@dataclass
class _Scoring:
    """One call of ``score``, and what its parts have found besides their scores."""

    metrics: dict[str, Metric]
    rate: int
    texts: np.ndarray
    full_scale: float
    has_reference: bool
    aligns: bool
    keeps_details: bool
    details: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    delays: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    raised: dict[str, None] = field(default_factory=dict)
    nans: Counter[str] = field(default_factory=Counter)

    def of_part(self, s: Tensor, items: Tensor, y: Tensor, x: Tensor | None = None) -> tuple[Tensor, ...]:
        """The order and each score. Signals are ``(batch, source, channel, sample)``."""
        heard = y if x is None else torch.cat([y, x.expand_as(y[:, :1])], 1)  # a late mixture inflates gains
        delays = heard.new_zeros(heard.shape[:2], dtype=torch.long)
        if self.aligns or (self.has_reference and not y.requires_grad):
            delays = find_delays(s[:, :, 0].float(), heard[:, :, 0].detach().float(), self.rate)
        if self.aligns:
            span = common_span(delays, s.shape[-1]).unsqueeze(2)
            s, heard = s * span, advanced(heard, delays[..., None].expand(heard.shape[:3])) * span
            y, x = heard[:, : y.shape[1]], None if x is None else heard[:, -1:].detach()

        facts = [{"transcript": text} for text in self.texts[items.numpy()].ravel()]
        truth = Truth(s, None if x is None else x[:, :, 0], self.rate, facts, self.full_scale)
        match = Match(truth, y, order=self._own_order(truth, y[:, :, 0]))
        scores = match.scores(list(self.metrics.values()))
        self.delays["estimate"] += delays.gather(1, match.order).ravel().tolist()  # not the spares'
        self.delays["mixture"] += delays[:, y.shape[1] :].ravel().tolist()
        self._note(match, scores)
        return match.order, *(scores[metric.name] for metric in self.metrics.values())

    def complaints(self) -> Iterator[str]:
        for what, delays in self.delays.items():
            if any(delays):
                yield describe_delays(delays, self.aligns, "align=True or --align", what)
        yield from self.raised
        yield from (
            f"{count} source(s) score NaN, because {why}" for why, count in self.nans.items() if count
        )

    def _own_order(self, truth: Truth, y: Tensor) -> Tensor | None:
        """Where it is not BSS Eval's."""
        if not self.has_reference:
            return torch.arange(y.shape[1], device=y.device).expand(y.shape[:2])
        if self.metrics and self.metrics.keys() <= {SI_SDR.name, SI_SDR_GAIN.name}:
            return order_by_si_sdr(truth, y, [0] * y.shape[1])
        return None

    def _note(self, match: Match, scores: dict[str, Tensor]) -> None:
        for code, errors in match.raised.items():
            self.raised |= dict.fromkeys(f"{code.name} raised {error}" for error in errors.values())
        is_nan = torch.stack([match.order < 0, *map(Tensor.isnan, scores.values())]).any(0)
        missing = {
            "the reference is silent": is_nan & match.silent_reference & self.has_reference,
            "the estimate is silent": is_nan & match.silent_estimate,
        }
        for name, metric in self.metrics.items():
            missing[f"{name}: {metric.why_missing}"] = scores[metric.name].isnan() & ~match.is_silent_for(
                metric
            )
            for column, values in metric.detail_columns(match).items() if self.keeps_details else ():
                self.details[name + column.removeprefix(metric.name)] += values
        self.nans.update(
            dict(zip(missing, torch.stack([*missing.values()]).sum((1, 2)).tolist(), strict=True))
        )


def _check_needs(metrics: dict[str, Metric], aligns: bool, **given: Any) -> None:
    for need in (need for need, value in given.items() if value is None):
        if needy := [name for name, metric in metrics.items() if need in metric.needs]:
            raise InputError(f"{', '.join(needy)} cannot be scored without {WITHOUT[need]}")
    if aligns and given["reference"] is None:
        raise InputError(f"no delay can be found without {WITHOUT['reference']}")


def _chosen(metrics: Any, options: dict[str, Any]) -> dict[str, Metric]:
    """By the names that were asked for, each with the options that it takes."""
    plain = [metric_from(spec) for spec in ([metrics] if isinstance(metrics, str) else metrics)]
    for name in options:
        if name not in metric_options():
            raise unknown("option of a metric", name, metric_options())
        if not any(name in metric.open_to(options) for metric in plain):
            raise InputError(f"{name} has no effect: {option_need(name)}")
    return {m.name: m.having(m.open_to(options)) for m in plain}


def _as_images(name: str, signal: Any, has_channels: bool, keeps_gradient: bool = False) -> Tensor:
    """``(..., source, channel, sample)``."""
    if not has_channels:
        return as_tensor(name, signal, "source", MAX_SOURCES, keeps_gradient).unsqueeze(-2)
    images = as_tensor(name, signal, "channel", MAX_CHANNELS, keeps_gradient)
    if images.ndim < 3 or images.shape[-3] > MAX_SOURCES:
        shape = f"(..., source, channel, sample), with up to {MAX_SOURCES} sources"
        raise InputError(f"a multichannel {name} must be {shape}, got {tuple(images.shape)}")
    return images


def _texts(transcripts: Any, shape: torch.Size) -> np.ndarray:
    """``(mixture, source)``."""
    if transcripts is None:
        return np.full((shape[:-1].numel(), shape[-1]), None)
    texts = np.atleast_1d(np.array(transcripts, object))
    if texts.shape not in (shape, (shape.numel(),)) or not all(isinstance(t, str) for t in texts.ravel()):
        raise InputError(f"transcripts must be a text for each reference, {tuple(shape)}, got {texts.shape}")
    return texts.reshape(-1, shape[-1])


def _evened(estimate: Any, rate: int) -> Any:
    """A list of estimates, cut to its shortest if that is only a little shorter."""
    lengths = (
        [len(one) for one in estimate if np.ndim(one) == 1] if isinstance(estimate, list | tuple) else []
    )
    if len(set(lengths)) < 2 or not is_remainder(min(lengths), max(lengths), rate):
        return estimate
    warnings.warn(f"estimates of {lengths} samples were cut to the shortest", RuntimeWarning, stacklevel=3)
    return [one[: min(lengths)] for one in estimate]


def _of_one_length(signals: dict[str, Tensor], rate: int, may_be_late: bool) -> list[Tensor]:
    *batch, sources, channels, length = signals["reference"].shape
    for name, signal in signals.items():
        expected = (*batch, 1, 1) if name == "mixture" else (*batch, max(sources, signal.shape[-3]), channels)
        if signal.shape[:-1] != expected or not is_remainder(length, signal.shape[-1], rate, may_be_late):
            shape = tuple(signals["reference"].squeeze(-2).shape)
            given = tuple(signal.squeeze((-3, -2) if name == "mixture" else -2).shape)
            but = ", without the sources" * (name == "mixture")
            raise InputError(f"reference {shape} and {name} {given} must have one shape{but}")
    lengths = {name: signal.shape[-1] for name, signal in signals.items()}
    if len(set(lengths.values())) > 1:
        each = ", ".join(f"{name} {samples}" for name, samples in lengths.items())
        warnings.warn(f"lengths differ ({each}): all were cut to the shortest", RuntimeWarning, stacklevel=3)
    return [signal[..., : min(lengths.values())] for signal in signals.values()]
