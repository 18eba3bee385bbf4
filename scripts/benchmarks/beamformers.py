"""Beamformers beside their peers, from the same estimates, frames and loading."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torchaudio import functional

import gpusep
from gpusep.dsp.stft import Stft
from gpusep.methods.base import Stage
from gpusep.methods.beamforming import Beamforming
from gpusep.methods.mixture_batch import MixtureBatch
from gpusep.options import RecordingSetup
from gpusep.scenes.kinds import SmsWsj
from scripts.benchmarks.page import Rows
from scripts.benchmarks.separators import RATE, held_out, versus
from tests.oracles import beamformers as literal

Peer = Callable[..., np.ndarray]  # of the spectra X and Y, the microphone and the loading


def _torchaudio_gev(X: Tensor, Y: Tensor, mic: int, loading: float) -> np.ndarray:
    """Its nearest to GEV: MVDR, steered by three steps of the power method."""
    S, N = (functional.psd(X, mask) for mask in literal.masks(X[mic], Y))
    steering = functional.rtf_power(S, N, mic, diag_eps=loading)
    return functional.apply_beamforming(
        functional.mvdr_weights_rtf(steering, N, mic, diag_eps=loading), X
    ).numpy()


def _in_numpy(peer: Peer) -> Peer:
    return lambda X, Y, *settings: peer(X.contiguous().numpy(), Y.contiguous().numpy(), *settings)


PEERS: dict[str, dict[str, Peer]] = {
    "mvdr": {"torchaudio": literal.mvdr},
    "gev": {"torchaudio": _torchaudio_gev, "SciPy": _in_numpy(literal.gev)},
    "wpd": {"NumPy": _in_numpy(literal.wpd)},
}


def beamformers(data: Path) -> Rows:
    """After ``oracle_wiener``, whose own time is left out."""
    for mics in (2, 6):
        batch = held_out(SmsWsj(sample_rate=RATE, mics=mics, duration=5), 2, data)
        mixture = MixtureBatch.of(batch.mixture, RATE, 2)
        estimate = gpusep.separate(batch.mixture, RATE, "oracle_wiener", images=batch.images) / mixture.level
        for name, peers in PEERS.items():
            step = Beamforming.build({"beamformer": name}).resolve(RecordingSetup(RATE, mics, 2))
            settings = mixture.waveform, estimate, step.stft(RATE, mixture.length), step.beamformer_loading
            rivals = {peer: partial(_one_by_one, core, *settings) for peer, core in peers.items()}
            figures = versus(batch, partial(_ours, step, mixture, estimate), rivals)
            yield {"beamformer": name, "microphones": mics, "mixtures": len(estimate), **figures}


def _ours(step: Beamforming, mixture: MixtureBatch, estimate: Tensor) -> Tensor:
    return step(mixture, Stage("output", estimate)).estimate


def _one_by_one(core: Peer, x: Tensor, estimate: Tensor, stft: Stft, loading: float) -> Tensor:
    mixtures = zip(stft.forward(x), stft.forward(estimate), strict=True)
    Z = np.array([[core(X, Y, 0, loading) for Y in outputs] for X, outputs in mixtures])
    return stft.inverse(torch.from_numpy(Z), x.shape[-1])
