"""Whether to compile a step. It takes seconds, which only a long job repays.

The choice goes by counts and never by a clock, so that one command always gives the same numbers.
"""

import os
import threading
import time
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from textwrap import shorten
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from gpusep.errors import InputError, one_line
from gpusep.runtime.signals import pass_on_if_signalled
from gpusep.runtime.threads import afterwards, insist_on_being_alone, threads_in_all

if TYPE_CHECKING:
    from gpusep.runtime.compiled_step import CompiledStep

# Fusing spares the tensors that a step writes between its lines. Sparing so many bytes of them repays, on
# one thread, the compiling of one line.
BYTES_FOR_A_LINE = 6 * 10**8
START_UP_LINES = 60  # importing the compiler takes as long
FEWEST_BYTES = 2**32  # read by a job that could repay it; a shorter one is not even looked at
_items_to_come = ContextVar("the items that the job has yet to work on", default=0)


@contextmanager
def expecting(items: int) -> Iterator[None]:
    """Tells the steps inside that they will be run on so many items, a few at a time."""
    token = _items_to_come.set(items)
    try:
        yield
    finally:
        _items_to_come.reset(token)


@dataclass
class _Account:
    """Of one step, with one set of options and short axes, in this process."""

    bytes_read: int = 0  # so far, of its arguments
    break_even: float | None = None  # likewise
    compiled: "CompiledStep | None" = None

    def add(self, bytes_read: int) -> None:
        self.bytes_read += bytes_read


_accounts: dict[Hashable, _Account] = {}
_seconds_compiling = 0.0
_compiler_lock = threading.Lock()  # for a caller's own threads


def compiled_result[S](
    step: Callable[..., S], state: S, data: tuple[Any, ...], times: int, frames: int
) -> S | None:
    """The state after so many compiled steps, or None if they are better run as they stand."""
    choice, leaves = compiling_choice(), tree_leaves((state, data))
    if choice == "never":
        return None
    account = _accounts.setdefault(
        (step, torch.get_num_threads(), *(_form(leaf, frames) for leaf in leaves)), _Account()
    )
    if not (account.compiled or choice == "always" or _repays(account, step, (state, *data), times)):
        return None
    try:
        if account.compiled and (result := account.compiled.repeated(state, data, times, frames)) is not None:
            return result
        with _compiler_lock, _compiling():
            from gpusep.runtime.compiled_step import CompiledStep  # takes seconds

            account.compiled = account.compiled or CompiledStep(step, state, data)
            account.compiled.compile_for(state, data, frames)
        return account.compiled.repeated(state, data, times, frames)
    except Exception as error:  # no compiler, no room for its cache, or torch.compile switched off
        pass_on_if_signalled(error)
        if choice == "always":
            raise
        account.compiled, account.break_even = None, float("inf")
        cause = shorten(one_line(error).partition(" Set TORCH")[0], 200)
        warnings.warn(f"this long job goes on uncompiled, and slower: {cause}", stacklevel=2)
        return None


def compiling_choice() -> str:
    choice = (os.environ.get("GPUSEP_COMPILE") or "auto").lower()
    if choice not in ("auto", "always", "never"):
        raise InputError(f"GPUSEP_COMPILE must be auto, always or never, got {choice!r}")
    return choice


def seconds_compiling() -> float:
    """So far in this process, for a clock to leave out."""
    return _seconds_compiling


@contextmanager
def _compiling() -> Iterator[None]:
    global _seconds_compiling
    insist_on_being_alone()  # the compiler changes flags that every thread reads
    start, validates = time.perf_counter(), Distribution._validate_args
    try:
        yield
    finally:
        Distribution.set_default_validate_args(validates)  # which torch.compile switches off for good
        _seconds_compiling += time.perf_counter() - start


def _form(leaf: Any, frames: int) -> Hashable:
    """All that compiled code depends on."""
    if not isinstance(leaf, Tensor):
        return leaf
    return leaf.dtype, *(None if length == frames else length for length in leaf.shape[1:])


def _repays(account: _Account, step: Callable[..., Any], arguments: tuple[Any, ...], times: int) -> bool:
    """By the work that is to come. A caller's own loop announces none, so there its past stands in."""
    tensors = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor)]
    size, items = sum(tensor.nbytes for tensor in tensors), len(tensors[0])
    work = max(size * times * max(items, _items_to_come.get()) / items, account.bytes_read / 2)
    afterwards(partial(account.add, size * times))
    if work < FEWEST_BYTES:
        return False
    if account.break_even is None:
        with _Tally() as tally:
            step(*arguments)
        cost = BYTES_FOR_A_LINE * (START_UP_LINES + tally.lines) * threads_in_all()
        account.break_even = cost * size / tally.bytes_written
    return work >= account.break_even


class _Tally(TorchFunctionMode):
    """Counts the operations that write a tensor."""

    lines = bytes_written = 0

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and not any(_shares_memory(result, given) for given in args):
            self.lines += 1
            self.bytes_written += result.nbytes
        return result


def _shares_memory(result: Tensor, given: Any) -> bool:
    return (
        isinstance(given, Tensor)
        and given.untyped_storage().data_ptr() == result.untyped_storage().data_ptr()
    )
