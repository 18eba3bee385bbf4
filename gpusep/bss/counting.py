"""Counting the talkers of a recording, with no geometry and no trained model.

The units of short frames are clustered by direction into more classes than there are talkers, and
classes that are one talker are then merged. Reverberation makes a short frame's direction depend on
the pitch, so classes are compared on frames long enough to hold the room. There one talker has one
transfer function, and whitening makes those of two nearly orthogonal, even where they stand close.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from gpusep.dsp.elementwise import nonzero, peak, power
from gpusep.dsp.fft import irfft_
from gpusep.dsp.outer import packed_outer
from gpusep.dsp.stft import Stft, power_of_two
from gpusep.options import MAX_SOURCES

SHORTEST_SECONDS = 1.5
EXCERPTS, EXCERPT_SECONDS = 20, 2  # all that is heard of a longer recording
RATE = 8000  # speech has little above 4 kHz, and a count then costs the same at any rate
LOWEST_HZ, HIGHEST_HZ = 200, 3900
SHORT = Stft(1024, 1024, 512)
LONG_SECONDS, FEWEST_LONG_FRAMES = 1.0, 5  # end to end; shorter clips get shorter frames
LOADING = 0.01
NOISE = 1e-4  # of the peak
NEIGHBOURS = 3  # short frames this near are alike whoever speaks
CLASSES, SPARE_CLASSES = 6, 2
SHARPNESS = 16.0
FIRST_ITERATIONS, ITERATIONS = 10, 2
LEAST_SHARE = 0.05  # of the onsets, for a class to be a talker
DOUBT = 0.08  # against more talkers than channels: such a count, if wrong, rules out the best filters


def count_talkers(x: Tensor, sample_rate: int, channels: tuple[int, ...]) -> int:
    """From 1 to ``MAX_SOURCES``, by two or more ``channels`` of ``x`` ``(channel, sample)``.

    It is found on the CPU, so that every device gets the same count.
    """
    x = _excerpts(x, sample_rate)[list(channels)].cpu()
    x = x - x.mean(-1, keepdim=True)
    x = (x / peak(x, (0, 1))).float()
    if sample_rate != RATE:
        x = irfft_(torch.fft.rfft(x, norm="forward"), x.shape[-1] * RATE // sample_rate // 2 * 2, "forward")
    # Bins that hold nothing would otherwise be whitened, and their rounding errors counted.
    x = x + NOISE * torch.randn(x.shape, dtype=x.dtype, generator=torch.Generator().manual_seed(0))
    count = _count(x, CLASSES)
    if count > CLASSES - SPARE_CLASSES:
        count = _count(x, MAX_SOURCES + 1)
    return min(count, MAX_SOURCES)


def _count(x: Tensor, classes: int) -> int:
    # A channel for each class will do. With many more, the few long frames make all talkers look alike.
    x = _most_distinct(x, classes)
    length, X = x.shape[-1], _speech_band(SHORT, x)
    size = power_of_two(min(LONG_SECONDS, length / RATE / FEWEST_LONG_FRAMES), RATE)
    long = Stft(size, size, size // 2)
    Z, chance, most = _long_frames(_speech_band(long, x))
    # How alike one talker's classes are at least, as fitted on dev. Short clips estimate them less well.
    one_talker = 0.92 * chance + 0.01 + 0.04 * math.log2(min(1, length / RATE / 10))

    directions, weight = _directions(X)
    masks = _seeds(directions, weight, classes).expand(len(X), -1, -1)
    masks = _clustered(directions, weight, masks, x.new_ones(classes, 1) / (classes + 1), FIRST_ITERATIONS)
    while (count := masks.shape[1]) > 1:
        share = (masks * weight).sum((0, 2)) / nonzero(weight.sum())
        if share.min() < LEAST_SHARE:
            masks = masks[:, torch.arange(count) != share.argmin()]
            continue
        Y = _speech_band(long, _masked(X, masks**2 * weight, length))
        alike = _similarity(Y @ Z.mH).triu(1)
        if alike.max() < one_talker - DOUBT * (count > len(x)) and count <= most:
            break
        kept, merged = divmod(int(alike.argmax()), count)
        masks[:, kept] += masks[:, merged]
        masks = masks[:, torch.arange(count) != merged]
        masks = _clustered(directions, weight, masks, _activity(masks, weight), ITERATIONS)
    return count


def _most_distinct(x: Tensor, count: int) -> Tensor:
    """So many channels, each the one that those before it explain least: a talker's own is among them."""
    if len(x) <= count:
        return x
    unexplained, chosen = x.double() @ x.double().T, []
    for _ in range(count):
        chosen.append(best := int(unexplained.diagonal().argmax()))
        unexplained = unexplained - unexplained[best].outer(unexplained[best]) / unexplained[best, best]
    return x[sorted(chosen)]


