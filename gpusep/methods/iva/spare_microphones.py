"""What the methods that filter every microphone have in common."""

from dataclasses import dataclass, replace

from torch import Tensor

from gpusep.bss.whitening import Whitened
from gpusep.dsp.elementwise import power
from gpusep.options import Fraction, Options


@dataclass(frozen=True, kw_only=True)
class SpareMicrophones(Options):
    # Of a bin's strongest principal component. With no noise or echo to fill it, a fainter one holds only
    # traces of the talkers, and once it is whitened their outputs use it to cancel them.
    spare_floor: Fraction = 1e-4

    def whitened(self, X: Tensor, talkers: int) -> Whitened:
        """Every component. Of those beyond one for each talker, the faint ones are silent."""
        if talkers == X.shape[1]:
            return Whitened.of(X, talkers)
        white = Whitened.of(X, X.shape[1], by_strength=True)
        strength = power(white.back).sum(1)  # (batch, component, freq)
        is_kept = strength >= self.spare_floor * strength[:, :1]
        is_kept[:, :talkers] = True
        return replace(white, Z=white.Z * is_kept.unsqueeze(-1))
