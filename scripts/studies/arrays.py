"""Arrays, noise, more talkers than microphones, and talkers who move."""

import pandas as pd

import gpusep
from scripts.studies.study import Study

TEST = "speech.split=test mixtures=100 metrics=[sdr] examples=0"
OFFICE = "scene.size=[7,5,3] scene.layouts=each"
SUBSETS = {
    "line": ("scene.spacing=0.04", [range(count) for count in (2, 4, 8, 16)]),
    "circle": ("scene.radius=0.1", [range(0, 16, step) for step in (8, 4, 2, 1)]),
}
NOISES = {
    "none": "scene.noise_db=null",
    "white, -25 dB": "scene.noise_db=-25",
    "diffuse, -10 dB": "scene.noise=diffuse scene.noise_db=-10",
}
ROOMS = [(0.13, 0.04, 3), (0.13, 0.5, 2), (0.25, 0.1, 3), (0.3, 1, 2), (0.45, 0.04, 2), (0.6, 0.3, 2)]


def run(study: Study) -> None:
    sms = f"{TEST} scene=sms_wsj scene.use_mics={_listed([(0, 3), (0, 2, 4), range(6)])}"
    study.run("sms_wsj", f"{sms} method=auto,fastmnmf,cacgmm,overiva,ilrma,auxiva")
    for array, (size, subsets) in SUBSETS.items():
        scene = f"{OFFICE} scene.sample_rate=8000 scene.rt60=0.3 scene.array={array} {size} scene.mics=16"
        for noise in NOISES.values():
            study.run(array, f"{TEST} {scene} scene.use_mics={_listed(subsets)} {noise} method=auto,fastmnmf")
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
    pass


def _listed(subsets: list) -> str:
    return ",".join(f"[{','.join(map(str, subset))}]" for subset in subsets)
