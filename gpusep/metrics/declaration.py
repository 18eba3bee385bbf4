"""What is declared of a metric, once. The store keeps it, and statistics and reports go by it."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:  # a report reads declarations, and need not wait for torch
    from torch import Tensor

    from gpusep.io.usercode.code import UserCode
    from gpusep.metrics.scorer import Match


@dataclass(frozen=True)
class Measure:
    """A column of scores, as a reader needs to know it."""

    name: str
    label: str
    unit: str = ""
    higher_is_better: bool | None = None  # None: nothing says which is better, so nothing wins by it
    format: str = ".2f"  # in tables
    rank: int = 1000  # scores are listed in this order, and findings lead with the first
    plot_rank: int | None = None  # the lowest two are drawn beside the leading score
    moves_with_stft: bool = False  # its reference does, so it cannot rank methods

    def measure(self) -> "Measure":
        return Measure(**{field.name: getattr(self, field.name) for field in fields(Measure)})


@dataclass(frozen=True, kw_only=True)
class Metric(Measure):
    compute: Callable[["Match"], "Tensor"]  # (batch, source)
    why_missing: str  # what a NaN means, when neither signal is silent
    version: int = 1  # raised whenever its values change, so that stored ones are renewed
    is_default: bool = False  # of a sweep
    needs: Literal["binary mask"] | None = None  # besides a reference and an estimate
    needs_mixture: bool = False  # the microphone, with its noise: the references do not add up to it
    # A failed output is compared as if it were the microphone, unless that would be a reward.
    rewards_doing_nothing: bool = False
    on_host: bool = False  # so it can be computed while a GPU goes on to the next cell
    require: Callable[[], object] = bool  # raises if an optional package is missing
    code: "UserCode | None" = None  # of a user's own
