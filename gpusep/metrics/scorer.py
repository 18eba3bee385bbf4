"""Matching a stage's outputs to the talkers once, and scoring that match by every metric."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property

import torch
from torch import Tensor

from gpusep.dsp.assignment import reorder
from gpusep.dsp.elementwise import is_silent
from gpusep.dsp.stft import Stft, mask_stft
from gpusep.io.usercode.code import UserCode
from gpusep.metrics.bss_eval import TAPS
from gpusep.metrics.declaration import Metric
from gpusep.metrics.mask_scores import mask_errors
from gpusep.metrics.matching import Ratios, order_by_sir, order_by_sir_where_in_doubt, ratios_of_pairs
from gpusep.metrics.truth import Truth


class Match:
    """Outputs paired with sources, by default as BSS Eval pairs them. Spare ones are left out.

    Every attribute is ``(batch, source, ...)``, in the order of the references, and is taken at the
    microphone where that source's output is heard.
    """

    def __init__(
        self,
        truth: Truth,
        outputs: Tensor,
        mics: Sequence[int] | None = None,
        stft: Stft | None = None,
        mask: Tensor | None = None,
        *,
        order: Tensor | None = None,
    ) -> None:
        """``outputs`` is ``(batch, output, sample)``, or has an axis more for all the truth's microphones."""
        self.truth: Truth = truth
        self.sample_rate = truth.sample_rate
        self.output_images = outputs if outputs.ndim == 4 else None
        self.outputs, self.output_mask = outputs[:, :, 0] if outputs.ndim == 4 else outputs, mask
        self.stft = stft or mask_stft(truth.sample_rate)
        self.mics = list(mics or [0] * outputs.shape[1])
        if order is not None:
            self.order = order
        self._pairs: dict[int, Ratios] = {}  # by taps
        self._computed: dict[Metric, Tensor] = {}
        self.raised: dict[UserCode, dict[int, str]] = {}  # by users' metrics, for each row that did

    def with_mask_stft(self, stft: Stft | None) -> "Match":
        """The same match, with the ideal mask of another STFT."""
        if stft is None or stft == self.stft:
            return self
        other = copy(self)
        other.stft, other._computed = stft, {}
        vars(other).pop("ideal", None)
        return other

    @cached_property
    def order(self) -> Tensor:
        """Each source's output."""
        if TAPS in self._pairs:
            return order_by_sir(self._pairs[TAPS])
        return order_by_sir_where_in_doubt(self.truth, self.outputs, self.mics)

    @cached_property
    def mic(self) -> Tensor:
        return torch.tensor(self.mics, device=self.outputs.device)[self.order]

    def ratios(self, taps: int = TAPS) -> Ratios:
        if taps not in self._pairs:
            with torch.set_grad_enabled(self.outputs.requires_grad):  # whichever metric asks first
                self._pairs[taps] = ratios_of_pairs(self.truth, self.outputs, self.mics, taps)
        return {name: v.gather(-1, self.order[..., None])[..., 0] for name, v in self._pairs[taps].items()}

    @property
    def has_binary_mask(self) -> bool:
        return self.output_mask is not None and self.output_mask.dtype == torch.bool

    def at_own_mic(self, at: Callable[[int], Tensor]) -> Tensor:
        first, *others = dict.fromkeys(self.mics)
        values = at(first)
        for mic in others:
            here = (self.mic == mic).view(*self.mic.shape, *[1] * (values.ndim - 2))
            values = torch.where(here, at(mic), values)
        return values

    @cached_property
    def estimate(self) -> Tensor:
        with torch.set_grad_enabled(self.outputs.requires_grad):  # whichever metric asks first
            return reorder(self.outputs, self.order)

    @cached_property
    def mask(self) -> Tensor | None:
        return None if self.output_mask is None else reorder(self.output_mask.mT, self.order).mT

    @cached_property
    def reference(self) -> Tensor:
        return self.at_own_mic(lambda mic: self.truth.images[:, :, mic])

    @property
    def mixture(self) -> Tensor:
        return self.at_own_mic(self.truth.microphone).expand_as(self.reference)

    @property
    def images(self) -> tuple[Tensor, Tensor]:
        """The references and the estimates on all their channels, ``(batch, source, mic, sample)``."""
        if self.output_images is None:
            return self.reference.unsqueeze(2), self.estimate.unsqueeze(2)
        return self.truth.images, reorder(self.output_images, self.order)

    @cached_property
    def ideal(self) -> Tensor:
        return self.at_own_mic(lambda mic: self.truth.ideal(mic, self.stft)[0])

    @cached_property
    def mask_errors(self) -> tuple[Tensor, ...]:
        if self.mask is None or not self.has_binary_mask:
            return (torch.full_like(self.order, torch.nan, dtype=torch.float64),) * 2
        ideal = self.at_own_mic(lambda mic: self.truth.ideal(mic, self.stft)[1].mT).mT
        return mask_errors(ideal, self.mask, self.at_own_mic(self.truth.microphone), self.stft)

    @cached_property
    def silent_estimate(self) -> Tensor:
        return is_silent(self.outputs).gather(-1, self.order)

    @cached_property
    def silent_reference(self) -> Tensor:
        return is_silent(self.reference)

    def is_silent_for(self, metric: Metric) -> Tensor:
        if metric.takes_every_channel:
            return torch.stack([is_silent(images).all(-1) for images in self.images]).any(0)
        return self.silent_reference | (self.silent_estimate & (not metric.counts_failures))

    def scores(self, metrics: Sequence[Metric]) -> dict[str, Tensor]:
        """Float64 ``(batch, source)``; NaN where a signal that it needs is silent, and never infinite."""
        for metric in metrics:
            if metric not in self._computed:
                with torch.set_grad_enabled(metric.is_differentiable and self.outputs.requires_grad):
                    values = metric.compute(self, **metric.options.values()).double()
                    missing = self.is_silent_for(metric) | values.isinf()
                    self._computed[metric] = values.masked_fill(missing, torch.nan)
        return {metric.name: self._computed[metric] for metric in metrics}
