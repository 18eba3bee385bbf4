"""FastMNMF2 (Sekiguchi, Bando, Nugraha, Yoshii and Kawahara, 2020).

Every source's spatial covariance is diagonal after one matrix Q per bin, with weights g that all
bins share. Sources may outnumber microphones. Where microphones are to spare, one more source is
noise. Its power is steady, so it cannot become a talker, and which output to drop is known.
"""

from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from gpusep.bss.scaling import at_mics
from gpusep.bss.source_models import FLOOR, Nmf, gradient_parts, multiplied, unit_weight
from gpusep.bss.updates import Update, updated
from gpusep.bss.whitening import Whitened
from gpusep.dsp.elementwise import power
from gpusep.dsp.linalg import identity, inverse, transform
from gpusep.dsp.outer import BinProducts
from gpusep.errors import InputError
from gpusep.methods.iva.start import iva_start
from gpusep.methods.spectral import Separated, SpectralMethod, WantedOutputs
from gpusep.options import DERIVED, MAX_CHANNELS, Iterations, Range, RecordingSetup
from gpusep.runtime.iterate import State, iterate

LEAK = 0.01  # the starting weight of a source in the components that are not its own
COMPONENTS_PER_TALKER = 4
NOISE_LEVEL = 0.01  # at the start, of a talker's: a louder one takes their reverberation, and keeps it


class Model(NamedTuple):
    """The components ``Q z`` are independent, with the variances ``g λ``. Talkers come before noise."""

    Q: Tensor  # (batch, component, component, freq)
    g: Tensor  # (batch, component, source)
    spectra: Nmf  # λ

    def variance(self) -> Tensor:
        return _mixed(self.g, self.spectra.power())


@dataclass(frozen=True, kw_only=True)
class FastMnmf(SpectralMethod):
    name = "fastmnmf"
    version = 2
    needs_a_channel_per_source = False
    bytes_per_unit = 32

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
        start = "iva" if talkers <= components else "circular"
        return self.defaulting(components=components, noise_class=talkers < components, start=start)

    def separate(self, X: Tensor, wanted: WantedOutputs) -> Separated:
        method, talkers = self.suited_to(X.shape[1], wanted.sources), wanted.sources
        by_strength = method.start == "iva" and talkers < method.components
        white = Whitened.of(X, method.components, by_strength=by_strength)
        return Separated(wiener_filter(*method.fitted(white, talkers), wanted.mics))

    def fitted(self, white: Whitened, talkers: int) -> tuple[Whitened, Model]:
        """A model, and the channels that it describes."""
        model = self.starting_model(white, talkers)
        return white, fastmnmf(BinProducts.of(white.Z), model, talkers, self.iterations, self.update)

    def starting_model(self, white: Whitened, talkers: int) -> Model:
        Z, size = white.Z, self.components
        if self.start == "iva":  # a component for each talker, and the weaker principal ones as they are
            W = iva_start(white, talkers)
            W = W * power(W).sum(2, keepdim=True).clamp_min(1e-20).rsqrt()
            Q = torch.cat([W, identity(size, W)[talkers:].expand(len(W), -1, -1, W.shape[-1])], 1)
        else:
            Q = white.start()
        g = pad(circular_weights(size, talkers, Z.device), (0, int(self.noise_class)), value=1)
        spectra = _with_steady_noise(Nmf.start(Z, g.shape[1], self.bases), talkers)
        spectra.bases[:, talkers:] *= NOISE_LEVEL
        return Model(Q, (g / g.sum(0)).expand(len(Z), -1, -1), spectra)


def circular_weights(components: int, talkers: int, device: torch.device) -> Tensor:
    """``g`` ``(component, talker)``, different for every talker."""
    m, n = torch.arange(components, device=device)[:, None], torch.arange(talkers, device=device)
    if talkers <= components:  # they take the components in turn
        return torch.where(m % talkers == n, 1, LEAK)
    return (1 - (m - n * (components - 1) / (talkers - 1)).abs()).clamp_min(LEAK)  # or lie evenly along them


def fastmnmf(products: BinProducts, model: Model, talkers: int, iterations: int, update: Update) -> Model:
    def step(state: State) -> State:
        Q, g, bases, activations = state
        # Q, g and the bases can trade their scales. Keep the components' mean power at 1.
        level = power(Q).sum(2, keepdim=True).mean(1, keepdim=True).clamp_min_(1e-20)
        total = g.sum(1, keepdim=True)
        Q, g = Q * level.rsqrt(), g / total
        spectra = Nmf(bases * (total.mT[..., None] / level.mT), activations)

        P = products.power(Q).contiguous()
        for refitted in (Nmf.with_bases, Nmf.with_activations):
            parts = gradient_parts(P, _mixed(g, spectra.power()))
            spectra = refitted(spectra, *(_mixed(g.mT, part) for part in parts))
        spectra = _with_steady_noise(spectra, talkers)
        source_power = spectra.power()
        flat = source_power.flatten(2).mT
        g = multiplied(g, *(part.flatten(2) @ flat for part in gradient_parts(P, _mixed(g, source_power))))
        return updated(Q, products.covariance(unit_weight(_mixed(g, source_power))), update), g, *spectra

    Q, g, *factors = iterate(step, (model.Q, model.g, *model.spectra), iterations)
    return Model(Q, g, Nmf(*factors))


def wiener_filter(white: Whitened, model: Model, mics: tuple[int, ...]) -> Tensor:
    """Each talker's share of each component, taken back to its microphone."""
    (Q, g, spectra), talkers = model, len(mics)
    source_power = spectra.power() + FLOOR
    components = transform(Q, white.Z) * _mixed(g, source_power).reciprocal_()
    back = at_mics(white.mixing(inverse(Q)), mics) * g.mT[:, :talkers, :, None]
    return transform(back, components) * source_power[:, :talkers]


def _with_steady_noise(spectra: Nmf, talkers: int) -> Nmf:
    of_talkers, of_noise = spectra.activations.tensor_split([talkers], 1)
    return spectra._replace(activations=torch.cat([of_talkers, torch.ones_like(of_noise)], 1))


def _mixed(weights: Tensor, spectra: Tensor) -> Tensor:
    return (weights @ spectra.flatten(2)).unflatten(2, spectra.shape[2:])
