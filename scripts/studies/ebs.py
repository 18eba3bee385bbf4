"""Tables 1 and 2, and Figs. 1, 2, 3 and 5, of Mahdikhani and Kahaei."""

import pandas as pd

import gpusep
from gpusep.analysis.papers.ebs_figures import spectral_energy
from gpusep.analysis.papers.ebs_training import quality_curves
from gpusep.analysis.stats.design import Design
from gpusep.store.folder import ResultFolder
from gpusep.store.table import gather
from scripts.studies.study import Study

PAPER_PERCENT = {2: 20, 3: 35, 4: 55}
PAPER_TABLE_2 = pd.DataFrame(
    {
        "sdr (paper)": [27.04, 29.36, 16.71, 14.52, 9.95],
        "pesq (paper)": [3.91, 4.03, 3.29, 3.12, 2.19],
        "seconds (paper)": [1.59, 68.37, 3.29, 2.48, 4.41],
    },
    index=["ebs", "fdica", "fastica", "jade", "sobi"],
)
BOTH = "scene.mixing=per_bin,time"
SIZES = ("mixtures=50", "mixtures=200 metrics=[sdr]")  # PESQ on the first 50


def run(study: Study) -> None:
    for size in SIZES:
        study.run("train", f"experiment=ebs_train {BOTH} {size} examples=0")
    for size in SIZES:
        study.run("test", f"experiment=ebs_test training=$RUNS/train {BOTH} {size} examples=0")
    study.run("default", f"experiment=ebs_test method=ebs {BOTH} {SIZES[1]} examples=200")
    study.run(
        "noise",
        f"experiment=ebs_test method=ebs,ebs_refined,fdica scene.noise_db=-60,-40 {SIZES[1]} examples=0",
    )
    study.run("trials", "scene=anechoic method=ebs mixtures=50000 metrics=[sdr]")


def write(study: Study) -> None:
    study.say(
        "# EBS\n\nOur figures beside those of Mahdikhani and Kahaei, 200 mixtures a cell and PESQ on the "
        "first 50. Training uses one half of the talkers and testing the other. The paper does not say "
        "how it mixes, so each table is given for `per_bin`, where the narrow-band model is exact, and "
        "for `time`, as microphones would record. SDR is in dB."
    )
    curves = quality_curves(study.load("train"))
    best = curves[curves["best"]][["mixing", "sources", "energy_percent", "selected_bins"]]
    best.insert(3, "energy_percent (paper)", best["sources"].map(PAPER_PERCENT))
    study.table("table1", "Table 1: the p with the best SQC", best)
    study.table("fig3", "Fig. 3: quality and time against p", curves, show=False)
    study.figures("train", ebs_training="The training phase.")

    default, test = study.load("default"), study.load("test")
    by_count = _means(test, ["mixing", "method", "sources"], ["sdr", "pesq", "seconds"])
    means = _means(by_count, ["mixing", "method"], ["sdr", "pesq", "seconds"]).join(PAPER_TABLE_2, "method")
    note = "Means over N = 2, 3 and 4. `ebs` takes p from Table 1. The paper's ICA is our `fdica`."
    study.table("table2", "Table 2: the test phase", means, note)
    study.table("fig5", "Fig. 5: the test phase for each N", by_count)
    study.figures("test", ebs_test="The test phase.")

    noisy = pd.concat([default, test.query("method in ('ebs_refined', 'fdica')"), study.load("noise")])
    noisy["noise_db"] = noisy["noise_db"].map("{:g}".format, na_action="ignore").fillna("none")
    keys = ["mixing", "noise_db", "method"]
    sdr = noisy.pivot_table("sdr", keys, "sources", sort=False).add_prefix("N = ")
    sdr = sdr.assign(mean=sdr.mean(axis=1)).sort_index(ascending=[True, False, True]).reset_index()
    study.table("noise", "SDR with the paper's p, and with microphone noise", sdr)

    energy = spectral_energy(Design(default), gather(ResultFolder(study.runs / "default")).examples)
    note = "The same for both ways of mixing, to within the STFT's error."
    study.table("fig1_fig2", "Figs. 1 and 2: each bin's share of the energy", energy, note, show=False)
    study.figures("default", ebs_energy="Spectral energy, and its running sum.")

    trials = study.load("trials")
    summary = gpusep.summarise(trials, "sdr")[["mixtures", "failed", "mean", "low", "high"]]
    summary[["5%", "median", "95%"]] = [trials.groupby("mixture")["sdr"].mean().quantile([0.05, 0.5, 0.95])]
    memory = trials.groupby(trials["mixture"] // 5000)["peak_memory_mb"].max()
    summary[["MB, first 5,000", "MB, last 5,000"]] = [memory.iloc[[0, -1]]]
    note = "SDR of `ebs` for N = 2 with `time` mixing on all 48 talkers, and the process's peak memory."
    study.table("trials", "The paper's 50,000 trials", summary, note)


def _means(table: pd.DataFrame, keys: list[str], columns: list[str]) -> pd.DataFrame:
    means = table.groupby(keys, sort=False)[columns].mean().reset_index()
    return means.sort_values(keys[:2], kind="stable")
