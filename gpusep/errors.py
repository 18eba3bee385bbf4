"""The one exception that gpusep raises for bad input, and the wording that goes with it."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class InputError(ValueError):
    """Something that the user gave cannot be used. The message names the cause in one line.

    Example:
        >>> import numpy as np
        >>> try:
        ...     gpusep.score(np.ones((2, 8000)), np.ones((2, 4000)), 8000)
        ... except gpusep.InputError as error:
        ...     print(error)
        reference (2, 8000) and estimate (2, 4000) must have one shape
    """


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among ``known``, with the nearest one suggested."""
    choices = sorted(known)
    nearest = get_close_matches(str(name).lower(), choices, n=1)
    hint = f"did you mean {nearest[0]}? Known" if nearest else "known"
    return InputError(f"unknown {kind} {name!r}: {hint}: {', '.join(choices)}")


def require_extra(extra: str, user: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise InputError(f"{user} needs gpusep's {extra} extra: pip install '.[{extra}]' in gpusep's folder")


def one_line(error: BaseException) -> str:
    """Any exception as a line for a table cell or a terminal."""
    message = " ".join(str(error).split())
    return message if isinstance(error, InputError) else f"{type(error).__name__}: {message}"
