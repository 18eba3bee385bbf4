"""The peers that are written in torch, and so run on a bare GPU image too."""

import fast_bss_eval
import torchiva
from torch import Tensor

from gpusep.dsp.stft import Stft


def torchiva_iss(x: Tensor, model: type, nfft: int, iterations: int, **options: int) -> Tensor:
    """With its ISS update, the one that runs on today's torch."""
    frames = Stft(nfft, nfft, nfft // 4)
    iss = torchiva.T_ISS(model=model(), n_iter=iterations, proj_back_mic=0, **options)
    return frames.inverse(iss(frames.forward(x).contiguous()), x.shape[-1])


def fast_bss_eval_sdr(s: Tensor, y: Tensor) -> Tensor:
    return fast_bss_eval.bss_eval_sources(s, y)[0]
