"""AuxIVA with a user's own source model, which can be trained through it (Scheibler and Togami, 2021)."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from gpusep.bss.updates import Update, updated
from gpusep.bss.whitening import Whitened
from gpusep.dsp.outer import BinProducts
from gpusep.errors import InputError
from gpusep.methods.base import Method
from gpusep.methods.iva.auxiva import AuxIva
from gpusep.methods.spectral import Separated, WantedOutputs
from gpusep.runtime.chunks import HELD_AT_ONCE
from gpusep.runtime.precision import callers_settings

SourceModel = Callable[[Tensor], Tensor]


def with_source_model(kind: type[Method], model: SourceModel, options: Mapping[str, Any]) -> type[Method]:
    if kind is not AuxIva:
        raise InputError(f'source_model needs method="auxiva", got {kind.name}')
    if not callable(model):
        raise InputError(f"source_model must be a function or a module, got {model!r}")
    if "contrast" in options:
        raise InputError("source_model takes the place of contrast: give only one of them")

    class Learnt(AuxIva):
        held, shared = HELD_AT_ONCE, False

        def separate(self, X: Tensor, wanted: WantedOutputs) -> Separated:
            white = Whitened.of(X, wanted.sources)
            W, products = white.start(), BinProducts.of(white.Z)
            for _ in range(self.iterations):  # not by ``iterate``: a user's code may be unfit to record
                W = learnt_step(W, products, model, self.update)
            return Separated(white.outputs(W, wanted.mics))

    return Learnt


def learnt_step(W: Tensor, products: BinProducts, model: SourceModel, update: Update) -> Tensor:
    P = products.power(W).clamp_min(0)
    V = products.covariance(_weight(model, P))
    return updated(W, V, update)


def _weight(model: SourceModel, P: Tensor) -> Tensor:
    with callers_settings():
        weight = model(P)
    shapes = tuple(P.shape), (*P.shape[:2], 1, P.shape[3])
    if not isinstance(weight, Tensor) or weight.is_complex() or weight.shape not in shapes:
        given = (
            f"{weight.dtype} {tuple(weight.shape)}" if isinstance(weight, Tensor) else type(weight).__name__
        )
        raise InputError(f"source_model must return real weights {shapes[0]} or {shapes[1]}, got {given}")
    if not (weight.isfinite() & (weight >= 0)).all():
        raise InputError("source_model returned weights that are negative, infinite or NaN")
    return weight.to(P.dtype).expand_as(P)
