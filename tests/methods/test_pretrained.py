"""Small untrained models, saved in each library's own format, and users' checkpoints."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import gpusep
from gpusep.dsp.resample import resample
from gpusep.io import audio
from gpusep.methods.pretrained.base import Network, Pretrained
from gpusep.methods.pretrained.speechbrain import QUIRKS
from gpusep.methods.registry import method_classes
from gpusep.testing import example_images
from tests.material import agreement_db

X = example_images()[0].sum(0)
SEPFORMER = """
sample_rate: 8000
num_spks: 2
Encoder: !new:speechbrain.lobes.models.dual_path.Encoder {kernel_size: 16, out_channels: 8}
Block: !new:speechbrain.lobes.models.dual_path.SBTransformerBlock
  {num_layers: 1, d_model: 8, nhead: 1, d_ffn: 8}
MaskNet: !new:speechbrain.lobes.models.dual_path.Dual_Path_Model
  {num_spks: 2, in_channels: 8, out_channels: 8, K: 50, intra_model: !ref <Block>, inter_model: !copy <Block>}
Decoder: !new:speechbrain.lobes.models.dual_path.Decoder
  {in_channels: 8, out_channels: 1, kernel_size: 16, stride: 8, bias: False}
modules: &modules {encoder: !ref <Encoder>, decoder: !ref <Decoder>, masknet: !ref <MaskNet>}
pretrainer: !new:speechbrain.utils.parameter_transfer.Pretrainer
  loadables: {encoder: !ref <Encoder>, decoder: !ref <Decoder>, masknet: !ref <MaskNet>}
"""


@pytest.fixture(autouse=True)
def no_lazy_modules_left():
    """SpeechBrain puts stand-ins into sys.modules, which raise when Hypothesis looks through that."""
    yield
    for name, module in list(sys.modules.items()):
        if type(module).__module__.startswith("speechbrain."):
            del sys.modules[name]


def save_speechbrain(folder):
    """Returns the library's own way to run it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SB_DISABLE_QUIRKS", QUIRKS)
        from hyperpyyaml import load_hyperpyyaml
        from speechbrain.inference.separation import SepformerSeparation

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "hyperparams.yaml").write_text(SEPFORMER)
    for name, module in load_hyperpyyaml(SEPFORMER)["modules"].items():
        torch.save(module.state_dict(), folder / f"{name}.ckpt")
    return lambda x: SepformerSeparation.from_hparams(str(folder)).separate_batch(x[None])[0].T


def save_asteroid(folder):
    from asteroid.models import ConvTasNet

    folder.mkdir(parents=True, exist_ok=True)
    model = ConvTasNet(
        2, n_blocks=2, n_repeats=1, bn_chan=8, hid_chan=8, skip_chan=8, n_filters=16, sample_rate=8000
    )
    # As serialize() writes it, less Lightning's version: importing that needs pkg_resources.
    saved = {
        "model_name": "ConvTasNet",
        "state_dict": model.get_state_dict(),
        "model_args": model.get_model_args(),
    }
    torch.save(saved | {"infos": {"torch_version": torch.__version__}}, folder / "pytorch_model.bin")
    return lambda x: model.eval()(x).detach()


SAVERS = {"speechbrain": save_speechbrain, "asteroid": save_asteroid}


@pytest.mark.parametrize("method", SAVERS)
def test_a_model_gives_what_its_library_gives_at_any_rate_and_keeps_the_contract(method, tmp_path):
    torch.manual_seed(0)
    theirs = SAVERS[method](tmp_path)(X[0] / X[0].abs().max())
    ours = gpusep.separate(X, 8000, method, model=tmp_path)
    assert torch.cosine_similarity(ours, theirs).abs().min() > 0.9999
    assert torch.linalg.vecdot(ours, X[0] - ours).abs().max() < 1e-4 * X[0].square().sum()  # at X[0]'s scale

    wide = gpusep.separate(resample(X[:1], 8000, 44_100), 44_100, method, model=tmp_path)
    assert wide.shape[0] == 2 and agreement_db(resample(wide, 44_100, 8000)[:, : X.shape[1]], ours) > 10
    unplugged = gpusep.separate(torch.cat([0 * X[:1], X]), 8000, method, model=tmp_path)
    assert agreement_db(unplugged, ours) > 30
    gpusep.check_method(method, model=tmp_path)


@pytest.mark.parametrize("method", SAVERS)
def test_a_model_is_built_in_single_precision_whatever_the_callers_default(method, tmp_path):
    theirs = SAVERS[method](tmp_path)(X[0] / X[0].abs().max())
    torch.set_default_dtype(torch.float64)
    try:
        ours = gpusep.separate(X, 8000, method, model=tmp_path)
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.cosine_similarity(ours, theirs).abs().min() > 0.9999


@pytest.mark.parametrize("method", SAVERS)
def test_a_sweep_stores_the_revision_and_renews_a_changed_model(method, sweep, cli):
    SAVERS[method](Path("net"))
    SAVERS[method](Path("other"))
    line = f"method={method} method.model=net,other method.beamformer=null,mvdr"
    sweep(line).ok()
    before = gpusep.load_results("out")
    assert set(before["method"]) == {method} and before["model_revision"].nunique() == 2
    SAVERS[method](Path("net"))
    assert "6 computed" in sweep(line).ok()
    assert len(set(before["model_revision"]) & set(gpusep.load_results("out")["model_revision"])) == 1
    Path("other").rename("moved")
    assert " 0 computed" in sweep(line.replace("other", "moved")).ok()

    audio.write(Path("mono.wav"), X[:1].numpy(), 16_000)
    assert "mono_2.wav" in cli(f"separate mono.wav --method {method} --set model=net --out talkers").ok()
    sweep(f"method={method} out=no").refused("method.model=NAME_OR_FOLDER")
    sweep(f"method={method} method.model=talkers out=no").refused("talkers")
    sweep(f"method={method} method.model=net scene.sources=3 out=no").refused("2 output(s), for 3 talkers")
    assert not Path("no").exists()


