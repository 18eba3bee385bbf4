"""What the methods that dereverberate as they separate have in common.

Their outputs are ``y_t = W x_t − G [x_{t−delay}; …; x_{t−delay−taps+1}]``. With ``G`` held as
``W⁻¹ G``, the rest is the plain method on dereverberated channels, so the two take turns.
"""

from dataclasses import dataclass
from typing import Annotated

from torch import Tensor

from gpusep.bss.updates import mixing_of
from gpusep.bss.wpe import wpe_of_outputs
from gpusep.dsp.linalg import transform
from gpusep.options import Options, Range


@dataclass(frozen=True, kw_only=True)
class Prediction(Options):
    taps: Annotated[int, Range(1, 64, "frames")] = 5
    delay: Annotated[int, Range(1, 64, "frames")] = 2
    # Of the whitened past's mean power. Without it, G fits the talkers' own speech in a short recording.
    loading: Annotated[float, Range(1e-6, 1)] = 0.01
    # Fitting G costs as much as ten iterations of the rest. The papers do it at every one.
    refit_every: Annotated[int, Range(1, 100_000, "iterations")] = 10

    def turns(self, iterations: int) -> list[int]:
        """How many iterations come before each fit of ``G``."""
        return [min(self.refit_every, iterations - done) for done in range(0, iterations, self.refit_every)]

    def dereverberated(self, Z: Tensor, W: Tensor, weight: Tensor, C: Tensor | None = None) -> Tensor:
        """``Z`` less the late reverberation of the outputs of ``W``, whose variances are ``1 / weight``."""
        Y = transform(W, Z)
        late = Y - wpe_of_outputs(Y, weight, Z, self.taps, self.delay, self.loading)
        return Z - transform(mixing_of(W, C), late)
