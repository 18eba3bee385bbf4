"""Carrying out what was decided for a recording: its channels, its talkers and their microphones."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from gpusep.methods.base import AnyMicMethod, Stage
from gpusep.methods.long_recordings import anchor_of, in_pieces
from gpusep.methods.microphones import Talkers
from gpusep.methods.mixture_batch import MixtureBatch
from gpusep.methods.pipeline import Pipeline
from gpusep.options import RecordingSetup


@dataclass(frozen=True, eq=False)
class RecordingPlan:
    """The recordings of a batch that share one are separated together."""

    pipeline: Pipeline  # resolved for the setup
    setup: RecordingSetup
    channels: tuple[int, ...]  # those that the method is given
    mics: tuple[int, ...] = (0,)  # counted among those: where a talker may be heard
    is_degenerate: bool = False  # its channels cannot tell its talkers apart, so gradients would overflow

    def separate(
        self,
        x: Tensor,
        offset: Tensor,
        *truth: Tensor,
        positions: Tensor | None,
        piece: int,
        progress: Callable[[float], object],
    ) -> tuple[Tensor, ...]:
        """The talkers of ``x`` ``(batch, channel, sample)``, and the channel ``(batch, source)`` of each."""
        method, rate, kept = self.pipeline.separator, self.setup.sample_rate, list(self.channels)
        movable = method if isinstance(method, AnyMicMethod) and self.mics != (0,) else None
        if movable and len(x) > 1:  # each has its talkers at microphones of its own
            one = partial(self.separate, positions=positions, piece=piece, progress=progress)
            return tuple(map(torch.cat, zip(*map(one, x.split(1), offset.split(1)), strict=True)))
        x = x - offset.to(x).unsqueeze(-1) if offset.any() else x
        x = x if kept == list(range(x.shape[1])) else x[:, kept]

        def batch_of(x: Tensor) -> MixtureBatch:
            told = None if positions is None else positions[kept].expand(len(x), -1, -1)
            batch = MixtureBatch.of(x, rate, self.setup.sources, mic_positions=told)
            return self.pipeline.dereverberation(batch.with_images(*truth) if truth else batch)

        anchor = anchor_of(x, rate, self.mics) if x.shape[-1] > piece else None
        known = (
            Talkers.found(movable, batch_of(anchor), self.mics) if movable and anchor is not None else None
        )
        mics: list[int] = []

        def whole(x: Tensor) -> Tensor:
            batch = batch_of(x)
            if movable:
                talkers = known.again(movable, batch) if known else Talkers.found(movable, batch, self.mics)
                stage = Stage(method.stage_names[-1], talkers.signals[None], talkers.mics)
            else:
                *_, stage = method.stages(batch)  # only the last is beamformed
            mics[:] = stage.mics or (0,) * stage.estimate.shape[1]
            return (self.pipeline.beamforming(batch, stage).estimate * batch.level).to(x.dtype)

        y = whole(x) if anchor is None else in_pieces(whole, x, anchor, rate, piece, progress)
        return y, torch.tensor([kept[mic] for mic in mics], device=x.device).repeat(len(x), 1)
