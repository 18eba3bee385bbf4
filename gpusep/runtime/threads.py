"""Working on several chunks side by side, each on its own cores.

torch shares out one operation at a time. On tensors that fit a cache, two threads are then hardly quicker
than one: many operations are too small to split, and the rest wait for each other's half.
"""

import ctypes
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import cache

import torch

OUR_THREADS = "gpusep"  # the start of their names
MOST_WORKERS = 4  # they take turns at the interpreter between operations; further cores join their teams
SOFT_PAUSE = 1
Task = Callable[[], None]
_may_share = ContextVar("whether tasks may start side by side", default=True)


@dataclass
class _Crew:
    """The workers of one call."""

    threads: int
    deferred: list[Task] = field(default_factory=list)
    has_stopped: bool = False


_crew: ContextVar[_Crew | None] = ContextVar("of this worker", default=None)


class _MustBeAlone(BaseException):
    """No ``Exception``, which the work might catch."""


class _Abandoned(BaseException):
    """Another worker has failed, or met Ctrl-C."""


def workers(device: torch.device) -> int:
    """How many tasks may run side by side. A backward pass needs its graph in one order."""
    is_free = device.type == "cpu" and _may_share.get() and not torch.is_grad_enabled()
    has_teams = hasattr(_runtime(), "omp_pause_resource_all")
    return min(torch.get_num_threads(), MOST_WORKERS) if is_free and has_teams else 1


def side_by_side(tasks: Sequence[Task], workers: int) -> None:
    """Each task has an equal share of the threads, and may be run twice. The caller's thread takes part."""
    if (count := min(workers, len(tasks))) < 2:
        _in_turn(tasks)
        return
    team, is_inference = torch.get_num_threads() // count, torch.is_inference_mode_enabled()
    crew, waiting = _Crew(torch.get_num_threads()), deque(tasks)

    def work() -> None:
        _crew.set(crew)
        with (
            _stopping(crew),
            team_of(team),
            _sharing_no_further(),
            torch.inference_mode(is_inference),
            torch.no_grad(),
        ):
            while task := _next_of(waiting):
                give_up_if_abandoned()
                task()

    _runtime().omp_pause_resource_all(SOFT_PAUSE)  # or the caller's idle team would spin on the others' cores
    try:
        with ThreadPoolExecutor(count, OUR_THREADS) as pool, _stopping(crew):
            others = [pool.submit(copy_context().run, work) for _ in range(count - 1)]
            copy_context().run(work)
            for other in others:
                other.result()
        left = crew.deferred
    except _MustBeAlone:
        left = list(tasks)
    with team_of(team), _sharing_no_further():
        _in_turn(left)


def _in_turn(tasks: Sequence[Task]) -> None:
    for task in tasks:
        task()


def threads_in_all() -> int:
    """Of all the workers together."""
    return crew.threads if (crew := _crew.get()) else torch.get_num_threads()


def insist_on_being_alone() -> None:
    """Tasks that are running side by side start again, one after another."""
    if _crew.get():
        raise _MustBeAlone


def give_up_if_abandoned() -> None:
    """For a long loop to call, since only the main thread hears Ctrl-C."""
    if (crew := _crew.get()) and crew.has_stopped:
        raise _Abandoned


def afterwards(task: Task) -> None:
    """At once, or when all that runs side by side is done, so that none of it depends on who is quicker."""
    if crew := _crew.get():
        crew.deferred.append(task)
    else:
        task()


@contextmanager
def _stopping(crew: _Crew) -> Iterator[None]:
    """An error here stops the others, and is the one that is raised."""
    try:
        yield
    except _Abandoned:
        pass
    except BaseException:
        crew.has_stopped = True
        raise


@contextmanager
def _sharing_no_further() -> Iterator[None]:
    token = _may_share.set(False)
    try:
        yield
    finally:
        _may_share.reset(token)


def _next_of(waiting: deque[Task]) -> Task | None:
    with suppress(IndexError):
        return waiting.popleft()
    return None


@contextmanager
def team_of(size: int) -> Iterator[None]:
    """For this thread alone, where ``torch.set_num_threads`` would reach every later thread too."""
    usual = torch.get_num_threads()  # which also has torch set up a new thread first
    set_mkl = getattr(_runtime(), "MKL_Set_Num_Threads_Local", int)  # ARM has no MKL
    _runtime().omp_set_num_threads(size)
    usual_of_mkl = set_mkl(size)
    try:
        yield
    finally:
        _runtime().omp_set_num_threads(usual)
        set_mkl(usual_of_mkl)


@cache
def _runtime() -> ctypes.CDLL:
    """The libraries that torch is linked to. Windows does not show them, and has one worker."""
    return ctypes.CDLL(torch._C.__file__)
