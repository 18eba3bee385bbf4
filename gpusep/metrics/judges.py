"""Playing signals to a pretrained model: at its rate, at a level that is fair, and each of them once."""

from collections.abc import Callable, Hashable
from hashlib import sha256
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpusep.dsp.elementwise import energy, peak
from gpusep.metrics.truth import Truth

LEVEL = 0.05  # root mean square, -26 dB of full scale: the usual level of speech in listening tests
SHORTEST_SECONDS = 0.1  # what a network's first convolutions span; a shorter clip is padded


def judged(
    judge: Callable[[np.ndarray], list[Any]], key: Hashable, rate: int, signals: Tensor, truth: Truth
) -> list[Any]:
    """What ``judge`` makes of each of ``signals`` ``(..., sample)``, and None for silence.

    It is given ``(signal, sample)`` at ``rate``. ``key`` is equal only for judges that always agree.
    """
    from gpusep.io.audio import fitted, resample

    signals = signals.detach().flatten(0, -2)
    if truth.full_scale:
        signals = signals / truth.full_scale
    else:  # many networks give any gain, and a judge's verdict moves with it
        signals = signals / peak(signals)
        signals = signals * (LEVEL * (signals.shape[-1] / energy(signals).clamp_min(1)).sqrt())[:, None]
    rows = signals.to("cpu", torch.float32).contiguous().numpy()
    names = [(key, sha256(row).digest()) for row in rows]
    if new := {
        name: row for name, row in zip(names, rows, strict=True) if name not in truth.judged and row.any()
    }:
        heard = np.stack([resample(row, truth.sample_rate, rate) for row in new.values()])
        heard = fitted(heard, max(heard.shape[-1], round(SHORTEST_SECONDS * rate)))
        heard /= np.abs(heard).max(-1, keepdims=True, initial=1)  # down to full scale, if it is above
        truth.judged.update(zip(new, judge(heard), strict=True))
    return [truth.judged.get(name) for name in names]
