"""Telling a scheduler's order to stop from a fault in the work."""

import signal
from inspect import unwrap
from traceback import walk_tb


def pass_on_if_signalled(error: BaseException) -> None:
    """Raises it again if a signal's handler raised it, as submitit's does to requeue a job.

    That can happen on any line, and says nothing of the mixture in hand. An alarm does: it is a time limit.
    """
    numbers = signal.valid_signals() - {getattr(signal, "SIGALRM", None)}
    handlers = (getattr(handler, "func", handler) for handler in map(signal.getsignal, numbers))
    codes = {getattr(unwrap(handler), "__code__", None) for handler in handlers if callable(handler)}
    if any(frame.f_code in codes for frame, _ in walk_tb(error.__traceback__)):
        raise error
