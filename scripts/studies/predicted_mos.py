"""DNSMOS on the stimuli of the multistage paper's listening tests, its Tables 6 to 9."""

import pandas as pd

import gpusep
from scripts.studies.study import Study

MIXTURES = 8
LEGEND = "Before and after smoothing, with bounds on the change. `pedersen` is without its missing outputs."
# experiment: its table, its factors, and the listeners' MOS before and after smoothing, in their order
PAPER = {
    "listen_rt": (6, ["rt60"], [(3.26, 3.90), (2.12, 2.62), (1.87, 2.39), (1.09, 2.07)]),
    "listen_window": (
        7,
        ["rt60", "window_length"],
        [
            (2.35, 3.7),
            (2.7, 3.65),
            (2.6, 3.65),
            (2.4, 3.1),
            (1.7, 2.8),
            (1.75, 2.7),
            (1.75, 2.65),
            (1.55, 2.35),
        ],
    ),
    "listen_nfft": (
        8,
        ["rt60", "nfft"],
        [(3.3, 4.1), (3.2, 4.15), (2.7, 3.65), (2.05, 2.8), (1.75, 2.5), (1.75, 2.7)],
    ),
    "listen_noise": (
        9,
        ["rt60", "noise_db"],
        [(3.3, 4.2), (3.2, 4.15), (2.7, 3.7), (1.8, 2.55), (2.0, 2.8), (2.15, 2.85), (1.7, 2.5), (1.3, 1.9)],
    ),
}


def run(study: Study) -> None:
    for experiment in PAPER:
        study.run(experiment, f"experiment={experiment} mixtures={MIXTURES} metrics=[dnsmos]")


def write(study: Study) -> None:
    tables = {experiment: _table(study, experiment) for experiment in PAPER}
    every = pd.concat(tables.values())
    study.say(
        "# Does smoothing help, by a predicted MOS?\n\n"
        "DNSMOS on our stimuli for the listening tests of Jan, Wang and Wang (2011). It is a model's "
        "prediction of overall quality, trained on noise suppressors: nobody listened, and the paper's "
        "listeners were asked about musical noise, on other talkers. Each row is of "
        f"{MIXTURES} mixtures in one layout, of which `gpusep listen` plays the first.\n\n"
        f"Over the {len(every)} rows, smoothing changes the predicted MOS by {every['change'].min():+.2f} to "
        f"{every['change'].max():+.2f}. The 95% interval lies above zero in {(every['low'] > 0).sum()} rows "
        f"and below it in {(every['high'] < 0).sum()}. The paper's listeners gained "
        f"{every['change (paper)'].min():.2f} to {every['change (paper)'].max():.2f}. The rows share their "
        "talkers, so they are not separate pieces of evidence."
    )
    for experiment, (number, factors, _) in PAPER.items():
        note = LEGEND * (number == 6)
        study.table(f"table{number}", f"Table {number}: by {' and '.join(factors)}", tables[experiment], note)


def _table(study: Study, experiment: str) -> pd.DataFrame:
    _, factors, listeners = PAPER[experiment]
    table = study.load(experiment)
    names = {"mean_a": "before", "mean_b": "after", "difference": "change", "low": "low", "high": "high"}
    tests = gpusep.compare(table, "dnsmos").query("a == 'mask'").set_index(factors).sort_index()
    ours = tests[list(names)].rename(columns=names)
    ours["pedersen"] = (
        gpusep.summarise(table, "dnsmos").query("method == 'pedersen'").set_index(factors)["mean"]
    )
    ours["change (paper)"] = [after - before for before, after in listeners]
    return ours.reset_index().astype(dict.fromkeys(factors, str))
