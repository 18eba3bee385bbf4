"""Needs only torch, torchaudio and pytest: python -m pytest tests/test_cuda.py.

Without a GPU, meta tensors stand in for one. They hold no values, so reading one back raises, and
so does mixing them with a tensor made on the CPU.
"""

from dataclasses import replace

import pytest
import torch
import torch.fx.experimental._config

import gpusep
from gpusep import testing
from gpusep.bss.motion import are_moving
from gpusep.dsp.fft import irfft_
from gpusep.methods.mixture_batch import MixtureBatch
from gpusep.methods.pipeline import Pipeline
from gpusep.methods.registry import method_class
from gpusep.methods.spatial_models.auto import Steps
from gpusep.metrics.registry import built_in_metrics
from gpusep.metrics.scorer import Match
from gpusep.metrics.truth import Truth
from gpusep.options import RecordingSetup
from gpusep.runtime.iterate import iterate

METRICS = built_in_metrics()
needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no GPU")
ON_DEVICE = [name for name, metric in METRICS.items() if not (metric.on_host or metric.model)]
UPDATED = [name for name in gpusep.list_methods() if "update" in method_class(name).names()]


@needs_a_gpu
@pytest.mark.parametrize("method", gpusep.list_methods())
def test_cuda_agrees_with_the_cpu(method):
    testing.agrees_on_cuda(testing.trial_of(method))


@needs_a_gpu
@pytest.mark.parametrize("method", [name for name in gpusep.list_methods() if name != "pedersen"])
def test_a_large_batch_equals_a_small_one(method):
    """cuFFT changes its algorithm with the size of the batch."""
    trial = testing.trial_of(method)
    images = trial.images.cuda()
    few, many = trial(images), trial(images.repeat(400, 1, 1, 1))[-3:]
    steady = method in ("joint_diag", "auxiva", "jade", "sobi")  # rounding can tip a threshold in the others
    assert (many - few).norm() < (1e-3 if steady else 1e-2) * few.norm()


@needs_a_gpu
@pytest.mark.parametrize("method", ["joint_diag", "ebs", "vica", "pedersen"])
def test_sums_in_no_fixed_order_do_not_change_the_result(method):
    trial = testing.trial_of(method)
    first, *others = (trial(trial.images.cuda().repeat(8, 1, 1, 1)) for _ in range(5))
    assert all((other - first).norm() < 1e-6 * first.norm() for other in others)


