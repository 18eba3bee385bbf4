"""Working through units, batch by batch, in flat memory."""

from collections import deque
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import groupby

import torch
from tqdm.auto import tqdm

from gpusep.errors import one_line
from gpusep.experiment.background import BackgroundWorker
from gpusep.experiment.batches import batch_size, in_spans
from gpusep.experiment.cell import Cell
from gpusep.experiment.evaluate import Evaluation
from gpusep.experiment.failures import FailureLog
from gpusep.experiment.plan import Job, WorkUnit
from gpusep.experiment.shard_writer import FilesRead, ShardWriter
from gpusep.runtime.compiling import expecting
from gpusep.runtime.cores import sharing_cores
from gpusep.runtime.devices import choose_device
from gpusep.runtime.memory import HeapWatch, release_freed_memory, reusing_memory
from gpusep.runtime.precision import computing
from gpusep.runtime.signals import pass_on_if_signalled
from gpusep.scenes.scene import Batch
from gpusep.store.folder import ResultFolder


def run_here(units: list[WorkUnit], folder: ResultFolder, on_failure: Callable[[str], object]) -> list[str]:
    """Returns what stopped any unit. One's failure does not stop the others, unless it is the disk's."""
    stopped, failures = [], FailureLog(on_failure)
    total = sum(unit.size for unit in units)
    with sharing_cores(), tqdm(total=total, unit="mixture", disable=None, leave=False) as bar:
        # Units of the same jobs run as one, so that a GPU's next batch can be loaded meanwhile.
        for _, (first, *others) in groupby(units, lambda unit: [(j.id, j.metrics) for j in unit.jobs]):
            shards = deque(unit.mixtures for unit in (first, *others))
            while shards:
                try:
                    _run_shards(first.jobs, ShardWriter(folder, shards, failures.look_at), bar.update)
                except OSError:
                    raise
                except Exception as error:
                    pass_on_if_signalled(error)
                    stopped.append(one_line(error))
                    shards.popleft()
    return stopped


def _run_shards(jobs: list[Job], writer: ShardWriter, advance: Callable[[int], object]) -> None:
    """Empties the writer's shards. Whatever has been computed is stored, however it ends."""
    # Cells that share an early stage become neighbours, and each finds it still in the cache.
    jobs = sorted(jobs, key=lambda job: (job.cell.method.name, repr(job.cell.method)))
    cell, shards = jobs[0].cell, writer.shards
    device, heap = choose_device(cell.run.device), HeapWatch()
    size = min(batch_size(job.cell, device) for job in jobs)
    warm: set[str] = set()

    def work_through(batch: Batch, worker: BackgroundWorker) -> None:
        shared = Evaluation(batch, cell.scene)
        for job in jobs:
            if job.cell.method.name not in warm and job.must_separate(batch.indices):
                warm.add(job.cell.method.name)
                _warm_up(batch, job.cell)
            outcome = shared.outcome(job)
            worker.do(partial(writer.collect, job, outcome, FilesRead.so_far(job, outcome)))
            del outcome  # it holds every stage's estimates
            advance(len(batch.indices))
            heap.release_if_grown()
        worker.do(partial(writer.files.update, batch.files))

    with computing(), reusing_memory(), closing(writer):
        while shards:
            left = sum(map(len, shards))
            try:
                with closing(BackgroundWorker(device)) as worker:
                    for span, some in in_spans(cell, list(shards), size):
                        with expecting(left):
                            for batch in some:
                                work_through(batch, worker)
                        left -= len(span)
                        worker.do(partial(writer.end_span, span, size))
            except torch.OutOfMemoryError:
                writer.drop_span()
                if (size := min(size, len(shards[0])) // 2) == 0:
                    raise


def _warm_up(batch: Batch, cell: Cell) -> None:
    """Keeps imports and FFT plans out of ``seconds``, and other methods out of peak memory."""
    release_freed_memory()
    try:
        with expecting(1):  # a lone mixture has all the threads, and would be compiled for them
            list(cell.method(Evaluation(batch.alone(0), cell.scene).given_to(cell.method)))
    except (Exception, SystemExit) as error:  # the real run records why
        pass_on_if_signalled(error)
