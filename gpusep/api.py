"""``separate`` and ``score``: tensors or NumPy arrays in, the same kind out."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from gpusep.dsp.alignment import advanced, common_span, describe_delays, find_delays, is_remainder
from gpusep.errors import InputError
from gpusep.io.arrays import Signal, as_tensor, like
from gpusep.methods.base import Method
from gpusep.methods.long_recordings import SHORTEST_PIECE_SECONDS
from gpusep.methods.pipeline import Pipeline
from gpusep.methods.recordings import Request
from gpusep.methods.registry import method_classes
from gpusep.methods.user import method_from
from gpusep.metrics.declaration import Metric
from gpusep.metrics.scorer import Match, Truth
from gpusep.metrics.user import metric_from
from gpusep.options import MAX_CHANNELS, MAX_SOURCES, RecordingSetup, SampleRate, checked
from gpusep.runtime.chunks import Tensors, in_chunks
from gpusep.runtime.memory import reusing_memory
from gpusep.runtime.precision import computing

MAX_SAMPLES = 2**30  # of one recording: three hours of 48 kHz stereo
PIECE_VALUES = 2**25  # see Footprint; about 90 s of 48 kHz stereo for auxiva
BYTES_AT_ONCE = 2**24  # of input, scaled up for a GPU, so that memory does not grow with the batch


def list_methods() -> list[str]:
    return list(method_classes())


def separate(
    mixture: Signal,
    sample_rate: int,
    method: str | Callable[..., Any] = "auto",
    sources: int | Literal["auto"] | None = None,
    *,
    images: Signal | None = None,
    mic_positions: Any = None,
    progress: Callable[[float], object] = float,
    return_mics: bool = False,
    **options: Any,
) -> Any:
    """Separate recordings into their talkers.

    gpusep's own blind methods are given no offset, silent channel or copy of a channel. They return a
    talker at the first live microphone, or at another if that one hardly hears them (docs/recordings.md).

    Args:
        mixture: Waveforms, ``(..., channel, sample)``. Leading axes are a batch.
        sample_rate: In Hz.
        method: One of ``list_methods()``, or a function or module of your own.
        sources: How many talkers; by default one for each channel, or as many as ``pedersen`` finds.
            ``"auto"`` counts those of each recording. In a batch, silent outputs make up the most.
        images: The true sources ``(..., source, channel, sample)``, for the ``oracle_*`` methods, and
            for a function of your own that asks for them.
        mic_positions: In metres, ``(channel, 3)``, for a function of your own that asks for them.
        progress: Called with the fraction done, as a long recording is separated in pieces.
        return_mics: Whether to return ``(talkers, mics)``, where ``mics`` ``(..., source)`` is the channel
            at which each is heard, and -1 for an output that only makes up the number.
        options: The method's own, named as the ``method.*`` keys, such as ``beamformer="mvdr"``.

    Returns:
        The last stage, ``(..., source, sample)``, at the input's length and level. Any spare
        outputs of your own function are among them.
    """
    x = as_tensor("mixture", mixture, "channel", MAX_CHANNELS)
    channels, length = x.shape[-2:]
    kind, truth = method_from(method), []
    if images is not None and kind.sees:
        s = as_tensor("images", images, "channel", MAX_CHANNELS).to(x.device)
        if s.ndim != x.ndim + 1 or (*s.shape[:-3], *s.shape[-2:]) != x.shape:
            raise InputError(f"images {tuple(s.shape)} do not fit the mixture {tuple(x.shape)}")
        sources, truth = s.shape[-3], [s.reshape(-1, *s.shape[-3:])]
    positions = None if mic_positions is None else torch.as_tensor(mic_positions).float().to(x.device)
    if positions is not None and positions.shape != (channels, 3):
        raise InputError(
            f"mic_positions must be (channel, 3) = ({channels}, 3), got {tuple(positions.shape)}"
        )
    request = prepared(kind, options, sample_rate, channels, sources, length, positions is not None)

    with computing(), reusing_memory(x.numel()):
        flat = x.reshape(-1, channels, length)
        groups, offset, complaints = request.plans(flat)
        parts = []
        for plan, items in groups.items():
            piece = _piece(plan.pipeline, plan.setup, length)
            run = partial(plan.separate, positions=positions, piece=piece, progress=progress)
            signals = (s if len(groups) == 1 else s[items] for s in (flat, offset, *truth))
            parts.append(_in_parts(run, *signals))
        y, mics = _joined(parts, list(groups.values()), request.outputs)
    for complaint in complaints:
        warnings.warn(complaint, RuntimeWarning, stacklevel=2)
    if kind.counts_sources and sources in (None, "auto"):
        y = y[:, : max(1, int(y.any(-1).sum(-1).max()))]
        mics = torch.where(y.any(-1), mics[:, : y.shape[1]], -1)
    talkers = like(mixture, y.reshape(*x.shape[:-2], -1, length))
    return (talkers, like(mixture, mics.reshape(*x.shape[:-2], -1))) if return_mics else talkers


def prepared(
    kind: type[Method],
    options: dict[str, Any],
    sample_rate: int,
    channels: int,
    sources: int | Literal["auto"] | None,
    length: int,
    has_positions: bool = False,
) -> Request:
    """What is asked for, checked as far as it can be before the recording is read."""
    pipeline, rate = Pipeline.build(kind, options), checked("sample_rate", sample_rate, SampleRate)
    request = Request.of(pipeline, rate, channels, sources, has_positions)
    _piece(pipeline.resolve(request.setup), request.setup, length)
    if channels * length > MAX_SAMPLES:
        raise InputError(
            f"{channels} channels of {length:,} samples are past the limit of {MAX_SAMPLES:,} in all"
        )
    return request


def _piece(pipeline: Pipeline, setup: RecordingSetup, length: int) -> int:
    """The most samples that it is given at once."""
    method, piece = pipeline.separator, length
    if method.footprint.is_known and not (method.counts_sources or method.sees):
        shortest = SHORTEST_PIECE_SECONDS * setup.sample_rate
        piece = min(length, max(pipeline.longest(setup, length, PIECE_VALUES), shortest))
    pipeline.check_length(setup, piece)
    return piece


def _joined(parts: list[tuple[Tensor, ...]], groups: list[list[int]], outputs: int) -> tuple[Tensor, ...]:
    """The talkers and microphones of groups of a batch, in its order, and with at least so many outputs."""
    (y, mics), outputs = parts[0], max(outputs, *(y.shape[1] for y, _ in parts))
    if len(parts) > 1 or y.shape[1] < outputs:
        shape = sum(map(len, groups)), outputs
        y, mics = y.new_zeros(*shape, y.shape[-1]), mics.new_full(shape, -1)
        for items, (talkers, where) in zip(groups, parts, strict=True):
            y[items, : talkers.shape[1]], mics[items, : talkers.shape[1]] = talkers, where
    return y, mics


def score(
    reference: Signal,
    estimate: Signal,
    sample_rate: int,
    metrics: Sequence[str | Callable[..., Any]] = ("sdr", "sir", "sar"),
    *,
    mixture: Signal | None = None,
    align: bool = False,
    order: bool = False,
) -> dict[str, Signal]:
    """Score estimates against references, finding which belongs to which.

    Args:
        reference: The true sources, ``(..., source, sample)``.
        estimate: The same shape, in any order. If one is a little shorter, the other is cut to it.
            Of more estimates than references, those that match best are scored.
        sample_rate: In Hz.
        metrics: Column names from docs/metrics.md, or functions of your own.
        mixture: The unprocessed microphone ``(..., sample)``, which ``sdr_gain`` and the mask scores
            need.
        align: Whether to take out each estimate's delay, and score the span that all then share.
            Otherwise a delay is only warned of.
        order: Whether to add ``"order"``, the index of each reference's estimate.

    Returns:
        ``{name: (..., source)}`` in float64, in the order of ``reference``. Ratios stop at 100 dB,
        which a perfect estimate gets. A score that does not exist is NaN, with a warning.
    """
    s = as_tensor("reference", reference, "source", MAX_SOURCES)
    rate = checked("sample_rate", sample_rate, SampleRate)
    y = as_tensor("estimate", _evened(estimate, rate), "source", MAX_SOURCES).to(s.device)
    chosen = [metric_from(m) for m in ([metrics] if isinstance(metrics, str) else metrics)]
    signals = {"reference": s, "estimate": y}
    if mixture is not None:
        mixture = mixture if isinstance(mixture, Tensor) else np.atleast_1d(mixture)
        signals["mixture"] = as_tensor("mixture", mixture[..., None, :], "channel", 1).to(s.device)
    elif needy := [metric.name for metric in chosen if metric.needs_mixture]:
        raise InputError(
            f"{', '.join(needy)} cannot be scored without the mixture, which may hold noise that the "
            "references do not: give mixture= in Python, or --mixture FILE"
        )
    raised: dict[str, None] = {}

    def of_chunk(s: Tensor, y: Tensor, x: Tensor | None = None) -> tuple[Tensor, ...]:
        heard = y if x is None else torch.cat([y, x], 1)  # a late mixture would inflate every gain
        delays = find_delays(s.float(), heard.float(), rate)
        if align:
            span = common_span(delays, s.shape[-1])
            s, heard = s * span, advanced(heard, delays) * span
            y, x = heard[:, : y.shape[1]], None if x is None else heard[:, -1:]
        match = Match(Truth(s.unsqueeze(2), x, rate), y)
        scores = match.scores(chosen)
        for code, errors in match.raised.items():
            raised.update(dict.fromkeys(f"{code.name} raised {error}" for error in errors.values()))
        delays = torch.cat([delays.gather(1, match.order), delays[:, y.shape[1] :]], 1)  # not the spares'
        return delays, match.order, match.silent_reference, match.silent_estimate, *scores.values()

    with computing(), reusing_memory(s.numel()):
        flat = [signal.reshape(-1, *signal.shape[-2:]) for signal in _of_one_length(signals, rate, align)]
        delays, found, no_reference, no_estimate, *values = _in_parts(of_chunk, *flat)
    for what, some in zip(("estimate", "mixture"), delays.split(s.shape[-2], 1), strict=False):
        if some.any():
            warnings.warn(
                describe_delays(some.ravel().tolist(), align, "align=True or --align", what),
                RuntimeWarning,
                2,
            )
    for complaint in raised:
        warnings.warn(complaint, RuntimeWarning, stacklevel=2)
    _warn_of_nans(chosen, values, no_reference, no_estimate)
    named = {metric.name: value for metric, value in zip(chosen, values, strict=True)}
    named |= {"order": found} if order else {}
    return {name: like(reference, value.view(s.shape[:-1])) for name, value in named.items()}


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
    *batch, sources, length = shape = tuple(signals["reference"].shape)
    for name, signal in signals.items():
        expected = (*batch, 1 if name == "mixture" else max(sources, signal.shape[-2]))
        if signal.shape[:-1] != expected or not is_remainder(length, signal.shape[-1], rate, may_be_late):
            given = tuple((signal.squeeze(-2) if name == "mixture" else signal).shape)
            but = ", without the sources" * (name == "mixture")
            raise InputError(f"reference {shape} and {name} {given} must have one shape{but}")
    lengths = {name: signal.shape[-1] for name, signal in signals.items()}
    if len(set(lengths.values())) > 1:
        each = ", ".join(f"{name} {samples}" for name, samples in lengths.items())
        warnings.warn(f"lengths differ ({each}): all were cut to the shortest", RuntimeWarning, stacklevel=3)
    return [signal[..., : min(lengths.values())] for signal in signals.values()]


def _warn_of_nans(metrics: list[Metric], values: list[Tensor], *silent: Tensor) -> None:
    no_reference, no_estimate, *nans = torch.stack([*silent, *map(Tensor.isnan, values)]).cpu()
    missing = {"the reference is silent": no_reference, "the estimate is silent": no_estimate}
    for metric, is_nan in zip(metrics, nans, strict=True):
        missing[f"{metric.name}: {metric.why_missing}"] = is_nan & ~(no_reference | no_estimate)
    for why, where in missing.items():
        if count := int(where.sum()):
            warnings.warn(f"{count} source(s) score NaN, because {why}", RuntimeWarning, stacklevel=3)


def _in_parts(function: Callable[..., Tensors], *batches: Tensor) -> Tensors:
    return in_chunks(function, *batches, item_bytes=4 * batches[0][0].numel(), room=BYTES_AT_ONCE)
