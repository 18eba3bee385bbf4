"""The defaults for real recordings: which channels a method is given, and how many talkers it looks for.

Sweeps do not come here: their mixtures are known, and are scored at their reference microphone.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal, Self

import torch
from torch import Tensor

from gpusep.bss.counting import SHORTEST_SECONDS, count_talkers
from gpusep.dsp.channels import Channels
from gpusep.errors import InputError
from gpusep.methods.base import AnyMicMethod
from gpusep.methods.microphones import are_apart, candidates
from gpusep.methods.pipeline import Pipeline
from gpusep.methods.recording_plan import RecordingPlan
from gpusep.options import MAX_SOURCES, RecordingSetup, Sources, checked

Indices = tuple[int, ...]


@dataclass(frozen=True)
class Request:
    """A method, and what is known before a recording is read."""

    pipeline: Pipeline  # not yet resolved, since its defaults may depend on the channels that are left
    setup: RecordingSetup  # of all channels, and of two talkers if they are yet to be counted
    sources: Literal["given", "counted", "one for each channel"]

    @classmethod
    def of(cls, pipeline: Pipeline, rate: int, channels: int, sources: Any, has_positions: bool) -> Self:
        def asking(count: int, how: Any) -> Any:
            return cls(pipeline, RecordingSetup(rate, channels, count, has_positions=has_positions), how)

        if isinstance(sources, str) and sources != "auto":
            raise InputError(f'sources must be a whole number or "auto", got {sources!r}')
        if sources is not None and not isinstance(sources, str):
            return asking(checked("sources", sources, Sources), "given")
        if own := pipeline.separator.own_sources():
            return asking(own, "given")
        if sources == "auto":
            if channels < 2:
                raise InputError("talkers are counted by their positions, which takes 2 channels or more")
            return asking(2, "counted")
        if channels > MAX_SOURCES:
            raise InputError(
                f"a talker for each of {channels} channels is past the limit of {MAX_SOURCES}: "
                'give their number as sources, or sources="auto" to count them'
            )
        return asking(channels, "one for each channel")

    @property
    def is_screened(self) -> bool:
        """Users' functions, oracles and ``unprocessed`` get a recording as it is."""
        return self.pipeline.separator.min_channels > 1 or self.pipeline.separator.needs_a_model

    @property
    def outputs(self) -> int:
        """The fewest that are returned."""
        return 1 if self.sources == "counted" else self.setup.sources

    def plans(self, x: Tensor) -> tuple[dict[RecordingPlan, list[int]], Tensor, list[str]]:
        """The items of each plan, the offsets ``(batch, channel)`` to take out, and what to warn of."""
        every, complaints = tuple(range(x.shape[1])), Counter[str]()
        groups: dict[RecordingPlan, list[int]] = {}
        given, changed = cache(self._plan), cache(replace)
        if not self.is_screened and self.sources != "counted":
            return {given(every, self.setup.sources): list(range(len(x)))}, torch.zeros(x.shape[:2]), []

        channels = Channels.of(x, self.setup.sample_rate)
        blocks = channels.energy * channels.is_live[..., None]
        at_first = blocks[torch.arange(len(x)), channels.is_live.byte().argmax(1)]
        is_spread = are_apart(blocks, at_first).any(1).tolist()
        for item, (is_live, rank) in enumerate(
            zip(channels.is_live.tolist(), channels.rank.tolist(), strict=True)
        ):
            live = tuple(channel for channel in every if is_live[channel]) or (0,)
            talkers = self._talkers(x, item, live, complaints)
            plan = given(live if self.is_screened else every, talkers)
            if self.is_screened and rank < self._needed:
                complaints["have silent or identical channels, which cannot tell their talkers apart"] += 1
                plan = changed(plan, is_degenerate=True)
            elif self.is_screened and set(plan.channels) != set(live):
                used = ", ".join(map(str, plan.channels))
                complaints[
                    f"have silent or identical channels, and {self.pipeline.name} had to use {used}"
                ] += 1
                plan = changed(plan, is_degenerate=True)
            if is_spread[item] and isinstance(plan.pipeline.separator, AnyMicMethod):
                plan = changed(
                    plan, mics=candidates(blocks[item, list(plan.channels)], plan.mics[0], talkers)
                )
            groups.setdefault(plan, []).append(item)
        offset = channels.offset * self.is_screened
        return groups, offset, [f"{count} mixture(s) {why}" for why, count in complaints.items()]

    @property
    def _needed(self) -> int:
        """The channels that must differ, for no warning."""
        if self.pipeline.separator.counts_sources or self.pipeline.separator.needs_a_model:
            return self.pipeline.separator.min_channels
        return min(self.setup.channels, self.setup.sources)

    def _talkers(self, x: Tensor, item: int, live: Indices, complaints: Counter[str]) -> int:
        rate, method = self.setup.sample_rate, self.pipeline.separator
        if self.sources == "given":
            return self.setup.sources
        if self.sources == "one for each channel":
            return len(live) if self.is_screened else self.setup.sources
        if len(live) == 1:
            return 1
        if x.shape[-1] < SHORTEST_SECONDS * rate:
            complaints[f"are under {SHORTEST_SECONDS:g} s, too short to count: 2 talkers were assumed"] += 1
            return 2
        talkers = count_talkers(x[item], rate, live)
        if talkers > len(live) and any(
            m.needs_a_channel_per_source for m in (method, *method.inner_methods())
        ):
            complaints[
                f"seem to hold {talkers} talkers, but {method.name} needs a microphone for each, and "
                f"separated {len(live)}: auto, cacgmm and fastmnmf can separate them all"
            ] += 1
            return len(live)
        return talkers

    def _plan(self, live: Indices, talkers: int) -> RecordingPlan:
        """With the live channels, and only as many others as the method and its options cannot do without."""
        every = tuple(range(self.setup.channels))
        if live == every:
            return self._with(every, talkers)
        if getattr(self.pipeline.separator, "spacing", None):
            choices = [_evenly_spaced(live), every]
        else:
            named: Any = getattr(self.pipeline.separator, "mic", None)
            least = live if named in (None, *live) else (*live, named)
            ranked = least + tuple(channel for channel in every if channel not in least)
            choices = [ranked[:count] for count in range(len(least), len(ranked) + 1)]
        for channels in choices[:-1]:
            with suppress(InputError):
                return self._with(channels, talkers)
        return replace(self._with(choices[-1], talkers), mics=(choices[-1].index(live[0]),))

    def _with(self, channels: Indices, talkers: int) -> RecordingPlan:
        """Options that place or name a channel are turned to fit those that are left."""
        method: Any = self.pipeline.separator
        if len(channels) > 1 and channels != tuple(range(self.setup.channels)):
            if getattr(method, "spacing", None):
                method = replace(method, spacing=method.spacing * (channels[1] - channels[0]))
            if getattr(method, "mic", None) is not None:
                method = replace(method, mic=channels.index(method.mic))
        setup = replace(self.setup, channels=len(channels), sources=talkers)
        return RecordingPlan(replace(self.pipeline, separator=method).resolve(setup), setup, channels)


def _evenly_spaced(channels: Indices) -> Indices:
    """The longest run of them that still has one spacing."""

    def run(first: int, step: int) -> Indices:
        return (first, *run(first + step, step)) if first in channels else ()

    return max((run(first, step) for step in range(1, channels[-1] + 2) for first in channels), key=len)
