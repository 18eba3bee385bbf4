"""``keep_audio``: each stage of a mixture as arrays, with all that a later metric could ask of it."""

import json
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from gpusep.dsp.stft import Stft
from gpusep.methods.base import Stage
from gpusep.store.examples import read_arrays


def as_arrays(stages: Sequence[Stage], item: int) -> dict[str, np.ndarray]:
    arrays, about = {}, dict[str, dict[str, object]]()
    for stage in stages:
        arrays[f"estimate.{stage.name}"] = stage.estimate[item].cpu().numpy()
        about[stage.name] = {"mics": stage.mics, "stft": stage.stft and astuple(stage.stft)}
        if stage.mask is not None and stage.mask.dtype == torch.bool:
            arrays[f"mask.{stage.name}"] = np.packbits(stage.mask[item].mT.cpu().numpy(), axis=-1)
            about[stage.name]["bins"] = stage.mask.shape[-2]
    return arrays | {"stages": np.array(json.dumps(about))}


def read_stages(paths: Sequence[Path], device: torch.device) -> list[Stage]:
    """The stages of a batch, from the file of each mixture. Empty if any file is damaged."""
    items = list(map(read_arrays, paths))
    if not all("stages" in arrays for arrays in items):
        return []

    stages = []
    for name, about in json.loads(items[0]["stages"].item()).items():
        outputs = [torch.from_numpy(arrays[f"estimate.{name}"]) for arrays in items]
        estimate, mask = pad_sequence(outputs, batch_first=True).to(device), None  # some have more spares
        if "bins" in about:
            packed = np.stack([arrays[f"mask.{name}"] for arrays in items])
            bits = np.unpackbits(packed, axis=-1, count=about["bins"])
            mask = torch.from_numpy(bits).to(device, torch.bool).mT
        mics, stft = about["mics"] and tuple(about["mics"]), about["stft"] and Stft(*about["stft"])
        stages.append(Stage(name, estimate, mics, stft, mask))
    return stages
