"""A few numbers from every versioned part, and the first default of every option.

``python -m tests.golden.outputs`` records those that are new, or whose version has been raised.
"""

import json
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import gpusep
from gpusep.experiment.cell import RunOptions
from gpusep.io import audio
from gpusep.methods.beamforming import Beamforming
from gpusep.methods.mixture_batch import MixtureBatch
from gpusep.methods.pipeline import Dereverberation, Pipeline
from gpusep.methods.registry import method_classes
from gpusep.metrics.registry import built_in_metrics, metric_options
from gpusep.metrics.scorer import Match
from gpusep.metrics.truth import Truth
from gpusep.options import RecordingSetup
from gpusep.scenes.draws import Draws
from gpusep.scenes.kinds import SCENES
from gpusep.scenes.speech.corpora import SPEECH, Speech
from gpusep.testing import SAMPLE_RATE, SPACING, example_images
from tests.material import mixtures, pool

RECORD = Path(__file__).with_name("outputs.json")
TOLERANCE = 2e-3  # of the numbers' own size
# With no noise these fit the rounding, and another build of torch moves them by more than that.
FIT_ROUNDING = {"fastmnmf", "ar_fastmnmf", "ilrma_t"}
METHOD_VARIANTS = {
    "auxiva": [{"contrast": "gauss"}, {"update": "iss"}],
    "multistage": [
        {"smooth_on": "mixture"},
        *({"first_stage": name} for name in ("auxiva", "ilrma", "fastmnmf", "cacgmm")),
    ],
    "oracle_wiener": [
        *({"beamformer": name} for name in ("mvdr", "gev", "wpd")),
        {"beamformer": "gev", "beamformer_normalisation": "ban"},
    ],
    "pedersen": [{"reverberant": True}],
    "unprocessed": [{"wpe": True}],
}
SCENE_VARIANTS = {
    "room": [
        {},
        {"layouts": 2, "noise_db": -10},
        {"pickup": "directional"},
        {"pickup": "differential"},
        {"array": "sphere", "mics": 4, "noise": "diffuse", "noise_db": -5, "talker_pattern": "cardioid"},
        {"speed": 1, "noise": "babble", "noise_db": -5, "noise_field": "point"},
    ],
    "anechoic": [{}, {"pickup": "directional", "angle_step": 30}],
}


def sketch(*signals):
    """Random projections, which any change to the signals moves by about its own relative size."""
    values = np.concatenate([np.ravel(signal) for signal in signals]).astype(float)
    return np.random.default_rng(0).standard_normal((8, len(values))) @ values


def of_method(name, options, talkers):
    images = example_images(0 if name == "pedersen" else SPACING)[:1]
    if talkers == 3:
        voices = example_images()[:, :, 0].flatten(0, 1)[:3]
        images = (voices[:, None] * torch.tensor([[1, 0.5, 0.2], [0.4, 1, 0.6], [0.7, 0.1, 1]])[..., None])[
            None
        ]
    if {name, options.get("first_stage")} & FIT_ROUNDING:
        images = images + 0.03 * images.std() * torch.randn(
            images.shape, generator=torch.Generator().manual_seed(0)
        )
    method = Pipeline.build(method_classes()[name], options).resolve(
        RecordingSetup(SAMPLE_RATE, talkers, talkers, SPACING)
    )
    mixture = MixtureBatch.of(images.sum(1), SAMPLE_RATE, talkers).with_images(images)
    return method.versions(), sketch(*(stage.estimate for stage in method(mixture)))


def of_metric(name):
    images = example_images()[:2]
    (stage,) = method_classes()["oracle_ibm"]().stages(
        MixtureBatch.of(images.sum(1), SAMPLE_RATE, 2).with_images(images.roll(200, -1))
    )
    match = Match(Truth(images, images.sum(1), SAMPLE_RATE), stage.estimate, None, stage.stft, stage.mask)
    metric = built_in_metrics()[name]
    return {name: metric.version}, match.scores([metric])[name].ravel().numpy()


def of_scene(name, options):
    batch = mixtures(SCENES[name](duration=0.5, **options), 2, reference="early")
    return {name: SCENES[name].version, "speech": Speech.version}, sketch(batch.mixture, batch.references)


def of_files(name):
    """The scenes that read files of their own."""
    signals = np.random.default_rng(0).standard_normal((3, 2, 2000)) * np.exp(-np.arange(2000) / 200)
    with TemporaryDirectory() as folder:
        for part, signal in zip(("mix", "s1", "s2"), signals, strict=True):
            audio.write(Path(folder, part, "a.wav"), signal, 12_000)
        batch = mixtures(SCENES[name](path=folder, sample_rate=8000), 1)
    speech = {"speech": Speech.version} if SCENES[name].uses_speech else {}
    return {name: SCENES[name].version, **speech}, sketch(batch.mixture, batch.references)


def of_speech():
    excerpts = [excerpt for k in range(3) for excerpt in pool().excerpts(Draws(0, k), 2, 30_000, 10_000)]
    return {"speech": Speech.version}, sketch(*(excerpt.signal for excerpt in excerpts))


CASES = {"speech": of_speech}
for name in gpusep.list_methods():
    for options in [{}, *METHOD_VARIANTS.get(name, [])]:
        CASES[f"method {name} {options or ''}".strip()] = partial(of_method, name, options, 2)
    if name in ("auto", "auxiva", "cacgmm", "fastmnmf", "ilrma", "jade", "sobi"):
        CASES[f"method {name}, 3 talkers"] = partial(of_method, name, {}, 3)
for name in (name for name, metric in built_in_metrics().items() if not metric.model):
    CASES[f"metric {name}"] = partial(of_metric, name)
for name, kind in SCENES.items():
    for options in SCENE_VARIANTS.get(name, [{}]):
        made = partial(of_files, name) if "path" in kind.names() else partial(of_scene, name, options)
        CASES[f"scene {name} {options or ''}".strip()] = made


def first_defaults():
    kinds = {
        kind.key(name): kind for table in (method_classes(), SCENES, SPEECH) for name, kind in table.items()
    }
    found = {
        name: kind.defaults() | kind.first_defaults
        for name, kind in (kinds | {"wpe": Dereverberation, "beamformer": Beamforming}).items()
    }
    found["metric"] = metric_options()
    found["run"] = RunOptions().of_mixtures() | RunOptions.first_defaults
    return json.loads(json.dumps(found))


def recorded():
    return json.loads(RECORD.read_text())


def difference(numbers, expected):
    return np.linalg.norm(np.subtract(numbers, expected)) / np.linalg.norm(expected)


if __name__ == "__main__":
    record = recorded() if RECORD.exists() else {"outputs": {}, "first defaults": {}}
    for case, compute in CASES.items():
        versions, numbers = compute()
        if record["outputs"].get(case, {}).get("versions") != versions:
            record["outputs"][case] = {"versions": versions, "numbers": [float(f"{x:.6g}") for x in numbers]}
    for name, defaults in first_defaults().items():
        record["first defaults"][name] = defaults | record["first defaults"].get(name, {})
    parts = (
        f' "{title}": {{\n'
        + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in part.items())
        + "\n }"
        for title, part in record.items()
    )
    RECORD.write_text("{\n" + ",\n".join(parts) + "\n}\n")