@needs_a_gpu
@pytest.mark.parametrize(("batch", "length"), [(40_000, 256), (4000, 2048), (4, 8192)])
def test_the_inverse_fft_agrees_with_the_cpu_whatever_its_edge_bins_hold(batch, length):
    spectrum = torch.randn(batch, length // 2 + 1, dtype=torch.complex64)
    torch.testing.assert_close(irfft_(spectrum.cuda()).cpu(), irfft_(spectrum))


@needs_a_gpu
@pytest.mark.parametrize("method", [*UPDATED, "cacgmm", "auto", "vica", "multistage"])
@pytest.mark.parametrize(("sources", "options"), [(3, {}), (2, {"wpe": True})])
def test_three_channels_agree_with_the_cpu(method, sources, options):
    random = torch.Generator().manual_seed(0)
    talkers = testing.example_images()[:, :, 0].reshape(2, 3, -1)
    x = (torch.eye(3) + 0.6 * torch.rand(3, 3, generator=random)) @ talkers
    x += 1e-2 * x.std() * torch.randn(x.shape, generator=random)
    on_cpu, on_gpu = (gpusep.separate(x.to(to), 8000, method, sources, **options) for to in ("cpu", "cuda"))
    assert (on_gpu.cpu() - on_cpu).norm() < 1e-2 * on_cpu.norm()


@needs_a_gpu
def test_a_step_is_recorded_once_and_a_failure_in_it_is_survived():
    calls, start = [], torch.ones(3, device="cuda")

    def fail_when_recorded(x):
        if torch.cuda.is_current_stream_capturing():
            return 2 * x + torch.empty(2**50, device="cuda").sum()
        return x

    def step(state):
        calls.append(1)
        return state[0] * 2, state[1] + state[0]

    for _ in range(2):
        assert [part[0].item() for part in iterate(step, (start, start), times=10)] == [1024, 1024]
        with pytest.raises(torch.OutOfMemoryError):
            iterate(fail_when_recorded, start, times=10)
    assert len(calls) == 4 and start.tolist() == [1, 1, 1]


@needs_a_gpu
def test_spare_microphones_in_a_large_batch_fit_on_the_gpu():
    x = testing.example_images().sum(1).cuda()
    many = gpusep.separate(x.repeat(200, 1, 1), 8000, "auxiva", 1, nfft=2048)
    torch.testing.assert_close(many[-3:], gpusep.separate(x, 8000, "auxiva", 1, nfft=2048), atol=1e-4, rtol=0)


@needs_a_gpu
@pytest.mark.parametrize("batch", [1, 3, 30, 300])
def test_bss_eval_agrees_with_the_cpu_at_every_block_size(batch):
    s = testing.example_images()[:, :, 0]
    y, which = s + 0.1 * s.flip(1) + 0.01 * s.roll(1, 0), torch.arange(batch) % 3
    expected = {name: values[which] for name, values in gpusep.score(s, y, 8000).items()}
    found = gpusep.score(s[which].cuda(), y[which].cuda(), 8000)
    torch.testing.assert_close(found, expected, atol=1e-6, rtol=0, check_device=False)


@needs_a_gpu
@pytest.mark.parametrize("scene", ["room", "anechoic"])
def test_a_study_that_runs_out_of_memory_gives_the_table_of_the_cpu(scene, tmp_path):
    pytest.importorskip("av")
    from gpusep.store.shard import read_shard

    sweep = {"method": ["multistage", "auxiva"]}
    settings = {"scene": scene, "scene.noise_db": -30, "scene.duration": 2, "metrics": ["sdr", "stoi"]}
    expected = gpusep.study(sweep, settings, device="cpu", mixtures=4)
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 2**30
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        found = gpusep.study(sweep, settings, device="cuda", mixtures=300, out=tmp_path)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    shard = read_shard(min(tmp_path.glob("cells/*/*.parquet")))
    assert shard.environment["batch_size"] < 250
    assert len(found) == 300 * 4 * 2 and (found["status"] == "ok").all()
    first = found.query("mixture < 4").reset_index(drop=True)
    error = (first[["sdr", "stoi"]] - expected[["sdr", "stoi"]]).abs()
    masked = expected["stage"].isin(["mask", "smooth"])  # rounding can tip a tied unit of a binary mask
    assert (error[~masked] < 0.01).all(axis=None)
    assert (error[masked] < 0.1).all(axis=None) and (error[masked].median() < 1e-3).all()


@needs_a_gpu
@pytest.mark.filterwarnings("ignore:.*binary masks")
def test_scores_agree_with_the_cpu_even_with_tf32():
    s = testing.example_images()[:, :, 0]
    y = s + 0.005 * s.flip(1) + 1e-4 * torch.randn(s.shape, generator=torch.Generator().manual_seed(0))
    expected = gpusep.score(s, y, 8000, ON_DEVICE, mixture=s.sum(1))
    torch.set_float32_matmul_precision("medium")
    try:
        found = gpusep.score(s.cuda(), y.cuda(), 8000, ON_DEVICE, mixture=s.sum(1))
    finally:
        torch.set_float32_matmul_precision("highest")
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0, equal_nan=True, check_device=False)


@needs_a_gpu
@pytest.mark.parametrize("decay", [{"rt60": [0.06, 0.3, 0.5]}, {"absorption": 0.3}])
def test_rooms_agree_with_the_cpu(decay):
    size = torch.tensor([[5, 4, 3], [8, 6, 3], [6, 5, 2.5]])
    points = [[1, 1, 1.5], [3.5, 2.5, 1.2]], [[2.4, 2.1, 1.4], [2.5, 2.1, 1.4]]
    expected, found = (gpusep.room_responses(size.to(on), *points, 8000, **decay) for on in ("cpu", "cuda"))
    assert found.is_cuda and (found.cpu() - expected).norm() < 1e-4 * expected.norm()


