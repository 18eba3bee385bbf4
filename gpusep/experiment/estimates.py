"""``method=estimates``: the finished outputs of a system outside Python."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gpusep.dsp.alignment import advanced, describe_delays, find_delays, is_remainder
from gpusep.errors import InputError
from gpusep.experiment.estimate_files import EstimateFiles, read_estimates
from gpusep.io import audio
from gpusep.io.files import absolute, content_digest
from gpusep.methods.base import Method, Stage
from gpusep.methods.mixture_batch import MixtureBatch
from gpusep.options import RecordingSetup

ROUNDING = 2  # samples, that resampling there and back can add or take


@dataclass(frozen=True, kw_only=True)
class Estimates(Method):
    """A folder of audio files, heard at microphone 0."""

    name = "estimates"
    min_channels = 1
    needs_a_channel_per_source = False
    sees = ("references", "images")  # to find the delay of files that are finished already

    path: str | None = None
    align: bool = False

    def locations(self) -> tuple[str, ...]:
        return ("path",)

    def resolve(self, setup: RecordingSetup) -> Self:
        if self.path is None:
            raise InputError("method=estimates needs method.path=DIR")
        audio.find(Path(self.path).expanduser())
        return replace(super().resolve(setup), path=absolute(self.path))

    @property
    def folder(self) -> Path:
        return Path(str(self.path))

    @cached_property
    def contents(self) -> str:
        return content_digest(self.folder)

    @cached_property
    def files(self) -> EstimateFiles:
        return EstimateFiles(self.folder)

    def stages(self, mixture: MixtureBatch) -> Iterator[Stage]:
        heard = self.truth(mixture.references)[:, :, 0]
        if mixture.images is not mixture.references:
            # One that is in step with the microphones is not late, though a dry reference is ahead of it.
            heard = torch.cat([heard, self.truth(mixture.images)[:, :, 0]], 1)
        length, read = mixture.length, [self._read(mixture, item) for item in range(len(mixture.names))]
        lengths = np.array([[len(signal) for signal in signals] for signals, _ in read])
        longest = max(length, lengths.max())
        y = torch.from_numpy(
            np.array([[audio.fitted(one, longest) for one in signals] for signals, _ in read])
        )
        y = y.to(mixture.level) / mixture.level
        delays = find_delays(heard, y[..., :length], mixture.sample_rate)
        details: dict[str, Tensor] = {
            "estimate_delay": delays,
            "estimate_extra_samples": delays.new_tensor(lengths - length),
            "estimate_rate": delays.new_tensor([rate for _, rate in read]),
        }
        yield Stage("output", (advanced(y, delays) if self.align else y)[..., :length], details=details)

    def _read(self, mixture: MixtureBatch, item: int) -> tuple[list[np.ndarray], int]:
        """One mixture's estimates, and the rate of their files."""
        rate, heard = mixture.sample_rate, mixture.waveform[item, 0].cpu().numpy()
        files = self.files.of(mixture.names[item], heard, rate, mixture.sources)
        signals = read_estimates(files, mixture.sources, rate)
        for file, signal in zip(files, signals, strict=False):
            if not is_remainder(mixture.length, len(signal), rate, self.align):
                raise InputError(f"{file} has {audio.inspect(file)}; expected {mixture.length} at {rate} Hz")
        return signals, audio.inspect(files[0]).sample_rate


def what_was_done(table: pd.DataFrame) -> Iterator[str]:
    """A sentence for each way in which the estimates of these rows were not as their references."""
    if "estimate_delay" not in table:
        return
    rows = table[table["estimate_delay"].notna()]
    for is_aligned, some in rows.groupby("align"):
        if some["estimate_delay"].any():
            delays = some["estimate_delay"].astype(int).tolist()
            yield describe_delays(delays, bool(is_aligned), "method.align=true") + "."
    extra = rows["estimate_extra_samples"]
    for some, what in ((-extra, "short, and were padded with zeros"), (extra, "too long, and were cut")):
        if count := (some > ROUNDING).sum():
            yield f"{count} estimate(s) were up to {some.max():.0f} samples {what}."
    for (own, scenes), some in rows.groupby(["estimate_rate", "sample_rate"]):
        if own != scenes:
            yield f"{len(some)} estimate(s) were resampled from {own:.0f} to {scenes} Hz."
