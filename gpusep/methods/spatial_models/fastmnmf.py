"""FastMNMF2 (Sekiguchi, Bando, Nugraha, Yoshii and Kawahara, 2020).

Every source's spatial covariance is diagonal after one matrix Q per bin, with weights g that all
bins share. Sources may outnumber microphones. The noise class is a variance of each component in each
bin. It is steady, so it cannot become a talker, and no output has to be dropped.
"""

from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, Self

import torch
from torch import Tensor

from gpusep.bss.noise import quiet_power
from gpusep.bss.scaling import at_mics
from gpusep.bss.source_models import FLOOR, Nmf, gradient_parts, multiplied
from gpusep.bss.updates import Update, updated
from gpusep.bss.whitening import Whitened
from gpusep.dsp.elementwise import nonzero, power
from gpusep.dsp.linalg import identity, inverse, transform
from gpusep.dsp.outer import BinProducts
from gpusep.errors import InputError
from gpusep.methods.iva.start import iva_start
from gpusep.methods.spectral import Separated, SpectralMethod, WantedOutputs
from gpusep.options import DERIVED, MAX_CHANNELS, Iterations, Range, RecordingSetup
from gpusep.runtime.chunks import HELD_AT_ONCE
from gpusep.runtime.iterate import iterate

LEAK = 0.01  # the starting weight of a source in the components that are not its own
COMPONENTS_PER_TALKER = 3  # in noise, more lose as much as they gain
QUIET = 0.1  # this share of the powers of Gaussian noise lies below about this share of their mean
STEADY = 0.45  # and their geometric mean is at least this share of it, even in the quietest frame
EDGE_FRAMES = 5  # are quiet only because they overhang the recording


class Model(NamedTuple):
    """The components ``Q z`` are independent, with the variances ``g λ + noise``."""

    Q: Tensor  # (batch, component, component, freq)
    g: Tensor  # (batch, component, talker)
    spectra: Nmf  # λ
    noise: Tensor  # (batch, component, freq, 1); zero without a noise class

    def weight(self) -> Tensor:
        """The reciprocal of each variance."""
        return _weight(self.g, self.spectra.power(), self.noise)


@dataclass(frozen=True, kw_only=True)
class FastMnmf(SpectralMethod):
    name = "fastmnmf"
    version = 2
    needs_a_channel_per_source = False
    held = HELD_AT_ONCE

    bases: Annotated[int, Range(1, 256)] = 8
    iterations: Iterations = 50
    update: Update = "ip"
    components: Annotated[int, Range(2, MAX_CHANNELS)] = DERIVED  # principal ones, of the channels
    noise_class: bool = DERIVED
    start: Literal["iva", "circular"] = DERIVED

    def resolve(self, setup: RecordingSetup) -> Self:
        method = super().resolve(setup).suited_to(setup.channels, setup.sources)
        if method.components > setup.channels:
            raise InputError(
                f"method.components={method.components}, but there are {setup.channels} microphones"
            )
        if method.start == "iva" and setup.sources > method.components:
            raise InputError(
                f"method.start=iva needs a component for each talker, got {setup.sources} talkers "
                f"and {method.components} components: use method.start=circular"
            )
        return method

    def suited_to(self, channels: int, talkers: int) -> Self:
        components = self.components or min(channels, COMPONENTS_PER_TALKER * talkers)
        enough = talkers <= components
        return self.defaulting(
            components=components, noise_class=enough, start="iva" if enough else "circular"
        )

    def separate(self, X: Tensor, wanted: WantedOutputs) -> Separated:
        method, talkers = self.suited_to(X.shape[1], wanted.sources), wanted.sources
        by_strength = method.start == "iva" and talkers < method.components
        white = Whitened.of(X, method.components, by_strength=by_strength)
        return Separated(wiener_filter(*method.fitted(white, talkers), wanted.mics))

    def fitted(self, white: Whitened, talkers: int) -> tuple[Whitened, Model]:
        """A model, and the channels that it describes."""
        model = self.starting_model(white, talkers)
        return white, self.iterated(white.Z, model, self.iterations)

    def iterated(self, Z: Tensor, model: Model, times: int) -> Model:
        products = BinProducts.of(Z)
        # Digital silence says nothing of the noise, and would drive it to zero.
        heard = (products.power(model.Q).sum((1, 2)) > 0).to(model.g.dtype).unsqueeze(1)
        data = products, heard, self.update, self.noise_class
        return iterate(fastmnmf_step, model, *data, times=times, frames=products.frames)

    def starting_model(self, white: Whitened, talkers: int) -> Model:
        Z, size = white.Z, self.components
        Q = _from_iva(white, talkers) if self.start == "iva" else white.start()
        g, P = circular_weights(size, talkers, Z.device), power(transform(Q, Z))
        bases, activations = Nmf.start(Z, talkers, self.bases)
        if self.start == "iva":  # who speaks when is known too
            activations *= (P[:, :talkers].mean(2, keepdim=True) + FLOOR) / self.bases
        noise = _noise_floor(P) if self.noise_class else torch.zeros_like(P[..., :1])
        return Model(Q, g.expand(len(Z), -1, -1), Nmf(bases, activations), noise)


