"""Tables 2 to 5 and 10 to 13, and Figs. 9 to 11, of Jan, Wang and Wang (2011)."""

import pandas as pd

import gpusep
from scripts.studies.study import Study

PAPER_COLUMNS = ["pel", "pnr", "snr_in", "delta_snr", "ica", "mask", "smooth", "f", "p"]
# experiment: its factor, its two tables, and the paper's figures at each level
PAPER = {
    "window": (
        "window_length",
        (2, 10),
        {
            256: (9.10, 15.30, 1.10, 6.01, 2.98, 7.11, 6.81, 0.9085, 0.3429),
            512: (8.60, 14.48, 1.10, 6.34, 3.02, 7.44, 6.59, 7.6412, 0.0068),
            1024: (9.30, 14.70, 1.10, 6.01, 3.01, 7.11, 6.09, 11.4642, 0.0010),
            2048: (10.92, 15.92, 1.12, 5.20, 2.95, 6.32, 5.32, 12.8289, 0.0005),
        },
    ),
    "nfft": (
        "nfft",
        (3, 11),
        {
            512: (9.06, 14.96, 1.10, 6.06, 3.01, 7.17, 6.46, 5.8298, 0.0176),
            1024: (8.65, 14.53, 1.10, 6.30, 3.02, 7.40, 6.57, 7.4946, 0.0074),
            2048: (8.60, 14.48, 1.10, 6.34, 3.02, 7.44, 6.59, 7.6412, 0.0068),
        },
    ),
    "rt": (
        "rt60",
        (4, 12),
        {
            0.04: (2.16, 2.24, 1.13, 12.08, 3.70, 13.22, 9.44, 100.2190, 0.0),
            0.06: (3.79, 4.12, 1.15, 9.79, 3.47, 10.94, 8.48, 40.4630, 0.0),
            0.08: (5.50, 8.30, 1.14, 8.27, 3.36, 9.42, 7.75, 23.1972, 0.0),
            0.1: (8.60, 14.48, 1.10, 6.34, 3.02, 7.44, 6.59, 7.6412, 0.0068),
            0.12: (10.99, 19.53, 1.03, 5.26, 2.70, 6.30, 5.82, 3.7015, 0.0573),
            0.14: (13.36, 24.14, 0.94, 4.53, 2.47, 5.48, 5.23, 0.9266, 0.3381),
            0.15: (13.86, 25.38, 0.90, 4.39, 2.42, 5.29, 5.11, 0.5210, 0.4721),
        },
    ),
    "noise": (
        "noise_db",
        (5, 13),
        {
            -40: (8.60, 14.48, 1.10, 6.34, 3.02, 7.45, 6.60, 7.6297, 0.0069),
            -30: (8.60, 14.48, 1.10, 6.34, 3.02, 7.44, 6.60, 7.6186, 0.0069),
            -20: (8.62, 14.52, 1.10, 6.33, 3.02, 7.43, 6.59, 7.5950, 0.0070),
            -10: (9.46, 16.49, 1.09, 5.81, 3.06, 6.91, 6.09, 8.2232, 0.0051),
        },
    ),
}
# Output SNR after stage 3 at γ = 0, 0.1, ..., 0.9, read off the plots to about 0.02 dB.
PAPER_GAMMAS = {
    "gamma_env": (6.61, 6.64, 6.66, 6.69, 6.71, 6.71, 6.67, 6.55, 6.28, 5.72),
    "gamma_pitch": (6.61, 6.61, 6.61, 6.61, 6.61, 6.61, 6.60, 6.60, 6.58, 6.57),
    "gamma_peak": (7.23, 7.31, 7.37, 7.41, 7.42, 7.38, 7.26, 7.02, 6.61, 5.98),
}


def run(study: Study) -> None:
    for experiment in (*PAPER, *PAPER_GAMMAS):
        study.run(experiment, f"experiment={experiment} verify=1")
    study.run("layouts", "scene=random_room speech.split=test")
    study.run(
        "smoothing",
        "scene=random_room scene.rt60=0.05,0.1,0.2 method.smooth_on=masked,mixture "
        "metrics=[musical_noise,sdr]",
    )
    study.run("demo", "mixtures=2", speech="speech=demo")


