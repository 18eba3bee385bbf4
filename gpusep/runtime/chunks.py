"""How much of a batch a CPU or a GPU is given at once.

There is one rule: as many items as let a few of the work's largest tensors fit the device's room.
"""

import math
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from gpusep.runtime.threads import side_by_side, workers

CACHE_BYTES = 12 * 2**20
SHARED_BYTES = 2**27  # a larger item has work for every thread, and two at once would double the memory
HELD_AT_ONCE = 4  # tensors of the largest size, which a line reads and writes and the next one needs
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
    function: Callable[..., Tensors],
    *tensors: Tensor,
    largest: int = 0,
    held: int = HELD_AT_ONCE,
    shared: bool = True,
) -> Tensors:
    """``function`` over the first axis, in parts that fit a CPU's cache or a share of a GPU's memory.

    ``largest`` is the bytes of the largest tensor that it makes of one item, if its inputs are smaller,
    and it needs so many of those ``held`` at once. If ``shared``, several of a CPU's threads call it.
    That does not suit a user's code, nor many tiny steps, which would queue for the interpreter.
    """
    first, item_bytes = tensors[0], held * max(largest or max(t[0].nbytes for t in tensors), 1)
    at_once = workers(first.device) if shared and item_bytes <= SHARED_BYTES else 1
    return in_groups(function, *tensors, most=room_on(first.device) // item_bytes, at_once=at_once)


def in_parts[Tensors: (Tensor, tuple[Tensor, ...])](
    function: Callable[..., Tensors], *batches: Tensor
) -> Tensors:
    """The same for a whole call of the library, in parts that each have chunks of their own."""
    return in_groups(function, *batches, most=part_size(batches[0][0].numel(), batches[0].device))


def part_size(samples: int, device: torch.device) -> int:
    """How many items of so many samples a part holds."""
    return max(1, BYTES_AT_ONCE * room_on(device) // CACHE_BYTES // (4 * samples))


def in_groups[Tensors: (Tensor, tuple[Tensor, ...])](
    function: Callable[..., Tensors], *tensors: Tensor, most: int, at_once: int = 1
) -> Tensors:
    """In groups of up to ``most`` items, and at least one. A CPU's threads get equal shares of each."""
    count, most = len(tensors[0]), max(1, most)
    if count <= most:
        return function(*tensors)
    unit = min(most, torch.get_num_threads() // at_once) if tensors[0].is_cpu else 1
    groups = at_once * math.ceil(count / (most - most % unit) / at_once)
    size, lock = unit * math.ceil(count / groups / unit), threading.Lock()
    wholes: list[Any] = []

    def of_group(start: int) -> None:
        result = function(*(tensor[start : start + size] for tensor in tensors))
        with lock:
            if not wholes:
                wholes.append(tree_map(partial(_room_for, count), result))
        for whole, part in zip(parts_of(wholes[0]), parts_of(result), strict=True):
            whole[start : start + size] = part

    side_by_side([partial(of_group, start) for start in range(0, count, size)], at_once)
    return wholes[0]


def _room_for(count: int, part: Tensor) -> Tensor:
    """Keeps the memory order of ``part``; ``cat`` would transpose every spectrum."""
    order = [0, *sorted(range(1, part.ndim), key=lambda axis: -part.stride()[axis])]
    return torch.empty_permuted((count, *part.shape[1:]), order, dtype=part.dtype, device=part.device)
