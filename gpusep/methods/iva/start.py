"""A start for the richer models, which otherwise can lock bands of bins in different orders."""

from torch import Tensor
from torch.nn.functional import pad

from gpusep.bss.permutation import align, rows_in_order, shares
from gpusep.bss.whitening import Whitened
from gpusep.methods.iva.auxiva import auxiva

LAPLACE_ITERATIONS, GAUSS_ITERATIONS = 15, 10


def iva_start(white: Whitened, sources: int) -> Tensor:
    """``W`` ``(batch, source, component, freq)`` from IVA on the first components of ``white``.

    Laplace's contrast loses a talker less often, and Gauss's ends nearer. Bins are aligned between them.
    """
    first = white.first(sources)
    W = auxiva(first.Z, first.start(), "laplace", LAPLACE_ITERATIONS)
    W = rows_in_order(W, align(shares(first.outputs(W, (0,) * sources))))
    W = auxiva(first.Z, W, "gauss", GAUSS_ITERATIONS)
    return pad(W, (0, 0, 0, white.Z.shape[1] - sources))
