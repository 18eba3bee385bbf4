"""ICA in each bin alone: the whitening, ordering and scaling that five methods share."""

from abc import abstractmethod
from dataclasses import dataclass

from torch import Tensor

from gpusep.bss.permutation import aliases, align, column_cosines, rows_in_order, shares
from gpusep.bss.scaling import rescaled
from gpusep.bss.whitening import Whitened
from gpusep.dsp.linalg import inverse, transform
from gpusep.dsp.stft import bin_frequencies
from gpusep.methods.spectral import Separated, SpectralMethod, WantedOutputs
from gpusep.options import Spacing


@dataclass(frozen=True, kw_only=True)
class BinwiseIca(SpectralMethod):
    frame_seconds = 0.032

    spacing: Spacing | None = None

    @abstractmethod
    def unmixing(self, white: Whitened, X: Tensor, wanted: WantedOutputs) -> Tensor:
        """``B`` ``(batch, source, source, freq)`` for the whitened spectra, in any order and scale."""

    def usable_spacing(self, wanted: WantedOutputs) -> float | None:
        return None if self.spacing is None or aliases(self.spacing, wanted.sample_rate) else self.spacing

    def separate(self, X: Tensor, wanted: WantedOutputs) -> Separated:
        white = Whitened.of(X, wanted.sources)
        B = self.unmixing(white, X, wanted)
        H, spacing = white.mixing(inverse(B)), self.usable_spacing(wanted)
        cosines = (
            None if spacing is None else column_cosines(H, bin_frequencies(X, wanted.sample_rate), spacing)
        )
        order = align(shares(transform(rescaled(B, H, (0,) * wanted.sources), white.Z)), cosines)
        return Separated(white.outputs(rows_in_order(B, order), wanted.mics))
