"""How much of a batch a CPU or a GPU is given at once."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

CACHE_BYTES = 12 * 2**20
BYTES_AT_ONCE = 2**24  # of a caller's input, so that memory does not grow with the batch
GPU_SHARE = 32  # a GPU works on this fraction of its memory where a CPU works on its cache


def parts_of(tensors: Tensor | tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return (tensors,) if isinstance(tensors, Tensor) else tensors


def gpu_chunk_bytes(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).total_memory // GPU_SHARE


def room_on(device: torch.device) -> int:
    """The bytes that it should work on at once."""
    return gpu_chunk_bytes(device) if device.type == "cuda" else CACHE_BYTES


def in_chunks[Tensors: (Tensor, tuple[Tensor, ...])](
    function: Callable[..., Tensors], *tensors: Tensor, item_bytes: int, room: int = CACHE_BYTES
) -> Tensors:
    """``function`` over the first axis, in parts that fit a CPU's cache or a share of a GPU's memory."""
    count, device = len(tensors[0]), tensors[0].device
    room = room * room_on(device) // CACHE_BYTES
    chunks = math.ceil(count / max(1, room // item_bytes))
    if chunks <= 1:
        return function(*tensors)
    wholes: list[Tensor] = []
    for start in range(0, count, size := math.ceil(count / chunks)):
        result = function(*(tensor[start : start + size] for tensor in tensors))
        wholes = wholes or [_room_for(count, part) for part in parts_of(result)]
        for whole, part in zip(wholes, parts_of(result), strict=True):
            whole[start : start + size] = part
    return wholes[0] if isinstance(result, Tensor) else tuple(wholes)


def in_parts[Tensors: (Tensor, tuple[Tensor, ...])](
    function: Callable[..., Tensors], *batches: Tensor
) -> Tensors:
    """The same for a whole call of the library, in parts that each have chunks of their own."""
    return in_chunks(function, *batches, item_bytes=4 * batches[0][0].numel(), room=BYTES_AT_ONCE)


def _room_for(count: int, part: Tensor) -> Tensor:
    """Keeps the memory order of ``part``; ``cat`` would transpose every spectrum."""
    order = [0, *sorted(range(1, part.ndim), key=lambda axis: -part.stride()[axis])]
    return torch.empty_permuted((count, *part.shape[1:]), order, dtype=part.dtype, device=part.device)
