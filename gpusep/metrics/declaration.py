"""What is declared of a metric, once. The store keeps it, and statistics and reports go by it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Literal, Self

from gpusep.errors import InputError
from gpusep.options import Options

if TYPE_CHECKING:  # a report reads declarations, and need not wait for torch
    from torch import Tensor

    from gpusep.io.models import Model
    from gpusep.io.usercode.code import UserCode
    from gpusep.metrics.scorer import Match

Need = Literal["reference", "mixture", "transcript", "facts", "binary mask"]
Detail = Literal["options", "model", "hypothesis", "words"]  # in the column NAME_model, and so on


def plain_name(name: str) -> str:
    """``sdr``, of ``sdr[taps=256]``."""
    return name.partition("[")[0]


@dataclass(frozen=True)
class Measure:
    """A column of scores, as a reader needs to know it."""

    name: str
    label: str
    unit: str = ""
    higher_is_better: bool | None = None  # None: nothing says which is better, so nothing wins by it
    format: str = ".2f"  # in tables
    rank: int = 1000  # scores are listed in this order, and findings lead with the first
    plot_rank: int | None = None  # the other scores are drawn in this order, after the leading one
    moves_with_stft: bool = False  # its reference does, so it cannot rank methods
    pooled_over: Detail | None = None  # a mean weighs each row by this; otherwise all mixtures alike
    counts_failures: bool = False  # a silent or failed output has a score too, which means include
    floor: str | None = None  # the metric that gives the references' own score; a study adds it
    caution: str = ""  # said wherever it is shown

    @property
    def sign(self) -> int:
        """Times a score, this is higher the better it is. A score with no direction counts upwards."""
        return -1 if self.higher_is_better is False else 1

    def measure(self) -> "Measure":
        return Measure(**{field.name: getattr(self, field.name) for field in fields(Measure)})


@dataclass(frozen=True, kw_only=True)
class Metric(Measure):
    """``compute``, ``details`` and ``model`` get its options as keywords."""

    compute: Callable[..., "Tensor"]  # of a Match: (batch, source)
    why_missing: str  # what a NaN means, when neither signal is silent
    version: int = 1  # raised whenever its values change, so that stored ones are renewed
    options: Options = field(default_factory=Options)
    is_default: bool = False  # of a sweep
    needs: tuple[Need, ...] = ("reference",)
    # A failed output is compared as if it were the microphone, unless that would be a reward.
    rewards_doing_nothing: bool = False
    longest_seconds: float = math.inf
    takes_every_channel: bool = False  # of images, so that one silent channel is no silence
    is_differentiable: bool = False
    on_host: bool = False  # so it can be computed while a GPU goes on to the next cell
    details: Callable[..., dict[Detail, list[Any]]] | None = None  # of a Match: a value for each row
    model: Callable[..., "Model"] | None = None  # loads the one that it judges by
    require: Callable[[], object] = bool  # raises if an optional package is missing
    code: "UserCode | None" = None  # of a user's own

    def having(self, values: Mapping[str, Any]) -> Self:
        """With these options besides. It is another score, so its name and label say how it differs."""
        other = replace(self, options=self.options.build(self.options.departures() | dict(values)))
        name, label = plain_name(self.name), plain_name(self.label).strip()
        changed = other._changed_options
        return replace(other, name=f"{name}[{changed}]", label=f"{label} [{changed}]") if changed else self

    def open_to(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those that are among its options, and that it was not given a value of its own for."""
        return {
            k: v
            for k, v in values.items()
            if k in self.options.names() and k not in self.options.departures()
        }

    @property
    def _changed_options(self) -> str:
        return ",".join(f"{name}={value}" for name, value in self.options.departures().items())

    def check_length(self, seconds: float) -> None:
        if seconds > self.longest_seconds:
            raise InputError(f"{seconds:.0f} s is past {self.name}'s limit of {self.longest_seconds:g} s")

    def loaded_model(self) -> "Model | None":
        return self.model(**self.options.values()) if self.model else None

    def detail_columns(self, match: "Match") -> dict[str, list[Any]]:
        found = self.details(match, **self.options.values()) if self.details else {}
        constant: dict[Detail, object] = {"options": self._changed_options, "model": self.loaded_model()}
        found |= {detail: [str(value)] * match.order.numel() for detail, value in constant.items() if value}
        return {f"{self.name}_{detail}": values for detail, values in found.items()}
