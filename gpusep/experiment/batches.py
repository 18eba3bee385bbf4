"""A cell's mixtures, in batches of a size that suits the device."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

import torch

from gpusep.experiment.background import BackgroundWorker
from gpusep.experiment.cell import Cell
from gpusep.scenes.scene import Batch

CPU_BATCH_VALUES = 2**24  # time-frequency units times channels
CUDA_BYTES_PER_VALUE = 96


def batch_size(cell: Cell, device: torch.device) -> int:
    if isinstance(cell.run.batch_size, int):
        return cell.run.batch_size
    setup = cell.scene.setup()
    values = cell.method.separator.stft(setup.sample_rate).units(cell.longest)
    values *= max(setup.channels, setup.sources)
    if device.type != "cuda":
        return max(1, min(32, CPU_BATCH_VALUES // values))
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free = torch.cuda.mem_get_info(device)[0] + cached
    return max(1, free // (CUDA_BYTES_PER_VALUE * values * setup.channels))


def in_spans(cell: Cell, shards: list[range], size: int) -> Iterator[tuple[range, Iterator[Batch]]]:
    """Each span of ``size`` neighbours comes as one batch for each length of clip that it holds."""
    inputs, spans = cell.inputs, [shard[k : k + size] for shard in shards for k in range(0, len(shard), size)]
    with closing(BackgroundWorker(inputs.device)) as worker:
        loads = worker.ahead(partial(cell.scene.load, inputs, span) for span in spans)
        for span, loaded in zip(spans, loads, strict=True):
            yield span, (mix() for mix in loaded)


def batches(cell: Cell, mixtures: range, size: int) -> Iterator[Batch]:
    return (batch for _, some in in_spans(cell, [mixtures], size) for batch in some)