def write(study: Study) -> None:
    study.say(
        "# The multistage separator\n\n"
        "Our figures beside those of Jan, Wang and Wang (2011), 50 mixtures a cell. The paper gives no "
        "room geometry and used other talkers, so these stand beside its figures and do not replicate "
        "them. Scores are in dB, except PEL and PNR in percent. Output SNR is measured against the "
        "ideally masked mixture, which moves with the STFT, so SDR is given too."
    )
    for experiment, (factor, numbers, figures) in PAPER.items():
        _sweep(study, study.load(experiment), factor, numbers, figures)
    study.figures("rt", curves_rt60="Each stage against RT60.")

    for number, (gamma, figures) in enumerate(PAPER_GAMMAS.items(), 9):
        table = study.load(gamma)
        ours = table[table["final"]].groupby(gamma)[["snr_out", "sdr"]].mean()
        ours.insert(1, "snr_out (paper)", figures)
        study.table(f"fig{number}", f"Fig. {number}: stage 3 against {gamma}", ours.reset_index())
        study.figures(gamma, **{f"curves_{gamma}_snr_out": f"Each stage against {gamma}."})

    layouts = gpusep.summarise(study.load("layouts"), ["delta_snr", "sdr"])
    study.table(
        "layouts",
        "Random layouts",
        layouts[["stage", "metric", "mean", "low", "high"]],
        "RT 100 ms, 50 layouts, spacings of 0.1 to 0.5 m, talkers at least 30° apart and on either side, "
        "none of them used to choose settings; with 95% intervals. The paper's stage 2 ΔSNR is 6.34 dB.",
    )
    tests = gpusep.compare(study.load("smoothing"), "musical_noise").query("a == 'mask'")
    names = {"mean_a": "musical_noise before", "mean_b": "musical_noise after"}
    names |= {name: f"musical_noise {name}" for name in ("difference", "low_holm", "high_holm")}
    study.table(
        "musical_noise",
        "Does smoothing remove musical noise?",
        tests[["rt60", "smooth_on", *names, "p_holm"]].rename(columns=names),
        "The kurtosis measure of docs/metrics.md, where lower is better, on 50 random layouts. It is a "
        "proxy: we have no listeners, and so no MOS.",
    )
    study.figures("demo", spectrograms="As the paper's Figs. 4 to 8, on the synthetic demo voices.")


def _sweep(study: Study, table: pd.DataFrame, factor: str, numbers: tuple[int, int], figures: dict) -> None:
    paper = pd.DataFrame.from_dict(figures, "index", columns=PAPER_COLUMNS).reset_index(drop=True)
    means = table.groupby(["stage", factor]).mean(numeric_only=True)
    stages = {stage: means.loc[stage].reset_index() for stage in ("ica", "mask", "smooth")}
    tests = gpusep.compare(table, "snr_out").query("a == 'mask'").sort_values(factor).reset_index()

    second, each = stages["mask"][[factor]].copy(), stages["mask"][[factor]].copy()
    for name in ("pel", "pnr", "snr_in", "snr_out", "delta_snr"):
        second[name] = stages["mask"][name]
        second[f"{name} (paper)"] = paper["mask" if name == "snr_out" else name]
    second["sdr"] = stages["mask"]["sdr"]
    for stage, ours in stages.items():
        each[stage], each[f"{stage} (paper)"] = ours["snr_out"], paper[stage]
    for name in ("f", "p"):
        each[name], each[f"{name} (paper)"] = tests[name], paper[name]
    each["f_crit"] = tests["f_crit"]
    for stage, ours in stages.items():
        each[f"sdr {stage}"] = ours["sdr"]
    study.table(f"table{numbers[0]}", f"Table {numbers[0]}: stage 2 against {factor}", second)
    note = "Output SNR of each stage, the one-way ANOVA of stage 2 against stage 3, and SDR."
    study.table(f"table{numbers[1]}", f"Table {numbers[1]}: each stage against {factor}", each, note)
