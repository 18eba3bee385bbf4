"""A step under ``torch.compile``, which fuses its element-wise lines into a few passes over memory."""

import logging
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.decorators import mark_unbacked, maybe_mark_dynamic
from torch.utils._pytree import tree_leaves, tree_map_only

from gpusep.runtime.lowering import SHORT_AXIS, Lowering
from gpusep.runtime.planar import Planar
from gpusep.runtime.threads import give_up_if_abandoned

TYPICAL_BATCH = 3  # no multiple of the threads, so that they share out the inner loops too
OPTIONS: dict[str, Any] = {
    "compile_threads": 1,  # or a pool of processes would outlive the call
    "cpp_wrapper": True,  # a whole step is one call, which frees the interpreter for other workers
    "cpp_cache_precompile_headers": False,  # which would take as long as compiling ten steps saves
    "unroll_reductions_threshold": SHORT_AXIS + 1,
    "cpp.enable_floating_point_contract_flag": "fast",  # fused multiply-adds, as BLAS has
    "size_asserts": False,
}


class CompiledStep:
    """For arguments like these, with any number of items and of frames. torch keeps the code on disk.

    Only ``compile_for`` compiles. It is needed again for thousands of frames, which are summed another way.
    """

    def __init__(self, step: Callable[..., Any], state: Any, data: tuple[Any, ...]) -> None:
        blank = tree_map_only(Tensor, lambda tensor: tensor.new_empty(0), (state, *data))

        @torch.compiler.allow_in_graph  # so that it is traced as it runs, through Lowering
        def on_parts(*parts: Tensor) -> tuple[Tensor, ...]:
            with Lowering():
                state = step(*_joined(parts, blank, Planar))
            return _parts(state)

        def if_compiled(*parts: Tensor) -> tuple[Tensor, ...] | None:
            return on_parts(*parts) if torch.compiler.is_dynamo_compiling() else None

        if_compiled.__code__ = (
            if_compiled.__code__.replace()
        )  # its own, for torch to keep this step's code on
        self.compiling = torch.compile(if_compiled, fullgraph=True, dynamic=False, options=OPTIONS)
        self.compiled = torch._dynamo.run(if_compiled)

    def compile_for(self, state: Any, data: tuple[Any, ...], frames: int) -> None:
        with _quietly():
            _repeated(self.compiling, state, data, 1, frames)

    def repeated[S](self, state: S, data: tuple[Any, ...], times: int, frames: int) -> S | None:
        """None if it has yet to be compiled for these."""
        return _repeated(self.compiled, state, data, times, frames)


def _repeated[S](
    step: Callable[..., Any], state: S, data: tuple[Any, ...], times: int, frames: int
) -> S | None:
    with torch.inference_mode(False), torch.no_grad():
        parts, fixed = ([_with_free_axes(part, frames) for part in _parts(tree)] for tree in (state, data))
        for _ in range(times):
            give_up_if_abandoned()
            if (parts := step(*parts, *fixed)) is None:
                return None
    return _joined(parts, state, torch.complex)


def _with_free_axes(part: Tensor, frames: int) -> Tensor:
    """The batch and the frames may change. Every other axis is compiled for its length."""
    part = part.clone() if part.is_inference() else part.detach()
    if part.ndim:  # unbacked, so that a batch of one is no special case
        mark_unbacked(part, 0, hint_override=TYPICAL_BATCH, shape_id="batch")
    maybe_mark_dynamic(part, [axis for axis in range(1, part.ndim) if part.shape[axis] == frames])
    return part


@contextmanager
def _quietly() -> Iterator[None]:
    """Without torch's remarks on its own workings."""
    log = logging.getLogger("torch.utils.cpp_extension")  # says that it finds no CUDA
    was_disabled, log.disabled = log.disabled, True
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        log.disabled = was_disabled


def _parts(tree: Any) -> tuple[Tensor, ...]:
    """Its real tensors, and the two parts of each complex one."""
    tensors = [z for z in tree_leaves(tree) if isinstance(z, Tensor | Planar)]
    split = ((z.real, z.imag) if isinstance(z, Planar) or z.is_complex() else (z,) for z in tensors)
    # Compiled code insists on its strides, even those of an axis of length 1, which `contiguous` leaves.
    return tuple(part.contiguous().view(-1).view(part.shape) for parts in split for part in parts)


def _joined(parts: Iterable[Tensor], like: Any, join: Callable[[Tensor, Tensor], Any]) -> Any:
    rest = iter(parts)
    return tree_map_only(
        Tensor, lambda z: join(next(rest), next(rest)) if z.is_complex() else next(rest), like
    )
