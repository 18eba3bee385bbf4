"""Word error rates on SMS-WSJ's recipe."""

import gpusep
from gpusep.analysis.report.cautions import RUNAWAY_PERCENT
from scripts.studies.study import Study

SPEECH = "speech.path=$DATA/transcribed speech.excerpts=utterances speech.split=test"
SCENE = "scene=sms_wsj mixtures=50 keep_audio=true examples=0"
METHODS = ("method=unprocessed,auxiva,auto", "method=cacgmm method.beamformer=mvdr")


def run(study: Study) -> None:
    for methods in METHODS:
        study.run("sms_wsj", f"{SCENE} {methods} metrics=[sdr,si_sdr_gain]", SPEECH)
    for methods in METHODS:
        study.run("sms_wsj", f"{SCENE} {methods} metrics=[wer]", SPEECH)


def write(study: Study) -> None:
    table = study.load("sms_wsj")
    table["method"] += (" + " + table["beamformer"].astype("string")).fillna("")
    one = table[table["method"] == "auto"]
    study.say(
        "# Word error rates\n\n"
        f"{one['mixture'].nunique()} mixtures of two whole utterances on SMS-WSJ's six microphones at 8 kHz, "
        f"with {one['wer_words'].sum():,.0f} words of {one['talker'].nunique()} talkers. The recogniser is "
        f"`{one['wer_model'].iloc[0]}`, which was chosen on the other talkers, and may have heard them all "
        "in training. The clean references are each talker alone in the room, at microphone 0. Intervals are "
        "95%, and allow for shared talkers. The last two commands separate nothing."
    )
    runaway = table.loc[table["wer"] > RUNAWAY_PERCENT, "method"]
    study.say(
        f"{len(runaway)} outputs of {' and '.join(runaway.unique())} have a WER above {RUNAWAY_PERCENT}%, "
        "as the recogniser repeats itself. They make that interval wide, and its tests weak."
    )
    means = gpusep.summarise(table)
    means["text"] = [f"{row.mean:.1f} ± {row.high - row.mean:.1f}" for row in means.itertuples()]
    texts = means.pivot(index="method", columns="metric", values="text")
    ranked = texts.loc[means.query("metric == 'wer'").sort_values("mean")["method"]]
    shown = ranked[["wer", "sdr", "si_sdr_gain"]].reset_index()
    shown.loc[-1] = ["clean references", texts["wer_clean"]["auto"], "", ""]
    study.table("sms_wsj", "WER in percent, beside SDR in dB", shown.sort_index())
    tests = gpusep.compare(table, "wer")[["a", "b", "difference", "low_holm", "high_holm", "p_holm"]]
    study.table(
        "tests",
        "Paired tests of WER",
        tests,
        "The difference is b minus a. Its interval is corrected as p is.",
    )
