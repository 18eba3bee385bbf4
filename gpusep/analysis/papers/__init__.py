"""What belongs to one paper. The report and the commands know it through these functions alone."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from gpusep.analysis.papers.ebs_training import sqc_criterion, training_tables
from gpusep.analysis.stats.design import Design
from gpusep.analysis.stats.settings import Merit
from gpusep.analysis.table import Table
from gpusep.store.examples import Examples

if TYPE_CHECKING:
    from gpusep.analysis.drawing import Drawing


def own_criterion(design: Design, cell: Mapping[str, Any]) -> tuple[str, Merit] | None:
    """The name and the merit by which a cell's paper would choose its options from this training run."""
    return sqc_criterion(design, cell)


def paper_tables(design: Design) -> Iterator[Table]:
    return training_tables(design.table)


def paper_tests(tests: pd.DataFrame) -> pd.Series:
    """The comparisons that a paper reports: output SNR before and after smoothing."""
    return tests["metric"].eq("snr_out") & tests["a"].eq("mask")


def paper_figures(design: Design, examples: Examples) -> Iterator["Drawing"]:
    from gpusep.analysis.papers.ebs_figures import ebs_figures  # a run need not wait for matplotlib

    return ebs_figures(design, examples)
