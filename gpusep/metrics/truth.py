"""What a batch is scored against. What depends on it alone is computed once and kept."""

from collections.abc import Hashable, Sequence
from typing import Any

from torch import Tensor

from gpusep.dsp.stft import Stft
from gpusep.metrics.bss_eval import TAPS, BssEval
from gpusep.metrics.mask_scores import ideally_masked


class Truth:
    def __init__(
        self,
        images: Tensor,
        mixture: Tensor | None,
        sample_rate: int,
        facts: Sequence[dict[str, Any]] = (),
        full_scale: float | None = None,
    ) -> None:
        """
        Args:
            images: ``(batch, source, mic, sample)``.
            mixture: ``(batch, mic, sample)``, with its noise: the images do not add up to it.
            facts: Talker, transcript and so on, for each mixture and source in turn.
            full_scale: Of signals that are as a user gave them. A study's level is arbitrary.
        """
        self.images, self.mixture, self.sample_rate = images, mixture, sample_rate
        self.facts, self.full_scale = facts, full_scale
        self.judged: dict[Hashable, Any] = {}  # what each model made of each signal
        self._bss: dict[tuple[int, int], BssEval] = {}
        self._unprocessed: dict[tuple[int, int], Tensor] = {}
        self._ideal: dict[tuple[int, Stft], tuple[Tensor, ...]] = {}

    @property
    def transcripts(self) -> list[str]:
        return [row["transcript"] for row in self.facts]

    def microphone(self, mic: int) -> Tensor:
        if self.mixture is None:
            raise ValueError("a metric that asks for the mixture must have it among its needs")
        return self.mixture[:, mic, None]

    def bss(self, mic: int, taps: int = TAPS) -> BssEval:
        if (mic, taps) not in self._bss:
            self._bss[mic, taps] = BssEval(self.images[:, :, mic], taps)
        return self._bss[mic, taps]

    def unprocessed_sdr(self, mic: int, taps: int) -> Tensor:
        if (mic, taps) not in self._unprocessed:
            self._unprocessed[mic, taps] = self.bss(mic, taps).ratios(self.microphone(mic))["sdr"][..., 0]
        return self._unprocessed[mic, taps]

    def ideal(self, mic: int, stft: Stft) -> tuple[Tensor, ...]:
        if (mic, stft) not in self._ideal:
            self._ideal = {key: kept for key, kept in self._ideal.items() if key[1] == stft}
            self._ideal[mic, stft] = ideally_masked(self.images[:, :, mic], self.microphone(mic), stft)
        return self._ideal[mic, stft]