def _from_iva(white: Whitened, talkers: int) -> Tensor:
    """``Q`` with a component for each talker, and the weaker principal ones as they are."""
    W = iva_start(white, talkers)
    W = W * power(W).sum(2, keepdim=True).clamp_min(1e-20).rsqrt()
    return torch.cat([W, identity(W.shape[2], W)[talkers:].expand(len(W), -1, -1, W.shape[-1])], 1)


def _noise_floor(P: Tensor) -> Tensor:
    """Where the noise starts. Too low, and the talkers keep the noise; too high, and they lose speech."""
    frames = P.shape[-1]
    floor = quiet_power(P, QUIET) / QUIET + FLOOR
    P = torch.where(P > 0, P, P.mean(-1, keepdim=True))  # nor is digital silence counted here
    # No frame lies far below steady noise in all its bins. If one does, the floor is only quiet speech.
    of_frames = (P / floor).log_().mean((1, 2), keepdim=True).exp()
    lowest = of_frames.kthvalue(min(frames, EDGE_FRAMES + 1), keepdim=True).values
    return floor * (lowest / STEADY).clamp_max(1) ** 4 + FLOOR


def circular_weights(components: int, talkers: int, device: torch.device) -> Tensor:
    """``g`` ``(component, talker)``, different for every talker."""
    m, n = torch.arange(components, device=device)[:, None], torch.arange(talkers, device=device)
    if talkers <= components:  # they take the components in turn
        return torch.where(m % talkers == n, 1, LEAK)
    return (1 - (m - n * (components - 1) / (talkers - 1)).abs()).clamp_min(LEAK)  # or lie evenly along them


def fastmnmf_step(
    model: Model, products: BinProducts, heard: Tensor, update: Update, has_noise: bool
) -> Model:
    """``heard`` ``(batch, 1, frame)`` is 1 for the frames that count."""
    Q, g, spectra, noise = _rescaled(model)
    P = products.power(Q).contiguous()
    over, under = gradient_parts(P, _weight(g, spectra.power(), noise))
    spectra = spectra.with_bases(_mixed(g.mT, over), _mixed(g.mT, under))

    over, under = gradient_parts(P, _weight(g, spectra.power(), noise))
    spectra = spectra.with_activations(_mixed(g.mT, over), _mixed(g.mT, under))

    source_power = spectra.power()
    parts = gradient_parts(P, _weight(g, source_power, noise))
    g = multiplied(g, *(torch.einsum("bmft,bnft->bmn", part, source_power) for part in parts))
    if has_noise:
        noise = multiplied(noise, *(torch.einsum("bmft,bot->bmfo", part, heard) for part in parts))

    V = products.covariance(_weight(g, source_power, noise))
    V = V * nonzero(heard.mean(-1)).reciprocal()[..., None, None, None]  # the mean over those that count
    return Model(updated(Q, V, update), g, spectra, noise)


def _rescaled(model: Model) -> Model:
    """Q, g and the bases can trade their scales. The components' mean power stays at 1."""
    Q, g, (bases, activations), noise = model
    level = power(Q).sum(2, keepdim=True).mean(1, keepdim=True).clamp_min(1e-20)
    total = g.sum(1, keepdim=True)
    spectra = Nmf(bases * (total.mT[..., None] / level.mT), activations)
    return Model(Q * level.rsqrt(), g / total, spectra, noise / level.mT)


def wiener_filter(white: Whitened, model: Model, mics: tuple[int, ...]) -> Tensor:
    """Each talker's share of each component, taken back to its microphone."""
    Q, g, spectra, noise = model
    source_power = spectra.power() + FLOOR
    components = transform(Q, white.Z) * _mixed(g, source_power).add_(noise).reciprocal_()
    back = at_mics(white.mixing(inverse(Q)), mics) * g.mT[..., None]
    return transform(back, components) * source_power


def _weight(g: Tensor, source_power: Tensor, noise: Tensor) -> Tensor:
    """``1 / (g λ + noise)``."""
    return _mixed(g, source_power).add_(noise + FLOOR).reciprocal_()


def _mixed(weights: Tensor, spectra: Tensor) -> Tensor:
    return torch.einsum("bmn,bnft->bmft", weights, spectra)
