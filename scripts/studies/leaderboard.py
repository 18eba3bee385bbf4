"""Every method on the same scenes, with frame lengths chosen on other talkers and layouts."""

import pandas as pd

import gpusep
from gpusep.methods.registry import method_classes
from gpusep.methods.spectral import FramedMethod
from scripts.studies.study import Study

SCENE = "scene.rt60=0.15,0.4 scene.spacing=0.05 scene.sample_rate=16000 metrics=[sdr,sdr_gain,stoi]"
FRAMED = [name for name, kind in method_classes().items() if issubclass(kind, FramedMethod)]
FRAMES = "1024,2048,4096"


def run(study: Study) -> None:
    dev = f"{SCENE} speech.split=dev seed=1 scene.layouts=10 mixtures=10 examples=0"
    study.run("dev", f"{dev} method={','.join(FRAMED)} method.nfft={FRAMES}")
    study.run("dev", f"{dev} method=multistage_mic0 method.ica_nfft={FRAMES}")
    if study.only and "test" not in study.only:
        return
    test, best = f"{SCENE} speech.split=test scene.layouts=30 mixtures=30", _best_frames(study)
    for nfft, methods in best[FRAMED].groupby(best):
        study.run("test", f"{test} method={','.join(methods.index)} method.nfft={nfft}")
    study.run("test", f"{test} method=multistage_mic0 method.ica_nfft={best['multistage']}")
    study.run("test", f"{test} method={','.join(m for m in gpusep.list_methods() if m not in best)}")


def write(study: Study) -> None:
    study.say(
        "# Leaderboard\n\nTwo talkers, two microphones 5 cm apart, 5 s at 16 kHz, 30 random layouts, every "
        "output heard at microphone 0. Each method's frame length is "
        f"the best of {FRAMES.replace(',', ', ')} "
        "on `speech.split=dev` and other layouts; all else is at its default. SDR is in dB, with a 95% "
        "interval that allows for shared talkers. Missing outputs are left out of the mean, and counted. "
        "The oracles see the truth. `ebs`, `ebs_refined` and `pedersen` were not designed for these scenes. "
        "`ilrma_t` and `ar_fastmnmf` remove reverberation, which this reference keeps."
    )
    table = study.load("test")
    means = gpusep.summarise(table[table["final"]])
    for rt60, rows in means.groupby("rt60"):
        others = rows.pivot(index="method", columns="metric", values="mean")[["sdr_gain", "stoi", "seconds"]]
        board = rows[rows["metric"] == "sdr"][["method", "mean", "low", "high", "failed", "missing"]]
        board = board.rename(columns={"mean": "sdr"}).join(others, "method")
        board["frame"] = board["method"].map(_best_frames(study)).astype("Int64")
        study.table(f"rt{rt60 * 1000:.0f}", f"RT60 {rt60:g} s", board.sort_values("sdr", ascending=False))
    study.figures("test", quality_against_time="Quality against time, in both rooms.")


def _best_frames(study: Study) -> pd.Series:
    dev = study.load("dev").query("final")
    means = dev.groupby(["method", dev["ica_nfft"].fillna(dev["nfft"])])["sdr"].mean()
    return means.unstack().idxmax(axis=1)