SCENES = [
    {"scene": "sms_wsj", "reference": "early"},
    {"scene": "spatial_wsj", "scene.noise": "diffuse", "scene.noise_db": 0, "reference": "dry"},
    {"scene": "whamr", "scene.noise_field": "point", "scene.speed": 0.2, "reference": "direct"},
    {
        "scene.layouts": 2,
        "scene.absorption": 0.5,
        "scene.pickup": "differential",
        "scene.talker_pattern": "cardioid",
    },
    {"scene": "anechoic", "scene.level_db": 3},
]


@needs_a_gpu
@pytest.mark.parametrize("scene", SCENES)
def test_mixtures_agree_with_the_cpu(scene):
    pytest.importorskip("av")
    (expected,), (found,) = (gpusep.mixtures(scene, mixtures=3, device=on) for on in ("cpu", "cuda"))
    for ours, theirs in zip(found[:3], expected[:3], strict=True):
        assert ours.is_cuda and (ours.cpu() - theirs).norm() < 1e-3 * theirs.norm()


@pytest.mark.parametrize("scene", SCENES)
def test_scenes_stay_on_the_device_and_read_back_only_their_rt60(scene, monkeypatch):
    pytest.importorskip("av")
    monkeypatch.setattr("gpusep.scenes.acoustics.walls.mean_t30", lambda h, rate: torch.ones(len(h)).numpy())
    dataset = gpusep.mixtures(scene | {"scene.duration": 0.2}, mixtures=3, batch_size=3)
    (batch,) = replace(dataset, inputs=replace(dataset.inputs, device=torch.device("meta")))
    assert all(signal.is_meta for signal in batch[:3])


@pytest.mark.parametrize(("channels", "talkers"), [(2, 2), (4, 2), (2, 3)])
def test_auto_reads_back_only_which_mixtures_move(channels, talkers):
    x, steps = torch.empty(2, channels, 4000, device="meta"), Steps(8000, (0,) * talkers, rounds=2)
    assert are_moving(x, 8000, talkers).is_meta and steps.at_rest(x).is_meta and steps.in_motion(x).is_meta


# Pedersen's tree grows with the data, so it asks the device once a level what is left.
@pytest.mark.parametrize("name", [name for name in gpusep.list_methods() if name not in ("pedersen", "auto")])
@pytest.mark.parametrize("channels", [2, 3])
def test_methods_stay_on_the_device_and_read_nothing_back(name, channels):
    kind, images = method_class(name), torch.empty(2, channels, channels, 4000, device="meta")
    few = {option: 2 for option in ("iterations", "refinements", "rounds") if option in kind.names()}
    method = Pipeline.build(kind, {"wpe": channels == 2, **few}).resolve(
        RecordingSetup(8000, channels, channels, 0.02)
    )
    mixture = MixtureBatch.of(images.sum(1), 8000, channels).with_images(images)
    # EBS asks once, before it iterates, how many bins were selected.
    with torch.fx.experimental._config.patch(meta_nonzero_assume_all_nonzero=name == "ebs"):
        assert all(stage.estimate.is_meta for stage in method(mixture))


@pytest.mark.parametrize("name", UPDATED)
@pytest.mark.parametrize("update", ["ip", "iss"])
def test_either_update_stays_on_the_device_with_microphones_to_spare(name, update):
    method = method_class(name)(update=update, iterations=1, nfft=256).resolve(RecordingSetup(8000, 3, 2))
    (stage,) = method.stages(MixtureBatch.of(torch.empty(2, 3, 2, device="meta"), 8000, 2))
    assert stage.estimate.is_meta


def test_scores_stay_on_the_device_and_read_nothing_back():
    images = torch.empty(2, 2, 2, 8000, device="meta")
    mixture = MixtureBatch.of(images.sum(1), 8000, 2)
    _, stage, _ = method_class("multistage")(iterations=1).resolve(RecordingSetup(8000, 2, 2)).stages(mixture)
    match = Match(Truth(images, mixture.waveform, 8000), stage.estimate, stage.mics, stage.stft, stage.mask)
    assert all(values.is_meta for values in match.scores([METRICS[name] for name in ON_DEVICE]).values())
