"""What any pretrained separator needs around it: its rate, its level, and pieces that it can hold."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Annotated, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from gpusep.dsp.elementwise import energy, nonzero, peak
from gpusep.dsp.resample import resample
from gpusep.errors import InputError, require_extra
from gpusep.io.models import MOST_LOADED, Model, find_model, loading, one_spelling
from gpusep.methods.base import Method, Stage
from gpusep.methods.footprint import Footprint
from gpusep.methods.long_recordings import anchor_of, in_pieces
from gpusep.methods.mixture_batch import MixtureBatch
from gpusep.options import MAX_SOURCES, Range, RecordingSetup
from gpusep.runtime.chunks import in_chunks
from gpusep.runtime.precision import computing

FEATURES = 64  # for each sample, in the largest layer of a typical network


@dataclass(frozen=True)
class Network:
    module: nn.Module
    separate: Callable[[Tensor], Tensor]  # (batch, channel, sample) to (batch, output, sample)
    sample_rate: int
    channels: int | None = 1  # None: any number
    outputs: int = 0


@dataclass(frozen=True, kw_only=True)
class Pretrained(Method):
    min_channels = 1
    needs_a_channel_per_source = False
    needs_a_model = True
    footprint = Footprint(is_known=False)
    main_file: ClassVar[str]  # that every model of its library has

    model: str | None = None
    piece_seconds: Annotated[int, Range(12, 3600, "s")] = 30  # the longest that it is given whole

    @staticmethod
    @abstractmethod
    def read(model: Model) -> Network: ...

    def resolve(self, setup: RecordingSetup) -> Self:
        return replace(super().resolve(setup), model=self.named())

    def pretrained(self) -> Model:
        return find_model(self.named(), self.main_file)

    def facts(self, setup: RecordingSetup) -> dict[str, object]:
        return {"model_revision": self.pretrained().revision}

    def own_sources(self) -> int:
        return self._network().outputs

    def load(self, setup: RecordingSetup) -> None:
        network = self._network()
        if not setup.sources <= network.outputs <= MAX_SOURCES:
            raise InputError(f"{self.model} gives {network.outputs} output(s), for {setup.sources} talkers")
        if network.channels not in (None, 1, setup.channels):
            raise InputError(f"{self.model} takes {network.channels} channels, got {setup.channels}")

    def stages(self, mixture: MixtureBatch) -> Iterator[Stage]:
        network, rate = self._network(), mixture.sample_rate
        network.module.to(mixture.waveform.device)
        x = resample(mixture.waveform[:, : network.channels], rate, network.sample_rate)
        piece, separate = self.piece_seconds * network.sample_rate, partial(_at_the_microphone, network)
        if x.shape[-1] > piece:
            y = in_pieces(
                separate, x, anchor_of(x, network.sample_rate, (0,)), network.sample_rate, piece, float
            )
        else:
            y = separate(x)
        yield Stage("output", resample(y, network.sample_rate, rate)[..., : mixture.length])

    def named(self) -> str:
        """Its name on the hub, or its full path."""
        require_extra(self.name, f"method={self.name}", self.name)
        if self.model is None:
            raise InputError(f"method={self.name} needs method.model=NAME_OR_FOLDER")
        return one_spelling(self.model)

    def _network(self) -> Network:
        return _loaded(self.read, self.pretrained())


@lru_cache(maxsize=MOST_LOADED)
def _loaded(read: Callable[[Model], Network], model: Model) -> Network:
    with loading(model.name), torch.random.fork_rng(devices=[]), computing():
        network = read(model)
        network.module.eval()
        trial = network.separate(torch.randn(1, network.channels or 2, network.sample_rate))
    return replace(network, outputs=trial.shape[1])


def _at_the_microphone(network: Network, x: Tensor) -> Tensor:
    """Training on SI-SDR leaves an output's gain and sign to chance: each is fitted to the first channel."""

    def of_chunk(x: Tensor) -> Tensor:
        short = max(0, network.sample_rate // 4 - x.shape[-1])  # of what its first convolution may span
        y = network.separate(pad(x / peak(x, (-2, -1)), (0, short)))[..., : x.shape[-1]]
        return y * (torch.linalg.vecdot(y, x[:, :1]) / nonzero(energy(y))).to(y).unsqueeze(-1)

    return in_chunks(of_chunk, x, largest=FEATURES * x[0].nbytes, shared=False)
