"""Reading ``key=value`` as people type it, in Hydra's grammar."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from gpusep.errors import InputError

MODEL_KEYS = ("method.model", "metric.recogniser")
PATH_KEYS = (
    *("out", "training", "speech.path", "speech.manifest", "scene.path", "scene.noise", "method.path"),
    *MODEL_KEYS,
)
BLANK = "_blank"  # a choice of each group that has no options
MAX_VALUES = 100_000


@dataclass(frozen=True)
class Interval:
    """The one value of a key that is to be searched."""

    low: float
    high: float
    is_log: bool


def names_several(key: str, text: str) -> bool:
    """Whether commas in a file's value part several paths or models, and are not in the name of one."""
    parts = [os.path.expanduser(part) for part in re.split(r",\s*", text)]  # noqa: PTH111 (any text)
    is_path = key in (*PATH_KEYS, "method.checkpoint") and key != "out"
    return len(parts) > 1 and (key in MODEL_KEYS or (is_path and all(map(os.path.exists, parts))))


def parse(override: str) -> tuple[str, list[Any]]:
    """The key and its values; there are several where it is swept."""
    key, equals, text = override.partition("=")
    key = key.lstrip("+").strip()
    if not (equals and key and text) or text.endswith(","):
        raise InputError(f"expected key=value, with no spaces around = or commas, got {override!r}")
    if not os.path.exists(text):  # noqa: PTH110 (any text)
        text = text.replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a page
    if text[0] in "'\"" or "${" in text:
        return key, _by_hydra(key, text)
    # Réunion, data (1) and a[1] are errors in Hydra's grammar, and a,b is a sweep.
    if key == "out" or _names_a_file(key, text):
        return key, [text]
    if key in PATH_KEYS or (key == "method" and ".py" in text):
        return key, [None] if text == "null" else re.split(", *", text)
    if key == "metrics" and "],[" not in text:
        return key, [[name.strip(" '\"") for name in text.strip("[]").split(",") if name.strip()]]
    return key, _by_hydra(key, text)


def _names_a_file(key: str, text: str) -> bool:
    """Any option of a user's method may name one. A number is a number, whatever lies in the folder."""
    path = re.sub(r"(?<=\.py):\w+$", "", text)
    if not os.path.exists(os.path.expanduser(path)):  # noqa: PTH110, PTH111 (any text)
        return False
    if key in PATH_KEYS or path != text:
        return True
    with suppress(InputError):
        if not all(isinstance(value, str) for value in _by_hydra(key, text)):
            return False
    return key.startswith("method.")


def _by_hydra(key: str, text: str) -> list[Any]:
    hydra = GlobalHydra.instance()
    parser = OverridesParser.create(hydra.config_loader() if hydra.is_initialized() else None)
    try:
        (parsed,) = parser.parse_overrides([f"{key if 'glob(' in text else 'key'}={text}"])
        if not parsed.is_sweep_override():
            return [parsed.value()]
        if parsed.is_interval_sweep():
            span: Any = parsed.value()
            return [Interval(span.start, span.end, "log" in span.tags)]
        texts = [one for one in islice(parsed.sweep_string_iterator(), MAX_VALUES + 1) if one != BLANK]
        if not 0 < len(texts) <= MAX_VALUES:
            raise InputError(f"{key}={text} must have 1 to {MAX_VALUES:,} values")
        return [parser.parse_override(f"key={one}").value() for one in texts]
    except HydraException as error:
        raise InputError(f"cannot read '{key}={text}': quote the value if it is text") from error
