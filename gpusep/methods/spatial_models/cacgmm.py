"""The complex angular central Gaussian mixture model (Ito, Araki and Nakatani, 2016).

In each bin, the direction of each frame's vector is drawn from one of the sources' distributions;
the posteriors are the masks. Sources may outnumber microphones.
"""

from dataclasses import dataclass

from torch import Tensor

from gpusep.bss.permutation import align, in_order
from gpusep.bss.scaling import at_mics
from gpusep.bss.source_models import seeded
from gpusep.bss.whitening import Whitened
from gpusep.dsp.elementwise import power, tiny
from gpusep.dsp.linalg import adjoint, diagonal, inverse_cholesky, loaded, matmul, trace
from gpusep.dsp.outer import BinProducts, pack
from gpusep.methods.spectral import Separated, SpectralMethod, WantedOutputs
from gpusep.options import Iterations
from gpusep.runtime.iterate import State, iterate

LOADING = 1e-5


@dataclass(frozen=True, kw_only=True)
class Cacgmm(SpectralMethod):
    name = "cacgmm"
    version = 2
    needs_a_channel_per_source = False
    bytes_per_unit = 24

    iterations: Iterations = 30

    def separate(self, X: Tensor, wanted: WantedOutputs) -> Separated:
        # Whitening changes only the conditioning. Further components hold hardly any speech,
        # and would count as much as the first.
        directions = unit_directions(Whitened.of(X, min(X.shape[1], 2 * wanted.sources)).Z)
        start = seeded(wanted.sources, 1, X.shape[-1], like=X).pow(4).expand(-1, -1, X.shape[-2], -1)
        first = self.iterations // 2
        masks = cacgmm(directions, start / start.sum(1, keepdim=True), first, shared_prior=False)
        masks = cacgmm(directions, in_order(masks, align(masks)), self.iterations - first, shared_prior=True)
        return Separated(masks * at_mics(X, wanted.mics))


def unit_directions(Z: Tensor) -> BinProducts:
    return BinProducts.of(Z * power(Z).sum(1, keepdim=True).clamp_min_(tiny(Z)).rsqrt_())


def cacgmm(directions: BinProducts, masks: Tensor, iterations: int, shared_prior: bool) -> Tensor:
    """EM from ``masks`` ``(batch, source, freq, frame)``.

    The prior is each bin's own, or each frame's. A frame's is shared by all bins, and so holds
    them in one order.
    """

    def maximised(masks: Tensor, weight: Tensor) -> State:
        prior = masks.mean(-2 if shared_prior else -1, keepdim=True).add_(1e-4)
        return prior, loaded(directions.covariance(weight), LOADING)

    def expected(prior: Tensor, B: Tensor) -> State:
        root, channels = inverse_cholesky(B * trace(B).reciprocal()), B.shape[-2]
        # Scaled to a determinant of 1, B leaves the density (zᴴ B⁻¹ z)^−M.
        root = root * diagonal(root.real).log().mean(-2).neg().exp()[:, :, None, None]
        closeness = directions.form(pack(matmul(adjoint(root), root))).clamp_min_(LOADING).reciprocal_()
        in_range = closeness if channels < 6 else closeness / closeness.amax(1, keepdim=True)
        masks = _whole_power(in_range, channels).mul_(prior)
        masks = masks.div_(masks.sum(1, keepdim=True))
        return masks, masks * closeness

    if not iterations:
        return masks
    model = iterate(lambda model: maximised(*expected(*model)), maximised(masks, masks), iterations - 1)
    return expected(*model)[0]


def _whole_power(base: Tensor, exponent: int) -> Tensor:
    """By squaring: ``pow`` is ten times slower above the cube."""
    if exponent <= 3:
        return base**exponent
    squared = _whole_power(base, exponent // 2).square_()
    return squared.mul_(base) if exponent % 2 else squared
