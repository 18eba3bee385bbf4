"""Trains a small mask network on simulated rooms, then compares it with `auto`, with and without MVDR.

    python examples/mask_network.py SPEECH_FOLDER --minutes 10 --out runs/mask_network

It trains on the `dev` half of the talkers and rooms, and is scored on the `test` half.
"""

import argparse
import time
from pathlib import Path

import torch
from torch import Tensor, nn

import gpusep

RATE, NFFT, HOP = 8000, 512, 128
BINS = NFFT // 2 + 1
SCENE = {"scene": "sms_wsj", "scene.sample_rate": RATE}


class MaskNetwork(nn.Module):
    """A BLSTM hears microphone 0 and the phase differences to the others, and masks each talker."""

    def __init__(self, mics: int = 6, talkers: int = 2, width: int = 192) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.Linear((2 * mics - 1) * BINS, width), nn.LayerNorm(width))
        self.lstm = nn.LSTM(width, width, num_layers=2, batch_first=True, bidirectional=True)
        self.masks = nn.Linear(2 * width, talkers * BINS)

    def forward(self, mixture: Tensor) -> Tensor:
        """``(batch, mic, sample)`` to ``(batch, talker, sample)``."""
        window = torch.hann_window(NFFT, device=mixture.device)
        X = torch.stft(mixture.flatten(0, 1), NFFT, HOP, window=window, return_complex=True)
        X = X.unflatten(0, mixture.shape[:2])
        magnitude = X[:, :1].abs()
        level = (magnitude / magnitude.mean((2, 3), keepdim=True).clamp_min(1e-12) + 1e-2).log()
        phases = (X[:, 1:] * X[:, :1].conj()).sgn()
        features = torch.cat([level, phases.real, phases.imag], 1).flatten(1, 2).mT
        hidden, _ = self.lstm(self.project(features))
        masks = self.masks(hidden).mT.unflatten(1, (-1, BINS)).softmax(1)
        talkers = torch.istft(
            (masks * X[:, :1]).flatten(0, 1), NFFT, HOP, window=window, length=mixture.shape[-1]
        )
        return talkers.unflatten(0, masks.shape[:2])


def train(speech: Path, minutes: float, steps: int | None, device: str) -> MaskNetwork:
    torch.manual_seed(0)
    network = MaskNetwork().to(device)
    optimiser = torch.optim.AdamW(network.parameters(), lr=1e-3)
    settings = SCENE | {"scene.duration": 2, "speech.path": speech, "speech.split": "dev"}
    start, losses = time.monotonic(), []
    for step, batch in enumerate(gpusep.mixtures(settings, batch_size=8, device=device), 1):
        loss = -gpusep.score(batch.reference, network(batch.mixture), RATE, "si_sdr")["si_sdr"].nanmean()
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 5)
        optimiser.step()
        losses.append(loss.item())
        done = step / steps if steps else (time.monotonic() - start) / (60 * minutes)
        optimiser.param_groups[0]["lr"] = 1e-3 * (1 - done)
        if step % 100 == 0 or done >= 1:
            print(f"step {step}: loss {sum(losses) / len(losses):.2f} dB", flush=True)
            losses.clear()
        if done >= 1:
            break
    return network


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("speech", type=Path)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--steps", type=int, help="train for so many, and not by the clock")
    parser.add_argument("--mixtures", type=int, default=100, help="to test on")
    parser.add_argument("--out", type=Path, default=Path("runs/mask_network"))
    arguments = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = train(arguments.speech, arguments.minutes, arguments.steps, device)
    arguments.out.mkdir(parents=True, exist_ok=True)
    torch.save(network.state_dict(), checkpoint := arguments.out / "weights.pt")
    table = gpusep.study(
        {"method": ["unprocessed", MaskNetwork, "auto"], "method.beamformer": [None, "mvdr"]},
        SCENE | {"speech.path": arguments.speech, "speech.split": "test", "method.checkpoint": checkpoint},
        metrics=["si_sdr_gain", "sdr"],
        mixtures=arguments.mixtures,
        out=arguments.out / "study",
    )
    print(gpusep.summarise(table, "si_sdr_gain")[["method", "beamformer", "mean", "low", "high"]])
