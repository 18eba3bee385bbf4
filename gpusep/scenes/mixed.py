"""Scenes that mix speech. ``sample`` draws all that a mixture is, and ``render`` makes a batch of those."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from gpusep.dsp.stft import Stft
from gpusep.errors import InputError
from gpusep.options import RecordingSetup
from gpusep.runtime.threads import OUR_THREADS
from gpusep.scenes.acoustics.diffuse import diffuse
from gpusep.scenes.acoustics.shoebox import Shoebox
from gpusep.scenes.acoustics.space import Layout, Space
from gpusep.scenes.activity import Activity, Turns, level_gains
from gpusep.scenes.assembly import Assembly
from gpusep.scenes.draws import SAMPLED_FIRST, Draws
from gpusep.scenes.geometry.points import angles_between
from gpusep.scenes.noise import Noise, NoiseDraw
from gpusep.scenes.recording import Recording
from gpusep.scenes.scene import Batch, Scene, SceneInputs, alike


@dataclass(frozen=True)
class Sample:
    """One mixture, as plain data on the host."""

    number: int
    turns: Turns
    layout: Layout
    noise: NoiseDraw | None

    def facts(self, more: dict[str, Any]) -> list[dict[str, Any]]:
        """For each source."""
        excerpts, layout = self.turns.excerpts, self.layout
        columns: dict[str, Any] = {
            "talker": [excerpt.talker for excerpt in excerpts],
            "utterance": ["+".join(file.stem for file in excerpt.files) for excerpt in excerpts],
            "layout": list(layout.names),
            "angle": layout.angles,
            "angle_between": angles_between(layout.angles),
        }
        columns |= more | layout.facts | self.turns.facts | (self.noise.facts if self.noise else {})
        each = {name: np.broadcast_to(values, len(excerpts)).tolist() for name, values in columns.items()}
        return [
            {name: values[n] for name, values in each.items()} | one.said() for n, one in enumerate(excerpts)
        ]

    def files(self) -> set[Path]:
        spoken = (file for excerpt in self.turns.excerpts for file in excerpt.files_read())
        return {*spoken, *self.layout.files, *(self.noise.files if self.noise else ())}


@dataclass(frozen=True, init=False)
class MixedScene(Assembly, Scene):
    usual_mics: ClassVar[int | None] = None  # otherwise, one for each source

    recording: Recording
    space: Space
    activity: Activity
    noise: Noise

    def unused(self) -> dict[str, str]:
        among_talkers = Activity.names() if self.recording.sources == 1 else ()
        return super().unused() | dict.fromkeys(among_talkers, "two talkers or more")

    def resolve(self) -> Self:
        mics = self.space.own_mics(self.recording) or self.usual_mics or self.recording.sources
        recording = self.recording.resolve(mics)
        scene = self.having(
            recording=recording, space=self.space.resolve(recording), noise=self.noise.resolve()
        )
        if self.noise.has_a_source and not isinstance(self.space, Shoebox):
            raise InputError(f"scene.noise_field=point needs a simulated room, not scene={self.name}")
        if self.noise.is_diffuse and not scene.setup().has_positions:
            raise InputError(
                "a diffuse field of noise needs omnidirectional microphones at known positions"
                + ": scene.spacing gives those of a line" * (self.name == "measured")
            )
        return scene

    def setup(self) -> RecordingSetup:
        return self.space.setup(self.recording)

    def longest(self) -> int:
        return self.recording.length

    def references(self) -> dict[str, int]:
        return dict.fromkeys(("image", "early", "direct", "dry"), len(self.recording.kept))

    def folders(self) -> dict[str, Path]:
        folders = {"": self.space.folder(), "noise:": self.noise.folder()}
        return {prefix: folder for prefix, folder in folders.items() if folder}

    def input_files(self) -> list[Path]:
        return [*dict.fromkeys(self.space.drawn_from(self.recording).values()), *self.noise.files]

    def listing(self) -> list[str]:
        return list(self.space.drawn_from(self.recording))

    def check(self, inputs: SceneInputs, mixtures: int) -> None:
        self.space.check(self.recording, _draws(inputs, 0), mixtures)
        for number in range(min(mixtures, SAMPLED_FIRST)):
            self.sample(inputs, number)

    def longest_delay(self, inputs: SceneInputs) -> float:
        draws = (_draws(inputs, number) for number in range(SAMPLED_FIRST))
        layouts = (self.space.layout(self.recording, one, 0, False) for one in draws)
        return max(layout.delay(self.recording.sample_rate) for layout in layouts)

    def sample(self, inputs: SceneInputs, number: int) -> Sample:
        if inputs.pool is None:
            raise ValueError(f"scene={self.name} mixes speech, and was given none")
        recording, draws = self.recording, _draws(inputs, number)
        turns = self.activity.turns(inputs.pool, recording, draws)
        layout = self.space.layout(
            recording, draws, turns.length / recording.sample_rate, self.noise.has_a_source
        )
        return Sample(number, turns, layout, self.noise.draw(inputs.pool, recording, turns.length, draws))

    def load(self, inputs: SceneInputs, indices: range) -> list[Callable[[], Batch]]:
        # Where there is noise it is most of the work, and NumPy draws it without Python's lock.
        with ThreadPoolExecutor(torch.get_num_threads(), OUR_THREADS) as threads:
            each = map if self.noise.noise_db is None else threads.map
            groups = alike(each(partial(self.sample, inputs), indices), lambda sample: sample.turns.length)
        return [partial(self.render, some, *_staged(some, inputs), inputs) for some in groups]

    def render(
        self, samples: list[Sample], speech: Tensor, noise: Tensor | None, inputs: SceneInputs
    ) -> Batch:
        """``speech`` and ``noise`` are the samples' own signals, stacked."""
        rate, layouts = self.recording.sample_rate, [sample.layout for sample in samples]
        speech, noise = speech.to(inputs.device), None if noise is None else noise.to(inputs.device)
        kind = "image" if inputs.reference == "dry" else inputs.reference
        heard = self.space.hear(speech, noise if self.noise.has_a_source else None, layouts, kind, rate)
        images = heard.images
        references = speech.unsqueeze(2) if inputs.reference == "dry" else heard.references
        if samples[0].turns.levels is not None:
            gains = level_gains(images, [sample.turns for sample in samples])[..., None, None]
            references = references if references is images else references * gains
            images *= gains
        mixture = images.sum(1)

        positions = [layout.mic_positions for layout in layouts if layout.mic_positions is not None]
        if noise is not None:
            noise = diffuse(noise, positions, rate) if self.noise.is_diffuse else noise
            levels = [sample.noise.level_db for sample in samples if sample.noise]
            noise = self.noise.at_its_level(
                noise if heard.noise is None else heard.noise, images, mixture, levels
            )
            mixture += noise

        def kept(x: Tensor) -> Tensor:
            return x if self.recording.use_mics is None else x[..., self.recording.kept, :]

        kept_images = kept(images)
        return Batch(
            [sample.number for sample in samples],
            kept(mixture),
            kept_images,
            kept_images if references is images else kept(references.expand_as(images)),
            [row for sample, more in zip(samples, heard.facts, strict=True) for row in sample.facts(more)],
            set().union(*(sample.files() for sample in samples)),
            None if noise is None else kept(noise),
            kept(speech.new_tensor(np.array(positions))) if self.setup().has_positions else None,
            layouts,
            [cache(partial(heard.disagreement, item)) for item in range(len(samples))],
        )

    def mixed_per_bin(self, batch: Batch, stft: Stft) -> Tensor | None:
        X = self.space.mixed_per_bin(batch.images[:, :, 0], batch.layouts, stft, self.recording.sample_rate)
        return X if X is None or batch.noise is None else X + stft.forward(batch.noise)

    def floor_plan(self, batch: Batch, item: int) -> dict[str, np.ndarray]:
        return batch.layouts[item].floor_plan(self.recording.kept)


def _draws(inputs: SceneInputs, number: int) -> Draws:
    return Draws(inputs.seed, number, inputs.pool is not None and inputs.pool.split == "dev")


def _staged(samples: list[Sample], inputs: SceneInputs) -> tuple[Tensor, Tensor | None]:
    speech = inputs.staged(len(samples), len(samples[0].turns.excerpts), samples[0].turns.length)
    for sample, rows in zip(samples, speech.numpy(), strict=True):
        sample.turns.write_into(rows)
    if not (signals := [sample.noise.signals for sample in samples if sample.noise]):
        return speech, None
    noise = inputs.staged(len(samples), *signals[0].shape)
    np.stack(signals, out=noise.numpy())
    return speech, noise
