"""Iterating a step. On a GPU it is recorded once and replayed, since launching its many small
kernels from Python takes longer than running them.
"""

import threading
from collections.abc import Callable

import torch
from torch import Tensor

from gpusep.runtime.chunks import gpu_chunk_bytes, parts_of

State = tuple[Tensor, ...]
FEWEST_RECORDED = 4  # steps; recording costs about two


def iterate[Tensors: (Tensor, State)](
    step: Callable[[Tensors], Tensors], state: Tensors, times: int
) -> Tensors:
    """``state = step(state)``, ``times`` over.

    The step must keep the state's shapes, change no other tensor, and read nothing back to the host.
    """
    device = parts_of(state)[0].device
    if device.type == "cuda" and times >= FEWEST_RECORDED:
        before = _bytes_allocated(device)
        state, times = step(state), times - 1  # the first plans and compiles, which cannot be recorded
        # Large steps keep the GPU busy as they are, and a recording would hold on to their memory.
        if _bytes_allocated(device) - before < gpu_chunk_bytes(device) // 2:
            return _replayed(step, _copied(state), times)
    with torch.inference_mode():  # a tenth quicker on small tensors
        for _ in range(times):
            state = step(state)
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
        return iterate(advance, progress, iterations)[1:]

    final = _copied(state)
    for left in reversed(range(iterations)):
        done, *latest = progress = advance(progress)
        if 3 * int(done.sum()) >= len(done) or not left:
            for whole, part in zip(final, latest, strict=True):
                whole[..., place] = part
            keep = (~done).nonzero()[:, 0]
            progress, data = tuple(p[..., keep] for p in progress), tuple(p[keep] for p in data)
            if not len(place := place[keep]):
                break
    return final


def _replayed[Tensors: (Tensor, State)](
    step: Callable[[Tensors], Tensors], state: Tensors, times: int
) -> Tensors:
    def in_place() -> None:
        for old, new in zip(parts_of(state), parts_of(step(state)), strict=True):
            old.copy_(new)

    graph = _recorder.record(in_place, parts_of(state)[0].device)
    for _ in range(times):
        graph.replay()
    return state


def _bytes_allocated(device: torch.device) -> int:
    """Ever, whether freed since or not."""
    return torch.cuda.memory_stats_as_nested_dict(device)["allocated_bytes"]["all"]["allocated"]


def _copied[Tensors: (Tensor, State)](state: Tensors) -> Tensors:
    return state.clone() if isinstance(state, Tensor) else tuple(part.clone() for part in state)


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
