"""``mixtures``: a scene as an endless torch dataset."""

import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Annotated, Any, NamedTuple

import torch
from torch import Tensor, distributed
from torch.nn.functional import pad
from torch.utils.data import IterableDataset, get_worker_info

from gpusep.errors import InputError
from gpusep.experiment.cell import RunOptions
from gpusep.experiment.inputs import check_inputs, without_effect
from gpusep.experiment.specs import build_cells
from gpusep.options import Range, checked
from gpusep.runtime.precision import computing
from gpusep.scenes.scene import Scene, SceneInputs

OWN_KEYS = ("seed", "reference", "mixtures", "batch_size", "device")
BATCH_SIZE = 8
ENDLESS = 2**62


class TrainingBatch(NamedTuple):
    mixture: Tensor  # (batch, mic, sample)
    reference: Tensor  # (batch, source, sample): of the kind that was asked for, at microphone 0
    images: Tensor  # (batch, source, mic, sample)
    facts: list[dict[str, Any]]  # for each mixture and source in turn, as in the result table


def mixtures(
    settings: Mapping[str, Any] | None = None, *, start: int = 0, **more_settings: Any
) -> "TrainingSet":
    """A scene's mixtures as an iterable torch dataset of batches, to train on.

    Mixture *k* is the one that a study with these settings scores. The workers of a ``DataLoader`` (give it
    ``batch_size=None``) and the ranks of ``torch.distributed`` take batches in turn, so none is made twice.

    Args:
        settings: As ``study`` takes them: ``scene``, ``speech`` and their options, ``seed``, ``reference``,
            ``batch_size`` (8), ``device`` (the CPU), and ``mixtures``, without which it has no end.
        start: The first mixture. Each pass over the dataset begins there.
        more_settings: As ``settings``, for keys without a dot.

    Returns:
        A dataset of named tuples. ``mixture`` is ``(batch, mic, sample)``. ``reference`` is what to score
        against, at microphone 0, ``(batch, source, sample)``. ``images`` is each talker alone at every
        microphone, ``(batch, source, mic, sample)``. ``facts`` is a list of dicts, for each mixture and
        source in turn, with the ``talker``, ``angle`` and so on of the result table.

    Example:
        >>> batch = next(iter(gpusep.mixtures({"scene.mics": 3, "scene.duration": 1}, batch_size=4)))
        >>> batch.mixture.shape, batch.reference.shape
        (torch.Size([4, 3, 10000]), torch.Size([4, 2, 10000]))
    """
    spec = {"device": "cpu", "batch_size": BATCH_SIZE, **(settings or {}), **more_settings}
    for key in spec:
        if key.startswith("method") or (key in RunOptions.names() and key not in OWN_KEYS):
            raise InputError(f"mixtures takes the scene, the speech and {', '.join(OWN_KEYS)}, and no {key}")
    (cell,) = build_cells([spec | {"method": "unprocessed"}])
    check_inputs([cell], are_scored=False)
    for sentence in without_effect([cell]):
        warnings.warn(sentence, stacklevel=2)
    start = checked("start", start, Annotated[int, Range(0, ENDLESS)])
    stop = cell.scene.count(start + (cell.run.mixtures or ENDLESS))
    size = cell.run.batch_size if isinstance(cell.run.batch_size, int) else BATCH_SIZE
    return TrainingSet(cell.scene, cell.inputs, range(start, stop), size)


@dataclass(frozen=True)
class TrainingSet(IterableDataset[TrainingBatch]):
    scene: Scene
    inputs: SceneInputs
    numbers: range
    batch_size: int
    rank_and_world: tuple[int, int] | None = None  # of the process that sent it to a worker

    def __iter__(self) -> Iterator[TrainingBatch]:
        (rank, ranks), worker = self._rank_and_world(), get_worker_info()
        if worker and self.inputs.device.type == "cuda":
            raise InputError(
                "mixtures that are made on a GPU need no workers: give the DataLoader num_workers=0"
            )
        first, step = (worker.id * ranks + rank, worker.num_workers * ranks) if worker else (rank, ranks)
        for number in count(first, step):
            if not (span := self.numbers[number * self.batch_size :][: self.batch_size]):
                return
            yield self._batch(span)

    def __getstate__(self) -> dict[str, Any]:
        """A worker that is not forked has neither this process's group nor, from a fork server, its RANK."""
        has_a_rank = _is_in_a_group() or "RANK" in os.environ
        return vars(self) | {"rank_and_world": self._rank_and_world() if has_a_rank else self.rank_and_world}

    def _rank_and_world(self) -> tuple[int, int]:
        if _is_in_a_group():
            return distributed.get_rank(), distributed.get_world_size()
        return self.rank_and_world or (int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))

    @computing()
    def _batch(self, span: range) -> TrainingBatch:
        """Whole utterances are padded to the longest; the fact ``samples`` has each one's own length."""
        batches = [mix() for mix in self.scene.load(self.inputs, span)]
        facts = [row | {"samples": one.mixture.shape[-1]} for one in batches for row in one.numbered_facts()]
        signals = [(one.mixture, one.references[:, :, 0], one.images) for one in batches]
        length = max(one.mixture.shape[-1] for one in batches)
        order = torch.tensor([k for one in batches for k in one.indices]).argsort()
        mixture, reference, images = (
            torch.cat([pad(x, (0, length - x.shape[-1])) for x in some])[order]
            for some in zip(*signals, strict=True)
        )
        return TrainingBatch(mixture, reference, images, sorted(facts, key=lambda row: row["mixture"]))


def _is_in_a_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()
