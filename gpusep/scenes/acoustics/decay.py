"""The reverberation time of a measured response, which sooner or later sinks into noise."""

import numpy as np
import torch

from gpusep.scenes.acoustics.reverberation import FIT_DB, measure_t30

BLOCK_SECONDS = 0.01
LEAST_FIT_DB = -20  # a decay that meets the noise above this has no reverberation time
CLEAR_OF_NOISE = 4  # in power


def measure_rt60(responses: np.ndarray, sample_rate: int) -> float:
    """The mean over the paths, or NaN if too little of a decay stands above its noise."""
    return float(np.mean([_rt60(np.trim_zeros(path, "b").astype(float), sample_rate) for path in responses]))


def _rt60(response: np.ndarray, sample_rate: int) -> float:
    """Schroeder's integral of the power less the noise's, from where they meet."""
    power, block = response**2, max(1, round(BLOCK_SECONDS * sample_rate))
    noise = power[-max(1, len(power) // 5) :].mean()
    levels = np.add.reduceat(power, np.arange(0, len(power), block)) / block
    peak = levels.argmax()
    (sunk,) = np.nonzero(levels[peak:] < 1.5 * noise)
    end = (peak + sunk[0]) * block if len(sunk) else len(power)
    if end > 0.7 * len(power):  # it is still decaying where the file ends
        return float(measure_t30(torch.from_numpy(response), sample_rate))

    rt60, hidden = np.nan, 0.0
    for _ in range(3):  # the energy that the noise hides follows from the slope, and the slope from it
        energy = np.cumsum((power[:end] - noise)[::-1])[::-1] + hidden
        if not end or energy[0] <= 0:
            return np.nan
        decay = 10 * np.log10(np.maximum(energy / energy[0], 1e-30))
        lowest = max(FIT_DB[1], 10 * np.log10(CLEAR_OF_NOISE * hidden / energy[0] + 1e-30))
        (fitted,) = np.nonzero((decay < FIT_DB[0]) & (decay > lowest))
        if lowest > LEAST_FIT_DB or len(fitted) < 2:
            return np.nan
        rt60 = -60 / np.polyfit(fitted / sample_rate, decay[fitted], 1)[0]
        hidden = abs(noise / 2 * rt60 * sample_rate / np.log(1e6))
    return rt60 if rt60 > 0 else np.nan
