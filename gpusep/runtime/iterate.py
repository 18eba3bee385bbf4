"""Iterating a step: as it stands, compiled for a long job on a CPU, or as a CUDA graph.

On a GPU it is recorded once and replayed, since launching its many small kernels from Python takes longer
than running them.
"""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from gpusep.runtime.chunks import gpu_chunk_bytes
from gpusep.runtime.compiling import compiled_result
from gpusep.runtime.threads import give_up_if_abandoned

State = tuple[Tensor, ...]
FEWEST_RECORDED = 4  # steps; recording costs about two


def iterate[S](step: Callable[..., S], state: S, *data: Any, times: int, frames: int | None = None) -> S:
    """``state = step(state, *data)``, ``times`` over. Gradients flow through it.

    The step must keep the state's shapes, change no other tensor, and read nothing back to the host.

    Args:
        step: A top-level function.
        state: A tensor, or tuples of them, named or not.
        data: More of the same, and options.
        times: How often.
        frames: The length of the axis of time, for a step that may be compiled. Its tensors have the batch
            first, and it uses on complex ones only what ``Planar`` has.
    """
    tensors = [leaf for leaf in tree_leaves((state, data)) if isinstance(leaf, Tensor)]
    device = tensors[0].device
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return _repeated(step, state, data, times)
    if device.type == "cpu" and frames and times:
        if (result := compiled_result(step, state, data, times, frames)) is not None:
            return result
    elif device.type == "cuda" and times >= FEWEST_RECORDED:
        before = _bytes_allocated(device)
        state, times = step(state, *data), times - 1  # the first plans and compiles, which cannot be recorded
        # Large steps keep the GPU busy as they are, and a recording would hold on to their memory.
        if _bytes_allocated(device) - before < gpu_chunk_bytes(device) // 2:
            return _replayed(step, _copied(state), data, times)
    with torch.inference_mode():  # a tenth quicker on small tensors
        state = _repeated(step, state, data, times)
    return _copied(state)


def until_settled(
    step: Callable[[State, State], tuple[State, Tensor]], state: State, data: State, iterations: int
) -> State:
    """Repeats ``state, settled = step(state, data)``. A problem that has settled stays as it is.

    Problems lie along the last axis of ``state`` and the first of ``data``. A CPU drops settled ones
    to save work; a GPU keeps them, because finding out would make the host wait.
    """

    def advance(progress: State) -> State:
        done, state = progress[0], progress[1:]
        stepped, settled = step(state, data)
        return done | settled, *(torch.where(done, old, new) for old, new in zip(state, stepped, strict=True))

    place = torch.arange(len(data[0]), device=data[0].device)
    progress = (torch.zeros_like(place, dtype=torch.bool), *state)
    if place.device.type != "cpu":
        return iterate(advance, progress, times=iterations)[1:]

    final = _copied(state)
    for left in reversed(range(iterations)):
        give_up_if_abandoned()
        done, *latest = progress = advance(progress)
        if 3 * int(done.sum()) >= len(done) or not left:
            for whole, part in zip(final, latest, strict=True):
                whole[..., place] = part
            keep = (~done).nonzero()[:, 0]
            progress, data = tuple(p[..., keep] for p in progress), tuple(p[keep] for p in data)
            if not len(place := place[keep]):
                break
    return final


def _repeated[S](step: Callable[..., S], state: S, data: tuple[Any, ...], times: int) -> S:
    for _ in range(times):
        give_up_if_abandoned()
        state = step(state, *data)
    return state


def _replayed[S](step: Callable[..., S], state: S, data: tuple[Any, ...], times: int) -> S:
    def in_place() -> None:
        for old, new in zip(tree_leaves(state), tree_leaves(step(state, *data)), strict=True):
            old.copy_(new)

    graph = _recorder.record(in_place, tree_leaves(state)[0].device)
    for _ in range(times):
        graph.replay()
    return state


def _bytes_allocated(device: torch.device) -> int:
    """Ever, whether freed since or not."""
    return torch.cuda.memory_stats_as_nested_dict(device)["allocated_bytes"]["all"]["allocated"]


def _copied[S](state: S) -> S:
    return tree_map(torch.clone, state)


class _Recorder(threading.local):
    """Keeps each stream's latest graph, for the next to take over its memory."""

    def __init__(self) -> None:
        self.latest: dict[torch.cuda.Stream, tuple[torch.cuda.Stream, torch.cuda.CUDAGraph]] = {}

    def record(self, work: Callable[[], None], device: torch.device) -> torch.cuda.CUDAGraph:
        """Not by ``torch.cuda.graph``, which waits for the GPU and empties its cache each time."""
        stream, graph = torch.cuda.current_stream(device), torch.cuda.CUDAGraph()
        aside, previous = self.latest.pop(stream, None) or (torch.cuda.Stream(device), None)
        with torch.cuda.stream(aside):
            graph.capture_begin(previous.pool() if previous else None, capture_error_mode="thread_local")
            try:
                work()
            finally:
                graph.capture_end()
        self.latest[stream] = aside, graph
        return graph


_recorder = _Recorder()
