"""The CUDA tests and benchmarks, for an image with only torch, torchaudio, pandas and pytest.

    python -m scripts.benchmarks.cuda [tests rooms sweeps methods peers]

torchiva, fast_bss_eval and whole sweeps are timed too, where what they need is installed.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from itertools import product
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

import gpusep
from gpusep.testing import example_images
from scripts.benchmarks.page import Rows, publish
from scripts.benchmarks.timing import command, race

RATE, SCORED = 16_000, 3


def material(count: int, length: int) -> tuple[Tensor, Tensor]:
    """Mixtures and their sources. Each is shifted in time, so that no two are the same."""
    images = example_images(length=length).cuda()
    images = torch.stack([images[k % len(images)].roll(37 * k, -1) for k in range(count)])
    return images.sum(1), images[:, :, 0].contiguous()


def sdr(s: Tensor, y: Tensor) -> float:
    return float(gpusep.score(s[:SCORED], y[:SCORED], RATE)["sdr"].mean())


def timed(*runners: Callable[[], Tensor]) -> list[tuple[float, Tensor]]:
    for run in runners:
        run()  # compiling kernels takes longer than the warm-up that a race allows
    return race(*runners)


def methods() -> Rows:
    def row(name: str, rate: int, count: int, **options: object) -> dict[str, object]:
        x, s = material(count, 5 * rate)
        separate = partial(gpusep.separate, sample_rate=rate, method=name, **options)
        (one, _), (many, y) = timed(partial(separate, x[:1]), partial(separate, x))
        return {
            "method": "WPE" if "wpe" in options else name,
            "ms for one": 1000 * one,
            "batch": count,
            "mixtures a second": round(count / many),
            "SDR": sdr(s, y),
            "SDR on a CPU": sdr(s, separate(x[:SCORED].cpu())),
        }

    for count in (250, 1000):
        yield row("multistage", 10_000, count)
    for name in ("auxiva", "ilrma", "fastmnmf", "cacgmm", "auto", "fastica", "jade", "sobi"):
        yield row(name, RATE, 250)
    for name in ("fdica", "vica", "ebs", "ebs_refined"):
        yield row(name, RATE, 250, spacing=0.01)
    yield row("unprocessed", RATE, 250, wpe=True)


def peers() -> Rows:
    from torchiva.models import LaplaceModel

    from scripts.benchmarks.torch_peers import fast_bss_eval_sdr, torchiva_iss

    for count, seconds in ((1, 1), (1, 5), (1, 60), (32, 5), (32, 60), (1000, 5)):
        x, s = material(count, seconds * RATE)
        size = {"mixtures": count, "s": seconds}
        ours, theirs = timed(
            partial(gpusep.separate, x, RATE, "auxiva"), partial(torchiva_iss, x, LaplaceModel, 2048, 30)
        )
        y = ours[1]
        yield {"job": "auxiva", **size, **_beside(count, *((t, sdr(s, z)) for t, z in (ours, theirs)))}

        ours, theirs = timed(
            partial(lambda s, y: gpusep.score(s, y, RATE)["sdr"], s, y),
            partial(fast_bss_eval_sdr, s.double(), y.double()),
        )
        scored = ((t, float(values[:SCORED].mean())) for t, values in (ours, theirs))
        yield {"job": "BSS Eval", **size, **_beside(count, *scored)}


def _beside(count: int, ours: tuple[float, float], theirs: tuple[float, float]) -> dict[str, object]:
    return {
        "ms": 1000 * ours[0] / count,
        "peer's ms": 1000 * theirs[0] / count,
        "times faster": theirs[0] / ours[0],
        "SDR": ours[1],
        "peer's SDR": theirs[1],
    }


def rooms() -> Rows:
    """Two talkers and six microphones in 8 × 6 × 3 m at RT60 0.5 s, each room with its own positions."""
    size, generator = torch.tensor([8.0, 6.0, 3.0]), torch.Generator().manual_seed(0)
    for count, absorption in product((1, 1000), ("sabine", "fitted")):
        talkers = size * (0.1 + 0.2 * torch.rand(count, 2, 3, generator=generator))
        mics = size / 2 + 0.2 * torch.rand(count, 6, 3, generator=generator)
        simulate = partial(gpusep.room_responses, size.cuda(), talkers, mics, RATE, rt60=0.5)
        ((seconds, _),) = race(partial(simulate, absorption=absorption))
        yield {"rooms": count, "absorption": absorption, "rooms a second": round(count / seconds)}


def sweeps() -> Rows:
    study = "method=auxiva scene.rt60=0.2 scene.sample_rate=16000 metrics=[sdr,sir,sar]"
    array = "scene=sms_wsj method=auto metrics=[sdr]"
    for overrides in (
        *(f"mixtures={count}" for count in (1, 2000, 20_000)),
        f"{study} mixtures=2000",
        *(f"{array} mixtures={count}" for count in (1, 1332)),
    ):
        with TemporaryDirectory() as out:
            seconds, megabytes = command("run", *overrides.split(), "device=cuda", f"out={out}")
            table = gpusep.load_results(out)
        yield {
            "gpusep run": f"`{overrides}`",
            "s": seconds,
            "host MB": round(megabytes),
            "GPU MB": round(table["peak_memory_mb"].max()),
            "SDR": table["sdr"].mean(),
        }


PARTS = {part.__name__: part for part in (rooms, sweeps, methods, peers)}
NEEDS = {"sweeps": ("hydra", "av", "pyroomacoustics"), "peers": ("torchiva", "fast_bss_eval")}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=["tests", *PARTS])
    wanted = parser.parse_args().parts or ["tests", *PARTS]
    if not torch.cuda.is_available():
        sys.exit("torch finds no GPU")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {time.strftime('%F')}", flush=True)
    for name in wanted:
        if name == "tests":
            subprocess.run([sys.executable, "-m", "pytest", "-q", "tests/test_cuda.py"], check=True)
        elif lacking := [package for package in NEEDS.get(name, ()) if not find_spec(package)]:
            print(f"{name} is left out: it needs {', '.join(lacking)}")
        else:
            publish(f"cuda {name}", PARTS[name]())
