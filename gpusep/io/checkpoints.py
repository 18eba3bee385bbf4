"""Reading weights without running any code that their file may hold."""

import re
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from torch import Tensor, nn
from torch.torch_version import TorchVersion

from gpusep.errors import InputError
from gpusep.io.models import loading

HARMLESS: list[Any] = [TorchVersion, Namespace]  # which trainers save beside the weights
USUAL_KEYS = ("state_dict", "model_state_dict", "model")


def read_checkpoint(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    with loading(str(path)), torch.serialization.safe_globals(HARMLESS):
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except UnpicklingError as error:
            if not (found := re.search(r"GLOBAL (\S+)", str(error))):
                raise InputError(f"{path} is no checkpoint of torch: was it downloaded whole?") from None
            raise InputError(
                f"{path} holds a {found[1]}, and loading that could run code: "
                "save it with torch.save(module.state_dict(), path)"
            ) from None


def load_weights(module: nn.Module, path: Path) -> None:
    """Every weight must be there, and no other. A trainer's wrapping and prefix are taken off."""
    state = read_checkpoint(path)
    if isinstance(state, Mapping):
        state = next((state[key] for key in USUAL_KEYS if isinstance(state.get(key), Mapping)), state)
    if not isinstance(state, Mapping) or not any(isinstance(value, Tensor) for value in state.values()):
        raise InputError(f"{path} holds no state dict, whether alone or under {' or '.join(USUAL_KEYS)}")
    prefix = _prefix(list(state), list(module.state_dict()))
    with loading(f"{path} into {type(module).__name__}"):
        module.load_state_dict({key.removeprefix(prefix): value for key, value in state.items()})


def _prefix(saved: list[str], own: list[str]) -> str:
    """Such as ``module.`` or ``model.``, if that is all that the names differ by."""
    prefixes = (key.removesuffix(first) for key in saved for first in own[:1] if key.endswith(first))
    return next((prefix for prefix in prefixes if {prefix + key for key in own} == set(saved)), "")
