"""BSS Eval's measures of source images (Vincent, Sawada, Bofill, Makino and Rosca, 2007), as SiSEC gives.

Unlike ``sdr``, they forgive no filter and no gain. Signals are ``(batch, source, channel, sample)``.
"""

from functools import partial

from torch import Tensor

from gpusep.dsp.elementwise import energy
from gpusep.metrics.bss_eval import BssEval, Filters, decibels
from gpusep.metrics.declaration import Metric


def image_sdr(image: Tensor, estimate: Tensor) -> Tensor:
    return decibels(energy(image).sum(-1), energy(estimate - image).sum(-1))


def isr(image: Tensor, estimate: Tensor, taps: int) -> Tensor:
    """Spatial distortion is the part of the error that filters of the image's own channels explain."""
    error = (estimate - image).flatten(0, 1)
    spatial = BssEval(image.flatten(0, 1), taps).explained(error).view(image.shape[:-1])
    return decibels(energy(image).sum(-1), spatial.sum(-1))


_declared = partial(
    Metric,
    unit="dB",
    higher_is_better=True,
    takes_every_channel=True,
    why_missing="the image cannot be factored",
)
IMAGE_SDR = _declared("image_sdr", "image SDR", rank=6, compute=lambda match: image_sdr(*match.images))
ISR = _declared(
    "isr",
    "ISR",
    rank=7,
    options=Filters(),
    compute=lambda match, **options: isr(*match.images, **options),
    rewards_doing_nothing=True,
)
