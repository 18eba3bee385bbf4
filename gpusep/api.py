"""``separate`` and ``beamform``: tensors or NumPy arrays in, the same kind out."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from gpusep.dsp.elementwise import is_silent, peak
from gpusep.errors import InputError
from gpusep.io.arrays import Signal, as_tensor, like
from gpusep.methods.base import Method, Stage
from gpusep.methods.beamforming import Beamforming
from gpusep.methods.iva.learnt import with_source_model
from gpusep.methods.long_recordings import SHORTEST_PIECE_SECONDS
from gpusep.methods.mixture_batch import MixtureBatch
from gpusep.methods.pipeline import Pipeline
from gpusep.methods.recordings import Request
from gpusep.methods.registry import method_classes
from gpusep.methods.user import method_from
from gpusep.options import MAX_CHANNELS, MAX_SOURCES, RecordingSetup, SampleRate, checked
from gpusep.runtime.chunks import in_parts
from gpusep.runtime.compiling import expecting
from gpusep.runtime.memory import reusing_memory
from gpusep.runtime.precision import computing

MAX_SAMPLES = 2**30  # of one recording: three hours of 48 kHz stereo
PIECE_VALUES = 2**25  # see Footprint; about 90 s of 48 kHz stereo for auxiva


def list_methods() -> list[str]:
    """The names that ``separate`` takes as its ``method``.

    ``speechbrain`` and ``asteroid`` are left out, because they also need a ``model``. The ``oracle_*``
    methods are listed, and need the true sources. docs/methods.md describes each.

    Returns:
        A list of names.

    Example:
        >>> {"auto", "auxiva", "ilrma"} <= set(gpusep.list_methods())
        True
    """
    return [name for name, kind in method_classes().items() if not kind.needs_a_model]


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

    For gpusep's own blind methods, a DC offset is removed first, and so are channels that are silent or
    copy another. Each talker is returned as the first remaining microphone hears them, or as another
    does if that one hardly hears them; see docs/recordings.md.

    ``auxiva``, ``ilrma`` and ``unprocessed`` pass gradients to a ``mixture`` or a ``source_model`` that
    requires them, also with ``wpe`` and a ``beamformer``; see docs/networks.md.

    Args:
        mixture: Waveforms, as a tensor or an array, ``(..., channel, sample)``. Leading axes are a batch.
        sample_rate: In Hz.
        method: One of ``list_methods()``, ``speechbrain``, ``asteroid``, or a function or module of your own.
        sources: How many talkers; by default one for each channel, or as many as ``pedersen`` finds.
            ``"auto"`` counts those of each recording, and pads a batch with silent outputs to its
            largest count.
        images: Each true source as each microphone hears it, ``(..., source, channel, sample)``, for the
            ``oracle_*`` methods, and for a function of your own that asks for them.
        mic_positions: In metres, ``(channel, 3)``, for a function of your own that asks for them.
        progress: Called with the fraction done, as a long recording is separated in pieces.
        return_mics: Whether to return ``(talkers, mics)``, where ``mics`` ``(..., source)`` is the channel
            at which each talker is heard, and -1 for an output that is only padding.
        options: The method's own, named as the ``method.*`` keys, such as ``beamformer="mvdr"``. ``auxiva``
            also takes ``source_model``, a function or module in the place of its contrast.

    Returns:
        The talkers, ``(..., source, sample)``, at the input's length and level: a tensor for a tensor, and
        an array for an array. They are the method's last stage, and include any spare outputs of your
        own function.

    Example:
        >>> batch = next(iter(gpusep.mixtures({"scene.duration": 2, "scene.mics": 3}, batch_size=4)))
        >>> batch.mixture.shape
        torch.Size([4, 3, 20000])
        >>> gpusep.separate(batch.mixture, 10_000, "auxiva", sources=2, iterations=20).shape
        torch.Size([4, 2, 20000])
    """
    kind, truth = method_from(method), []
    source_model = None if "source_model" in kind.names() else options.pop("source_model", None)
    kind = kind if source_model is None else with_source_model(kind, source_model, options)
    keeps_gradients = kind.is_differentiable and torch.is_grad_enabled()
    x = as_tensor("mixture", mixture, "channel", MAX_CHANNELS, keeps_gradients)
    channels, length = x.shape[-2:]
    if images is not None and kind.sees:
        s = as_tensor("images", images, "channel", MAX_CHANNELS).to(x.device)
        if s.ndim != x.ndim + 1 or (*s.shape[:-3], *s.shape[-2:]) != x.shape:
            raise InputError(f"images {tuple(s.shape)} do not fit the mixture {tuple(x.shape)}")
        if sources not in (None, "auto", s.shape[-3]):
            raise InputError(f"sources={sources!r}, but images holds {s.shape[-3]}")
        sources, truth = s.shape[-3], [s.reshape(-1, *s.shape[-3:])]
    positions = None if mic_positions is None else _positions(mic_positions, channels).to(x.device)
    request = prepared(kind, options, sample_rate, channels, sources, length, positions is not None)

    flat = x.reshape(-1, channels, length)
    is_learning = keeps_gradients and (x.requires_grad or source_model is not None)
    with computing(with_gradients=is_learning), reusing_memory(x.numel()):
        groups, offset, complaints = request.plans(flat.detach())
        parts = []
        for plan, items in groups.items():
            piece = _piece(plan.pipeline, plan.setup, length)
            run = partial(plan.separate, positions=positions, piece=piece, progress=progress)
            signals = (s if len(groups) == 1 else s[items] for s in (flat, offset, *truth))
            with expecting(len(items)), torch.set_grad_enabled(is_learning and not plan.is_degenerate):
                parts.append(in_parts(run, *signals))
        y, mics = _joined(parts, list(groups.values()), request.outputs)
        if is_learning and all(plan.is_degenerate for plan in groups):
            y = y.detach().requires_grad_()  # so that a training loop can go on
    if lost := int(flat[is_silent(y).all(1)].any((1, 2)).sum()):
        complaints.append(f"{lost} mixture(s) are not silent, but {kind.name} gave only silence")
    for complaint in (*complaints, *request.pipeline.without_effect(options, request.setup)):
        warnings.warn(complaint, RuntimeWarning, stacklevel=2)
    if kind.counts_sources and sources in (None, "auto"):
        y = y[:, : max(1, int(y.any(-1).sum(-1).max()))]
        mics = torch.where(y.any(-1), mics[:, : y.shape[1]], -1)
    talkers = like(mixture, y.reshape(*x.shape[:-2], -1, length))
    return (talkers, like(mixture, mics.reshape(*x.shape[:-2], -1))) if return_mics else talkers


