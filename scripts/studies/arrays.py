"""Arrays, noise, more talkers than microphones, and talkers who move."""

import pandas as pd

import gpusep
from scripts.studies.study import Study, listed, microphones, with_margins

TEST = "speech.split=test mixtures=100 metrics=[sdr] examples=0"
OFFICE = "scene.size=[7,5,3] scene.layouts=each"
SUBSETS = {
    "line": ("scene.spacing=0.04", [range(count) for count in (2, 4, 8, 16)]),
    "circle": ("scene.radius=0.1", [range(0, 16, step) for step in (8, 4, 2, 1)]),
}
NOISES = ["scene.noise_db=null", "scene.noise_db=-25", "scene.noise=diffuse scene.noise_db=-10"]
ROOMS = [(0.13, 0.04, 3), (0.13, 0.5, 2), (0.25, 0.1, 3), (0.3, 1, 2), (0.45, 0.04, 2), (0.6, 0.3, 2)]


def run(study: Study) -> None:
    for array, (size, subsets) in SUBSETS.items():
        scene = f"{OFFICE} scene.sample_rate=8000 scene.rt60=0.3 scene.array={array} {size} scene.mics=16"
        for noise in NOISES:
            study.run(array, f"{TEST} {scene} scene.use_mics={listed(subsets)} {noise} method=auto,fastmnmf")
    crowd = "scene.mics=2 scene.sources=3,4 scene.rt60=0.13,0.25 scene.spacing=0.05,1 scene.duration=10"
    study.run("crowded", f"{TEST} {OFFICE} {crowd} scene.sample_rate=16000 method=auto")
    walk = "scene.mics=4 scene.rt60=0.2 scene.speed=0.3 scene.duration=20"
    study.run("moving", f"{TEST} {walk} method=auto,online_auxiva,auxiva,unprocessed")
    common = f"{TEST} scene.sample_rate=16000 scene.duration=8 method=auto"
    study.run("rooms", f"{common} scene=measured scene.path=$DATA/rooms/surrey_a,$DATA/rooms/surrey_b")
    for rt60, spacing, talkers in ROOMS:
        room = f"scene.rt60={rt60} scene.spacing={spacing} scene.sources={talkers}"
        study.run("rooms", f"{common} scene.size=[6.5,4.5,2.8] scene.layouts=each {room}")


def write(study: Study) -> None:
    study.say(
        "# Arrays, noise and motion\n\nSDR in dB against each talker's image at microphone 0, with its 95% "
        "interval, which allows for shared talkers. Each figure is of 100 mixtures of `speech.split=test`, "
        "and every method is at its defaults. Those were chosen on `speech.split=dev`, with Surrey A and "
        "other layouts. The [leaderboard](../leaderboard/README.md) has SMS-WSJ's recipe, with each method "
        "tuned."
    )
    for array, title in (("line", "A line, 4 cm apart"), ("circle", "A circle of 10 cm radius")):
        means = _means(study, array)
        means["noise"] = means["noise_db"].map({-25: "white, -25 dB", -10: "diffuse, -10 dB"}).fillna("none")
        note = "Two talkers for 5 s at 8 kHz, RT60 0.3 s, by the number of microphones."
        study.table(array, title, with_margins(means, ["noise", "method"], "microphones"), note)
    crowded = with_margins(_means(study, "crowded"), ["rt60", "spacing"], "sources")
    study.table(
        "crowded", "More talkers than microphones", crowded, "`auto` on two, by the number of talkers."
    )
    walk = "Two talkers walk at 0.3 m/s for 20 s round four microphones, and often pass each other."
    study.table(
        "moving", "Talkers who move", with_margins(_means(study, "moving"), ["method"], "metric"), walk
    )
    rooms = _means(study, "rooms")
    names = {(rt60, n): f"RT60 {rt60:g} s, {100 * spacing:g} cm, {n} talkers" for rt60, spacing, n in ROOMS}
    rooms["room"] = [
        names.get((row.rt60, row.sources)) or f"Surrey {row.path[-1].upper()}" for row in rooms.itertuples()
    ]
    note = "`auto` for 8 s at 16 kHz, with a microphone for each talker."
    study.table("rooms", "Other rooms", with_margins(rooms, ["room"], "metric"), note)


def _means(study: Study, out: str) -> pd.DataFrame:
    table = study.load(out)
    if table["sdr"].isna().any():
        raise RuntimeError(f"some mixtures of {out} have no score, which its table would hide")
    means = gpusep.summarise(table, "sdr")
    if "use_mics" in means:
        means["microphones"] = microphones(means)
    return means