def test_models_are_found_by_their_names_in_the_hubs_cache(tmp_path):
    for method, save in SAVERS.items():
        repository = tmp_path / f"models--someone--{method}"
        save(repository / "snapshots" / ("1" * 40))
        (repository / "refs").mkdir()
        (repository / "refs" / "main").write_text("1" * 40)
    program = (
        "import gpusep, torch\n"
        "for m in ('speechbrain', 'asteroid'):\n"
        "    settings = {'method.model': f'someone/{m}', 'scene.duration': 0.5}\n"
        "    table = gpusep.study(None, settings, method=m, mixtures=1)\n"
        "    print(table['model_revision'][0], table['status'][0], torch.backends.cuda.matmul.allow_tf32)\n"
        "    gpusep.separate([[1.0, 0.0]], 8000, m, model=f'someone/{m}')\n"
        "try: gpusep.separate([[1.0, 0.0]], 8000, 'asteroid', model='someone/else')\n"
        "except gpusep.InputError as error: print(error)"
    )
    offline = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    *found, refusal = subprocess.check_output(
        [sys.executable, "-c", program], env=offline, text=True
    ).splitlines()
    assert found == ["1" * 40 + " ok False"] * 2 and refusal.startswith("cannot load someone/else")


def test_talkers_keep_their_outputs_from_piece_to_piece(monkeypatch, tmp_path):
    lengths = []

    def low_and_high(x):
        """Swaps its outputs, and changes their gain, at every call."""
        lengths.append(x.shape[-1])
        X = torch.fft.rfft(x)
        low = torch.fft.ifft(X * (torch.arange(X.shape[-1]) < X.shape[-1] / 2), x.shape[-1]).real * 2
        return torch.cat([low, x - low], 1).roll(len(lengths), 1) * (-3) ** (len(lengths) % 3)

    @dataclass(frozen=True, kw_only=True)
    class Fickle(Pretrained):
        name, main_file = "torch", ""
        read = staticmethod(lambda model: Network(nn.Identity(), low_and_high, 4000))

    monkeypatch.setitem(method_classes(), "torch", Fickle)
    t = torch.arange(100 * 4000, dtype=torch.float64) / 4000
    s = torch.stack(
        [(2 * np.pi * 300 * t).sin() * ((t < 20) | (t > 70)), (2 * np.pi * 1500 * t).sin()]
    ).float()
    y = gpusep.separate(s.sum(0, keepdim=True), 4000, "torch", model=tmp_path, piece_seconds=20)
    assert max(lengths) < 35 * 4000 and gpusep.score(s, y, 4000, "image_sdr")["image_sdr"].min() > 30


class Gain(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Conv1d(2, 2, 1, bias=False)

    def forward(self, x):
        return self.layer(x)


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


WEIGHTS = {"layer.weight": 3 * torch.eye(2)[..., None]}


@pytest.mark.parametrize(
    "saved",
    [
        WEIGHTS,
        {"model": WEIGHTS, "epoch": 3},
        {"state_dict": {"model.module.layer.weight": WEIGHTS["layer.weight"]}},
    ],
)
def test_a_checkpoint_is_loaded_into_a_class_or_a_copy_of_a_module(saved, tmp_path):
    torch.save(saved, tmp_path / "best.pt")
    module = Gain()
    before = module.layer.weight.clone()
    for method in (Gain, module):
        torch.testing.assert_close(gpusep.separate(X, 8000, method, checkpoint=tmp_path / "best.pt"), 3 * X)
    assert module.layer.weight.equal(before)


def test_a_checkpoint_may_be_safetensors(tmp_path):
    from safetensors.torch import save_file

    save_file(WEIGHTS, tmp_path / "model.safetensors")
    torch.testing.assert_close(
        gpusep.separate(X, 8000, Gain, checkpoint=tmp_path / "model.safetensors"), 3 * X
    )


def test_a_bad_checkpoint_stops_the_run_and_runs_no_code_and_a_new_one_renews_rows(sweep):
    Path("net.py").write_text(
        "import torch\nclass Net(torch.nn.Conv1d):\n  def __init__(self):\n    super().__init__(2, 2, 1)"
    )
    torch.save({"weight": Payload()}, "evil.pt")
    torch.save(WEIGHTS, "other.pt")
    Path("text.pt").write_text("not weights")
    for file, words in {
        "evil": "could run code",
        "other": "Missing key",
        "text": "no checkpoint",
        "no": "no file",
    }.items():
        sweep(f"method=net.py:Net method.checkpoint={file}.pt").refused(words)
    assert not Path("ran").exists() and not Path("out").exists()
    found = []
    for _ in range(2):
        torch.save(nn.Conv1d(2, 2, 1).state_dict(), "best.pt")
        assert "3 computed" in sweep("method=net.py:Net method.checkpoint=best.pt").ok()
        found.append(gpusep.load_results("out")["sdr"].tolist())
    assert found[0] != found[1] and " 0 computed" in sweep("method=net.py:Net method.checkpoint=best.pt").ok()


@pytest.mark.parametrize(
    "line", ["method=asteroid method.model=x", "method=speechbrain", "metrics=[wer]", "metrics=[dnsmos]"]
)
def test_a_missing_extra_is_named_before_any_computing(line, sweep, monkeypatch):
    monkeypatch.setattr("gpusep.errors.find_spec", lambda name: None)
    sweep(line).refused("extra: pip install '.[")
    assert not Path("out").exists()
