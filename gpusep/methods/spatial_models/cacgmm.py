"""Spatial clustering by cACGMM, with its masks applied to a microphone. Sources may outnumber them."""

from dataclasses import dataclass

from torch import Tensor

from gpusep.bss.clustering import Directions, aligned, in_each_bin, in_each_frame
from gpusep.bss.scaling import at_mics
from gpusep.bss.source_models import seeded
from gpusep.methods.spectral import Separated, SpectralMethod, WantedOutputs
from gpusep.options import Iterations
from gpusep.runtime.chunks import HELD_AT_ONCE


@dataclass(frozen=True, kw_only=True)
class Cacgmm(SpectralMethod):
    name = "cacgmm"
    version = 3
    needs_a_channel_per_source = False
    held = HELD_AT_ONCE

    iterations: Iterations = 30
    noise_class: bool = True

    def separate(self, X: Tensor, wanted: WantedOutputs) -> Separated:
        directions, first = Directions.of(X, wanted.sources, self.noise_class), self.iterations // 2
        start = seeded(wanted.sources, 1, X.shape[-1], like=X).pow(4).expand(-1, -1, X.shape[-2], -1)
        masks = directions.clustered(start / start.sum(1, keepdim=True), in_each_bin, first)
        masks = directions.clustered(aligned(masks), in_each_frame, self.iterations - first)
        return Separated(masks * at_mics(X, wanted.mics))
