"""The peers, from waveform to waveform: one mixture at a time, which is their best form on a CPU."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import pyroomacoustics as pra
import torch
import torchiva
from ssspy.algorithm import projection_back
from ssspy.bss.cacgmm import CACGMM
from ssspy.bss.fdica import NaturalGradLaplaceFDICA
from ssspy.bss.ilrma import GaussILRMA
from ssspy.bss.iva import AuxLaplaceIVA
from ssspy.transform import whiten
from torch import Tensor

from gpusep.methods.iva.online_auxiva import OnlineAuxIva
from scripts.benchmarks.torch_peers import torchiva_iss
from tests.oracles import arrays as literal
from tests.oracles.multistage import istft, stft

Peer = Callable[[Tensor, int, int], Tensor]  # mixtures, NFFT and iterations


def _surviving(core: Callable[[np.ndarray, int], np.ndarray], X: np.ndarray, iterations: int) -> np.ndarray:
    """pyroomacoustics' ILRMA can end in a singular matrix. It then gets a few other random starts."""
    for _ in range(5):
        with suppress(np.linalg.LinAlgError):
            return core(X, iterations)
    return np.full_like(X, np.nan)


def in_numpy(core: Callable[[np.ndarray, int], np.ndarray]) -> Peer:
    """In the precision that it is given, with NumPy's own STFT.

    torch's idle threads would slow its BLAS, and the other way round.
    """

    def peer(mixtures: Tensor, nfft: int, iterations: int) -> Tensor:
        settings, outputs = (nfft, nfft, nfft // 4, "hann"), []
        for x in mixtures.numpy():
            np.random.seed(0)
            Y = _surviving(core, np.ascontiguousarray(stft(x, *settings)), iterations)
            outputs.append(istft(Y, x.shape[-1], *settings))
        return torch.from_numpy(np.array(outputs, np.float32))

    return peer


def entrants(
    family: dict[str, Peer], mixtures: Tensor, nfft: int, iterations: int
) -> dict[str, Callable[[], Tensor]]:
    """Each in our precision. Some in NumPy break down in it, or are slower, so they also run in double."""
    runs = {name: partial(peer, mixtures, nfft, iterations) for name, peer in family.items()}
    return runs | {
        f"{name}, double": partial(peer, mixtures.double(), nfft, iterations)
        for name, peer in family.items()
        if name != "torchiva"
    }


def of_pyroomacoustics(function: Callable[..., np.ndarray], **options: object) -> Peer:
    return in_numpy(lambda X, iterations: function(np.ascontiguousarray(X.T), n_iter=iterations, **options).T)


def of_ssspy(kind: type, **options: object) -> Peer:
    return in_numpy(lambda X, iterations: kind(record_loss=False, **options)(X, n_iter=iterations))


def of_torchiva(model: type, **options: int) -> Peer:
    def peer(mixtures: Tensor, nfft: int, iterations: int) -> Tensor:
        outputs = []
        for x in mixtures:
            torch.manual_seed(0)
            outputs.append(torchiva_iss(x, model, nfft, iterations, **options))
        return torch.stack(outputs)

    return peer


@in_numpy
def ssspy_fdica(X: np.ndarray, iterations: int) -> np.ndarray:
    """Whitened first, as ours is."""
    separate = NaturalGradLaplaceFDICA(0.1, is_holonomic=True, record_loss=False)
    return projection_back(separate(whiten(X), n_iter=iterations), X)


@in_numpy
def pca_auxiva(X: np.ndarray, iterations: int) -> np.ndarray:
    """pyroomacoustics' AuxIVA on two principal components, as ours takes them; quicker than its OverIVA."""
    bins = X.transpose(1, 0, 2)
    values, vectors = np.linalg.eigh(bins @ bins.conj().swapaxes(1, 2))
    Z = (vectors[..., -2:] / np.sqrt(values[:, None, -2:])).conj().swapaxes(1, 2) @ bins
    start = (vectors[..., :2, -2:] * np.sqrt(values[:, None, -2:])).astype(Z.dtype)
    Y = pra.bss.auxiva(
        np.ascontiguousarray(Z.transpose(2, 0, 1)), n_iter=iterations, proj_back=False, W0=start
    )
    return (Y * pra.bss.projection_back(Y, X[0].T).conj()).T


def _literal_ar_fastmnmf(X: np.ndarray, iterations: int, refit_every: int) -> np.ndarray:
    """Two talkers from the paper's circular start, with our taps."""
    (channels, bins, frames), random = X.shape, np.random.default_rng(0)
    Q = np.tile(np.eye(channels, dtype=X.dtype), (bins, 1, 1))
    g = np.where(np.arange(channels)[:, None] % 2 == np.arange(2), 1, 0.01).astype(X.real.dtype)
    W, H = (random.random(shape, g.dtype) for shape in [(2, bins, 8), (2, 8, frames)])
    by_bin = np.ascontiguousarray(X.swapaxes(0, 1))
    return literal.fastmnmf(by_bin, Q, g, W, H, 0, iterations, taps=5, delay=2, refit_every=refit_every)[
        :, :, 0
    ]


@in_numpy
def literal_online_auxiva(X: np.ndarray, iterations: int) -> np.ndarray:
    by_bin = np.ascontiguousarray(X.T).transpose(1, 2, 0)  # each frame is contiguous
    return literal.online_auxiva(by_bin, 2, OnlineAuxIva.forgetting, iterations).swapaxes(0, 1)


AUXIVA = {
    "torchiva": of_torchiva(torchiva.models.LaplaceModel),
    "pyroomacoustics": of_pyroomacoustics(pra.bss.auxiva),
    "ssspy": of_ssspy(AuxLaplaceIVA),
}
ILRMA = {
    "torchiva": of_torchiva(torchiva.models.NMFModel),
    "pyroomacoustics": of_pyroomacoustics(pra.bss.ilrma),
    "ssspy": of_ssspy(GaussILRMA, n_basis=2, rng=np.random.default_rng(0)),
}
FASTMNMF = {"pyroomacoustics": of_pyroomacoustics(pra.bss.fastmnmf2)}
CACG = {"ssspy": of_ssspy(CACGMM, rng=np.random.default_rng(0))}

# For two talkers. All but the first take any number of microphones.
STEERED_AUXIVA = {"torchiva": AUXIVA["torchiva"], "ssspy": of_ssspy(AuxLaplaceIVA, spatial_algorithm="ISS1")}
OVERIVA = {
    "torchiva": of_torchiva(torchiva.models.GaussModel, n_src=2),
    "pyroomacoustics": of_pyroomacoustics(pra.bss.auxiva, n_src=2, model="gauss"),
}
# Its delay counts the frames that are skipped, which is one fewer than ours.
ILRMA_T = {"torchiva": of_torchiva(torchiva.models.NMFModel, n_src=2, n_taps=5, n_delay=1)}
ARRAY_FASTMNMF = {"pyroomacoustics": of_pyroomacoustics(pra.bss.fastmnmf2, n_src=2)}
ARRAY_CACG = {"ssspy": of_ssspy(CACGMM, n_sources=2, rng=np.random.default_rng(0))}
AR_FASTMNMF = {"NumPy, refitting as we do": in_numpy(partial(_literal_ar_fastmnmf, refit_every=10))}
PUBLISHED_AR_FASTMNMF = {"NumPy, as published": in_numpy(partial(_literal_ar_fastmnmf, refit_every=1))}
ONLINE_AUXIVA = {"NumPy": literal_online_auxiva}
