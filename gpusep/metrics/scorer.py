"""Matching a stage's outputs to the talkers once, and scoring that match by every metric."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property

import torch
from torch import Tensor

from gpusep.dsp.assignment import best_order, reorder
from gpusep.dsp.stft import Stft, mask_stft
from gpusep.io.usercode.code import UserCode
from gpusep.metrics.bss_eval import CEILING_DB, BssEval
from gpusep.metrics.declaration import Metric
from gpusep.metrics.mask_scores import ideally_masked, mask_errors


class Truth:
    """What a batch is scored against. What depends on it alone is computed once and kept."""

    def __init__(self, images: Tensor, mixture: Tensor | None, sample_rate: int) -> None:
        """``images`` is ``(batch, source, mic, sample)`` and ``mixture`` ``(batch, mic, sample)``."""
        self.images, self.mixture, self.sample_rate = images, mixture, sample_rate
        self._bss: dict[int, BssEval] = {}
        self._unprocessed: dict[int, Tensor] = {}
        self._ideal: dict[tuple[int, Stft], tuple[Tensor, ...]] = {}

    def microphone(self, mic: int) -> Tensor:
        if self.mixture is None:
            raise ValueError("a metric that asks for the mixture must declare needs_mixture")
        return self.mixture[:, mic, None]

    def bss(self, mic: int) -> BssEval:
        if mic not in self._bss:
            self._bss[mic] = BssEval(self.images[:, :, mic])
        return self._bss[mic]

    def unprocessed_sdr(self, mic: int) -> Tensor:
        if mic not in self._unprocessed:
            self._unprocessed[mic] = self.bss(mic).ratios(self.microphone(mic))["sdr"][..., 0]
        return self._unprocessed[mic]

    def ideal(self, mic: int, stft: Stft) -> tuple[Tensor, ...]:
        if (mic, stft) not in self._ideal:
            self._ideal = {key: kept for key, kept in self._ideal.items() if key[1] == stft}
            self._ideal[mic, stft] = ideally_masked(self.images[:, :, mic], self.microphone(mic), stft)
        return self._ideal[mic, stft]


class Match:
    """Outputs paired with sources by the largest total SIR, as BSS Eval pairs them. Spare ones are left out.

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
    ) -> None:
        self.truth: Truth = truth
        self.sample_rate = truth.sample_rate
        self.outputs, self.output_mask = outputs, mask
        self.stft = stft or mask_stft(truth.sample_rate)
        self.mics = list(mics or [0] * outputs.shape[1])

        if len(set(self.mics)) == 1:
            pairs = truth.bss(self.mics[0]).ratios(outputs)
        else:
            each = [truth.bss(mic).ratios(outputs[:, n, None]) for n, mic in enumerate(self.mics)]
            pairs = {name: torch.cat([one[name] for one in each], -1) for name in each[0]}
        self.order = _matched(pairs)
        self.ratios: dict[str, Tensor] = {
            k: v.gather(-1, self.order[..., None])[..., 0] for k, v in pairs.items()
        }
        self.mic = torch.tensor(self.mics, device=outputs.device)[self.order]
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
        return reorder(self.outputs, self.order)

    @cached_property
    def mask(self) -> Tensor | None:
        return None if self.output_mask is None else reorder(self.output_mask.mT, self.order).mT

    @cached_property
    def reference(self) -> Tensor:
        return self.at_own_mic(lambda mic: self.truth.images[:, :, mic])

    @cached_property
    def ideal(self) -> Tensor:
        return self.at_own_mic(lambda mic: self.truth.ideal(mic, self.stft)[0])

    @cached_property
    def mask_errors(self) -> tuple[Tensor, ...]:
        if self.mask is None or not self.has_binary_mask:
            return (torch.full_like(self.ratios["sdr"], torch.nan),) * 2
        ideal = self.at_own_mic(lambda mic: self.truth.ideal(mic, self.stft)[1].mT).mT
        return mask_errors(ideal, self.mask, self.at_own_mic(self.truth.microphone), self.stft)

    @cached_property
    def silent_estimate(self) -> Tensor:
        return _is_silent(self.outputs).gather(-1, self.order)

    @cached_property
    def silent_reference(self) -> Tensor:
        return _is_silent(self.reference)

    def scores(self, metrics: Sequence[Metric]) -> dict[str, Tensor]:
        """Float64 ``(batch, source)``; NaN wherever either signal is silent, and never infinite."""
        silent = self.silent_estimate | self.silent_reference
        for metric in metrics:
            if metric not in self._computed:
                values = metric.compute(self).double()
                self._computed[metric] = values.masked_fill(silent | values.isinf(), torch.nan)
        return {metric.name: self._computed[metric] for metric in metrics}


def _matched(pairs: dict[str, Tensor]) -> Tensor:
    """Each source's output, from the ratios ``(batch, source, output)``."""
    sir = pairs["sir"].nan_to_num(0)
    if sir.shape[-1] == sir.shape[-2]:
        return best_order(sir)
    # SIR is deaf to noise: by it, an output of noise with a trace of one talker would pass for that talker.
    chosen = best_order(pairs["sdr"].nan_to_num(-2 * CEILING_DB)).sort(-1).values
    return chosen.gather(-1, best_order(sir.take_along_dim(chosen.unsqueeze(1), -1)))


def _is_silent(signal: Tensor) -> Tensor:
    return (signal.amax(-1) == 0) & (signal.amin(-1) == 0)
