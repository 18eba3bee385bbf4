"""Figs. 1, 2, 3 and 5 of the EBS paper, for the sweeps that have their data."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.signal import welch

from gpusep.analysis.drawing import Drawing, legend, log_time_axis, look, panels
from gpusep.analysis.labels import axis_label, option_measure
from gpusep.analysis.papers.ebs_training import has_training, quality_curves
from gpusep.analysis.stats.design import Design
from gpusep.metrics.declaration import Measure
from gpusep.store.examples import Examples, read_example


def ebs_figures(design: Design, examples: Examples) -> Iterator[Drawing]:
    table = design.table
    if not {"mixing", "sources", "nfft"} <= set(table) or "ebs" not in design.method_factors:
        return
    if len(energy := spectral_energy(design, examples)):
        yield _energy(energy)
    if has_training(table):
        yield _training(quality_curves(table), design.measures | {"sqc": Measure("sqc", "SQC")})
    if len(design.method_factors) > 1 and set(design.factors) <= {"mixing", "sources", "energy_percent"}:
        yield _test_phase(
            table[table["final"]],
            [design.measures[m] for m in ("sdr", "pesq", "seconds") if m in design.metrics],
        )


def spectral_energy(design: Design, examples: Examples) -> pd.DataFrame:
    """Each bin's share of a mixture's energy, in percent, averaged over the kept examples."""
    parts = []
    cells = design.cells[design.cells["method"] == "ebs"].drop_duplicates("sources")
    for cell, options in cells.iterrows():
        kept = filter(None, map(read_example, examples.get(cell, {}).values()))
        size = int(options["nfft"])
        energies = [welch(e.mixture, nperseg=size)[1].sum(0) for e in kept if e.mixture.shape[-1] >= size]
        if energies:
            share = 100 * np.mean([energy / energy.sum() for energy in energies], 0)
            columns = {"bin": range(len(share)), "percent": share, "cumulative": share.cumsum()}
            parts.append(pd.DataFrame({"sources": options["sources"], **columns, "mixtures": len(energies)}))
    return pd.concat(parts) if parts else pd.DataFrame()


def _energy(energy: pd.DataFrame) -> Drawing:
    figure, (axes,) = panels(1, 2)
    handles = {}
    for number, (sources, curve) in enumerate(energy.groupby("sources")):
        for ax, column in zip(axes, ("percent", "cumulative"), strict=True):
            (handles[f"N = {sources}"],) = ax.plot(curve["bin"], curve[column], color=look(number)["color"])
    axes[0].set(xlabel="frequency bin", ylabel="share of energy (%)")
    axes[1].set(xlabel="frequency bin", ylabel="cumulative share (%)")
    legend(figure, handles)
    count = energy["mixtures"].min()
    caption = f"Where the energy lies (the EBS paper's Figs. 1 and 2), over the {count} kept mixtures."
    return Drawing("ebs_energy", caption, figure)


def _training(curves: pd.DataFrame, measures: dict[str, Measure]) -> Drawing:
    by_mixing, handles = curves.groupby("mixing"), {}
    figure, axes = panels(by_mixing.ngroups, 4, height=2.4, sharex=True)
    for row, (mixing, rows) in zip(axes, by_mixing, strict=True):
        row[0].set_title(f"mixing={mixing}", loc="left")
        for ax, column in zip(row, ("sdr", "pesq", "sqc", "seconds"), strict=True):
            for number, (sources, curve) in enumerate(rows.groupby("sources")):
                (handles[f"N = {sources}"],) = ax.plot(curve["energy_percent"], curve[column], **look(number))
            ax.set(xlabel=axis_label(option_measure("energy_percent")), ylabel=axis_label(measures[column]))
        best = rows[rows["best"]]
        row[2].plot(best["energy_percent"], best["sqc"], "ko", markersize=10, fillstyle="none")
    legend(figure, handles)
    return Drawing("ebs_training", "The training phase (its Fig. 3). The chosen p is circled.", figure)


def _test_phase(table: pd.DataFrame, measures: list[Measure]) -> Drawing:
    by_mixing, handles = table.groupby("mixing"), {}
    figure, axes = panels(by_mixing.ngroups, len(measures))
    for row, (mixing, rows) in zip(axes, by_mixing, strict=True):
        row[0].set_title(f"mixing={mixing}", loc="left")
        for ax, measure in zip(row, measures, strict=True):
            metric = measure.name
            means = (
                rows.groupby(["sources", "method"])[metric]
                .mean()
                .unstack()
                .reindex(columns=table["method"].unique())
            )
            width = 0.8 / means.shape[1]
            for number, method in enumerate(means):
                x = np.arange(len(means)) - 0.4 + (number + 0.5) * width
                handles[method] = ax.bar(
                    x, means[method], width, color=look(number)["color"], log=metric == "seconds"
                )
            ax.set_xticks(range(len(means)), [f"N = {sources}" for sources in means.index])
            ax.set_ylabel(axis_label(measure))
            if metric == "seconds":
                log_time_axis(ax.yaxis)
    legend(figure, handles)
    return Drawing("ebs_test", "The test phase (its Fig. 5): means by the number of talkers.", figure)
