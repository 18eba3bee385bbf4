"""Taking turns among processes."""

import errno
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, 524)  # the last is Cray's


@contextmanager
def holding(path: Path, on_wait: Callable[[], object] = bool) -> Iterator[None]:
    """A lock that ends with its process. ``on_wait`` is called if another has it, and may raise.

    Lustre and NFS are often mounted without locks. There the block runs anyway, as a lock made of a file
    would outlive a killed job.
    """
    lock = FileLock(path, fallback_to_soft=False)
    with ExitStack() as held:
        try:
            held.enter_context(lock.acquire(blocking=False))
        except Timeout:
            on_wait()
            held.enter_context(lock.acquire())
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise
        yield
