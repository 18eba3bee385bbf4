"""Causal counterparts of scaling to a peak and of reducing the channels by PCA."""

from torch import Tensor

from gpusep.dsp.elementwise import nonzero
from gpusep.dsp.linalg import adjoint, inverse, inverse_cholesky, loaded, matmul

LOADING = 1e-5  # keeps the subspace whole when fewer talkers than its size have been heard


def gain_so_far(power: Tensor, is_heard: Tensor) -> Tensor:
    """What brings the mean ``power`` ``(frame, ...)`` of the frames heard up to each one to 1."""
    return nonzero(power.cumsum(0) / nonzero(is_heard.cumsum(0))).rsqrt()


def tracked_subspace(E: Tensor, C: Tensor) -> Tensor:
    """The orthonormal rows ``E``, one power iteration nearer to the principal subspace of ``C``.

    Unlike eigenvectors they do not turn within it, so that filters of ``E x`` stay valid.
    """
    EC = matmul(E, loaded(C, LOADING))
    E = matmul(inverse(matmul(EC, adjoint(E))), EC)
    return matmul(inverse_cholesky(matmul(E, adjoint(E))), E)