def _excerpts(x: Tensor, sample_rate: int) -> Tensor:
    """One from each part of a long recording: of middling level, as the loudest might all be one talker's."""
    size = EXCERPT_SECONDS * sample_rate
    if x.shape[-1] <= EXCERPTS * size:
        return x
    chosen = []
    for part in x.unfold(-1, size, size).tensor_split(EXCERPTS, 1):
        level, order = (part.amax(-1) - part.amin(-1)).amax(0).sort()
        spoken = order[level >= level[-1] / 10]
        chosen.append(part[:, spoken[len(spoken) // 2]])
    return torch.cat(chosen, -1)


def _band(stft: Stft) -> slice:
    return slice(stft.nfft * LOWEST_HZ // RATE, stft.nfft * HIGHEST_HZ // RATE)


def _speech_band(stft: Stft, x: Tensor) -> Tensor:
    """``(freq, channel, frame)``, as are all the spectra here."""
    return stft.forward(x)[:, _band(stft)].transpose(0, 1).contiguous()


def _whitened(X: Tensor, R: Tensor) -> Tensor:
    eye = torch.eye(X.shape[1], dtype=X.dtype)
    R = R / nonzero(R.real.diagonal(dim1=1, dim2=2).mean(-1))[:, None, None] + LOADING * eye
    return torch.linalg.solve_triangular(torch.linalg.cholesky(R), eye.to(R), upper=False) @ X


def _unit(X: Tensor) -> Tensor:
    return X * nonzero(power(X).sum(1, keepdim=True)).rsqrt()


def _directions(X: Tensor) -> tuple[Tensor, Tensor]:
    """Each unit's packed ``z zᴴ`` less its mean over all directions, and how much of an onset it is."""
    channels, now = X.shape[1], power(X).sum(1, keepdim=True)
    before, noise = pad(now, (1, -1)), now.quantile(0.1, -1, keepdim=True)
    onset, decay = now / nonzero(now + 0.4 * before + 3 * noise), before / nonzero(before + 4 * now)
    # Decays hold the diffuse field, which all talkers share. The mixture would whiten a lone talker away.
    Z = _unit(X)
    Z = _unit(_whitened(Z, (Z * decay**4) @ Z.mH))
    mean = torch.eye(channels, dtype=now.dtype).view(-1, 1) / channels
    return (packed_outer(Z) - mean) / math.sqrt(1 - 1 / channels), onset**2


def _seeds(directions: Tensor, weight: Tensor, count: int) -> Tensor:
    """Groups of frames ``(count, frame)``, each alike in what the groups before it do not explain.

    This is a pivoted Cholesky factorisation of the frames' similarity, ``alike / shared``.
    """
    frames = torch.arange(weight.shape[-1])
    is_far, size = (frames[:, None] - frames).abs() > NEIGHBOURS, min(len(frames), max(4, len(frames) // 13))
    alike, shared = (a.T @ a * is_far for a in ((directions * weight).flatten(0, 1), weight[:, 0]))
    prior, seeds = nonzero(shared.mean()), []  # frames that share few units are not known to be alike
    for _ in range(count):
        near, support, members = alike, shared, 1
        for _ in range(3):  # a group grows from every frame at once
            nearest = (near / (support + prior * members)).topk(size).indices
            groups = torch.zeros_like(alike).scatter_(1, nearest, 1.0)
            near, support, members = groups @ alike, groups @ shared, size
        within, known = (near * groups).sum(1), (support * groups).sum(1)
        best = (within / (known + prior * size**2)).argmax()
        column, pivot = near[best] / nonzero(support[best]), within[best] / nonzero(known[best])
        alike = alike - shared * column[:, None] * column / pivot.clamp_min(1e-3)
        seeds.append(groups[best])
    return torch.stack(seeds)


def _activity(masks: Tensor, weight: Tensor) -> Tensor:
    return (masks * weight).sum(0) / nonzero(weight.sum(0)) + 1e-3


def _clustered(directions: Tensor, weight: Tensor, masks: Tensor, prior: Tensor, iterations: int) -> Tensor:
    """Soft k-means in each bin, with a ``prior`` for each frame and a class of no direction for noise."""
    for _ in range(iterations):
        held = masks * weight
        centres = held @ directions.mT / (held.sum(-1, keepdim=True) + 1)
        closeness = centres @ directions - centres.square().sum(-1, keepdim=True) / 2
        masks = closeness.mul_(SHARPNESS).exp_().mul_(prior)
        masks = masks.div_(masks.sum(1, keepdim=True) + (1 - prior.sum(0)).clamp_min(1e-3))
        prior = _activity(masks, weight)
    return masks


def _masked(X: Tensor, masks: Tensor, length: int) -> Tensor:
    """Each class as a waveform, at the microphone where it is loudest."""
    mics = (masks @ power(X).mT).sum(0).argmax(1)
    band = _band(SHORT)
    Y = pad((masks * X[:, mics]).transpose(0, 1), (0, 0, band.start, SHORT.nfft // 2 + 1 - band.stop))
    return SHORT.inverse(Y, length)


def _long_frames(X: Tensor) -> tuple[Tensor, float, float]:
    """Whitened, with how alike two of them are by chance, and the most talkers that their rank allows.

    They are scaled so that, in a product with a class's spectrum, loud frames and bins do not decide.
    """
    now = power(X).sum(1, keepdim=True)
    gain = nonzero(now + 0.1 * now.mean(-1, keepdim=True)).rsqrt()
    X = X * gain
    R = X @ X.mH
    strengths = torch.linalg.eigvalsh(R[::16])  # every bin would say the same, and take longer
    rank = int(((strengths / nonzero(strengths.mean(-1, keepdim=True))).quantile(0.75, 0) > LOADING).sum())
    Z = _whitened(X, R)
    Z = Z * nonzero(power(Z).sum((1, 2), keepdim=True)).rsqrt()
    chance, most = power(Z @ Z.mH).sum((1, 2)).mean(), rank if rank < X.shape[1] else math.inf
    return Z * gain * nonzero(power(X).sum((1, 2), keepdim=True)).rsqrt(), float(chance), most


def _similarity(H: Tensor) -> Tensor:
    """The squared cosines of transfer functions ``(freq, class, channel)``, in the bins that both have."""
    strength = power(H).sum(-1)
    H = H * nonzero(strength).rsqrt()[..., None]
    both = torch.minimum(strength[:, None], strength[..., None])
    return (power(H @ H.mH) * both).sum(0) / nonzero(both.sum(0))
