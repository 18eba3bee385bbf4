"""Working through units, batch by batch, in flat memory."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import groupby

import torch
from tqdm.auto import tqdm

from gpusep.errors import one_line
from gpusep.experiment.background import BackgroundWorker
from gpusep.experiment.cell import Cell
from gpusep.experiment.evaluate import Evaluation
from gpusep.experiment.plan import WorkUnit
from gpusep.experiment.shard_writer import ShardWriter
from gpusep.experiment.specs import open_pool
from gpusep.runtime.devices import choose_device
from gpusep.runtime.memory import HeapWatch, release_freed_memory
from gpusep.runtime.precision import computing
from gpusep.scenes.scene import Batch, SceneInputs
from gpusep.store.folder import ResultFolder

CPU_BATCH_VALUES = 2**24  # time-frequency units times channels
CUDA_BYTES_PER_VALUE = 96


def run_here(units: list[WorkUnit], folder: ResultFolder) -> list[str]:
    """Returns what stopped any unit. One's failure does not stop the others, unless it is the disk's."""
    stopped = []
    with tqdm(total=sum(unit.size for unit in units), unit="mixture", disable=None, leave=False) as bar:
        # Units of the same cells run as one, so that a GPU's next batch can be loaded meanwhile.
        for _, (first, *others) in groupby(units, lambda unit: [cell.id for cell in unit.cells]):
            shards = deque(unit.mixtures for unit in (first, *others))
            while shards:
                try:
                    _run_shards(first.cells, shards, folder, bar.update)
                except OSError:
                    raise
                except Exception as error:
                    stopped.append(one_line(error))
                    shards.popleft()
    return stopped


def _run_shards(
    cells: list[Cell], shards: deque[range], folder: ResultFolder, advance: Callable[[int], object]
) -> None:
    """Empties ``shards``. Whatever has been computed is stored, however it ends."""
    # Cells that share an early stage become neighbours, and each finds it still in the memo.
    cells = sorted(cells, key=lambda cell: (cell.method.name, repr(cell.method)))
    device, heap = choose_device(cells[0].run.device), HeapWatch()
    size = min(batch_size(cell, device) for cell in cells)
    pending = ShardWriter(folder, cells, shards)
    warm: set[str] = set()

    def work_through(batch: Batch, worker: BackgroundWorker) -> None:
        shared = Evaluation(batch, cells[0].scene)
        for cell in cells:
            if cell.method.name not in warm:
                warm.add(cell.method.name)
                _warm_up(batch, cell)
            worker.do(partial(pending.collect, cell, shared.outcome(cell)))
            advance(len(batch.indices))
            heap.release_if_grown()
        worker.do(partial(pending.end_batch, batch.indices, batch.files, size))

    with computing(), closing(pending):
        while shards:
            try:
                with closing(BackgroundWorker(device)) as worker:
                    for batch in batches(cells[0], list(shards), size):
                        work_through(batch, worker)
            except torch.OutOfMemoryError:
                if (size := min(size, len(shards[0])) // 2) == 0:
                    raise


def batch_size(cell: Cell, device: torch.device) -> int:
    if isinstance(cell.run.batch_size, int):
        return cell.run.batch_size
    setup = cell.scene.setup()
    values = cell.method.stft(setup.sample_rate).units(cell.scene.longest())
    values *= max(setup.channels, setup.sources)
    if device.type != "cuda":
        return max(1, min(32, CPU_BATCH_VALUES // values))
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free = torch.cuda.mem_get_info(device)[0] + cached
    return max(1, free // (CUDA_BYTES_PER_VALUE * values * setup.channels))


def batches(cell: Cell, shards: list[range], size: int) -> Iterator[Batch]:
    pool = open_pool(cell.speech) if cell.speech else None
    inputs = SceneInputs(pool, cell.run.seed, cell.run.reference == "early", choose_device(cell.run.device))
    parts = (shard[k : k + size] for shard in shards for k in range(0, len(shard), size))
    with closing(BackgroundWorker(inputs.device)) as worker:
        for loaded in worker.ahead(partial(cell.scene.load, inputs, part) for part in parts):
            yield from (mix() for mix in loaded)


def _warm_up(batch: Batch, cell: Cell) -> None:
    """Keeps imports and FFT plans out of ``seconds``, and other methods out of peak memory."""
    release_freed_memory()
    with suppress(Exception, SystemExit):  # the real run records why
        list(cell.method(Evaluation(batch.alone(0), cell.scene).given_to(cell)))