def beamform(
    mixture: Signal, estimate: Signal, sample_rate: int, beamformer: str = "mvdr", **options: Any
) -> Any:
    """Make each estimate again by filtering the microphones, as ``method.beamformer`` does.

    Gradients pass to both signals, so a network can be trained through the beamformer that will follow it.

    Args:
        mixture: Waveforms, as a tensor or an array, ``(..., channel, sample)``.
        estimate: Each talker as channel 0 hears them, at any gain and sign, ``(..., source, sample)``.
        sample_rate: In Hz.
        beamformer: ``mvdr``, ``gev`` or ``wpd``.
        options: Its own, named as the ``method.*`` keys, such as ``beamformer_nfft=2048``.

    Returns:
        The talkers at channel 0 and at the mixture's level, ``(..., source, sample)``.

    Example:
        >>> batch = next(iter(gpusep.mixtures({"scene.duration": 1, "scene.mics": 3}, batch_size=2)))
        >>> gpusep.beamform(batch.mixture, batch.reference, 10_000, "mvdr").shape
        torch.Size([2, 2, 10000])
    """
    x = as_tensor("mixture", mixture, "channel", MAX_CHANNELS, keeps_gradient=True)
    y = as_tensor("estimate", estimate, "source", MAX_SOURCES, keeps_gradient=True).to(x.device)
    (*batch, channels, length), rate = x.shape, checked("sample_rate", sample_rate, SampleRate)
    if (*y.shape[:-2], y.shape[-1]) != (*batch, length):
        raise InputError(f"estimate {tuple(y.shape)} does not fit the mixture {tuple(x.shape)}")
    setup = RecordingSetup(rate, channels, y.shape[-2])
    step = Beamforming.alone(beamformer, options, setup, length)

    def of_part(x: Tensor, y: Tensor) -> Tensor:
        part = MixtureBatch.of(x, rate, setup.sources)
        return (step(part, Stage("output", (y / peak(y)).float())).estimate * part.level).to(x.dtype)

    with computing(with_gradients=torch.is_grad_enabled()), reusing_memory(x.numel()):
        talkers = in_parts(of_part, x.reshape(-1, channels, length), y.reshape(-1, setup.sources, length))
    return like(mixture, talkers.view(y.shape))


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
    _piece(resolved := pipeline.resolve(request.setup), request.setup, length)
    resolved.separator.load(request.setup)
    if channels * length > MAX_SAMPLES:
        raise InputError(
            f"{channels} channels of {length:,} samples are past the limit of {MAX_SAMPLES:,} in all"
        )
    return request


def _positions(given: Any, channels: int) -> Tensor:
    with suppress(TypeError, ValueError):
        positions = given if isinstance(given, Tensor) else torch.from_numpy(np.array(given, np.float32))
        if positions.shape == (channels, 3) and positions.float().isfinite().all():
            return positions.float()
    raise InputError(f"mic_positions must be finite numbers, (channel, 3) = ({channels}, 3)")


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
