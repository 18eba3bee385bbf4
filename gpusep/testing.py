"""What every separator must keep to, as checks that a user can run on a method of their own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from gpusep.api import separate
from gpusep.dsp.elementwise import energy
from gpusep.dsp.fft import irfft_
from gpusep.dsp.steering import delay_matrix, plane_wave_delays
from gpusep.dsp.stft import Stft
from gpusep.errors import one_line
from gpusep.methods.user import UserMethod, method_from
from gpusep.runtime.precision import computing

SAMPLE_RATE = 8_000
SPACING = 0.02
SAME_DB = 40  # how closely two results must agree: rounding may flip a few units of a mask


@dataclass(frozen=True)
class Trial:
    """A method, and the images ``(batch, source, mic, sample)`` of some distinct mixtures."""

    method: str | Callable[..., Any]
    options: dict[str, Any]
    images: Tensor

    def __call__(self, images: Tensor, mixture: Tensor | None = None) -> Tensor:
        mixture = images.sum(-3) if mixture is None else mixture
        sources = images.shape[-3]
        return separate(mixture, SAMPLE_RATE, self.method, sources, images=images, **self.options)


def keeps_shape_and_length(run: Trial) -> None:
    batch, sources = run.images.shape[:2]
    may_add_spares = issubclass(method_from(run.method), UserMethod)
    for length in (run.images.shape[-1], 4001, 100):
        y = run(run.images[..., :length])
        outputs = max(sources, y.shape[1]) if may_add_spares else sources
        _require(y.shape == (batch, outputs, length), f"{length} samples gave {tuple(y.shape)}")
        _require(bool(y.isfinite().all()), f"{length} samples gave NaN or infinity")


def leaves_its_input_alone(run: Trial) -> None:
    mixture = run.images.sum(1)
    run(run.images, mixture)
    _require(torch.equal(mixture, run.images.sum(1)), "the mixture was changed")


def repeats_itself(run: Trial) -> None:
    _require_same(run(run.images), run(run.images), "a second call")


def alone_equals_batched_equals_reordered(run: Trial) -> None:
    batched = run(run.images)
    _require_same(batched, torch.stack([run(one) for one in run.images]), "a mixture alone")
    _require_same(batched, run(run.images.roll(1, 0)).roll(-1, 0), "a reordered batch")


def ignores_gain(run: Trial) -> None:
    gains = run.images.new_tensor([1e-5, 1e4, 0.3])[:, None, None]
    _require_same(run(run.images), run(run.images * gains[..., None]) / gains, "a gain of 1e-5 to 1e4")


def keeps_silence_finite(run: Trial) -> None:
    images = run.images.clone()
    images[0], images[1, ..., 2000:9000] = 0, 0
    y = run(images)
    _require(bool(y.isfinite().all()), "silence gave NaN or infinity")
    _require_same(run(run.images)[2:], y[2:], "silence elsewhere in the batch")


def agrees_on_cuda(run: Trial) -> None:
    y = run(run.images.cuda())
    _require(y.is_cuda, "the result left the GPU")
    _require_same(run(run.images), y.cpu(), "CUDA")


CHECKS = (
    keeps_shape_and_length,
    leaves_its_input_alone,
    repeats_itself,
    alone_equals_batched_equals_reordered,
    ignores_gain,
    keeps_silence_finite,
    agrees_on_cuda,
)


def check_method(method: str | Callable[..., Any], **options: Any) -> list[str]:
    """Test a method against the contract that every built-in one keeps.

    It is run on three mixtures of two noise sources, ``(channel, sample)`` = ``(2, 16000)`` at 8 kHz. It
    must keep the length, leave its input alone and stay finite on silence. Its result must be the same, to
    40 dB, on a second call, anywhere in a batch, at any input gain from 1e-5 to 1e4, and on a GPU.

    Args:
        method: A name, function or module, as for ``separate``.
        options: The method's own.

    Returns:
        The names of the checks that ran. Without a GPU, that of CUDA is not among them.

    Raises:
        AssertionError: With a line for each check that failed.

    Example:
        >>> gpusep.check_method(lambda mixture: mixture)[:3]
        ['keeps_shape_and_length', 'leaves_its_input_alone', 'repeats_itself']
    """
    trial, failures = trial_of(method, **options), []
    checks = [c for c in CHECKS if c is not agrees_on_cuda or torch.cuda.is_available()]
    for check in checks:
        try:
            check(trial)
        except Exception as error:
            failures.append(f"{check.__name__}: {one_line(error).removeprefix('AssertionError: ')}")
    _require(not failures, "\n".join(failures))
    return [check.__name__ for check in checks]


def trial_of(method: str | Callable[..., Any], **options: Any) -> Trial:
    kind = method_from(method)
    known = {"spacing": SPACING} if "spacing" in kind.names() else {}
    spacing = 0 if kind.counts_sources else SPACING  # it assumes one point
    return Trial(method, known | options, example_images(spacing))


@computing()
def example_images(spacing: float = SPACING, length: int = 16_000) -> Tensor:
    """Bursts of noise, sparse in time and frequency as speech is, from two directions."""
    random, stft = torch.Generator().manual_seed(0), Stft(256, 256, 64)
    S = stft.forward(torch.randn(3, 2, length, generator=random))
    in_time = interpolate(torch.rand(3, 2, 24, generator=random) ** 4, S.shape[-1], mode="linear")
    in_bands = interpolate(torch.rand(3, 2, 16, 24, generator=random) ** 2, S.shape[-2:], mode="bilinear")
    sources = torch.fft.rfft(stft.inverse(S * in_bands * in_time.unsqueeze(2), length))
    cosines = torch.tensor([[0.8, -0.5], [-0.7, 0.4], [0.1, 0.9]])
    H = delay_matrix(plane_wave_delays(cosines, 2, spacing), torch.fft.rfftfreq(length, 1 / SAMPLE_RATE))
    H[:, 1] *= 1 + (0.05 if spacing else 0.5) * cosines[..., None]
    return irfft_(H.transpose(1, 2) * sources.unsqueeze(2), length)


def _require(holds: bool, complaint: str) -> None:
    if not holds:
        raise AssertionError(complaint)


def _require_same(expected: Tensor, found: Tensor, what: str) -> None:
    error, size = energy(found - expected).sum(-1), energy(expected).sum(-1)
    worst = float(10 * (size / error).nan_to_num(torch.inf).log10().min())
    _require(bool((error <= size * 10 ** (-SAME_DB / 10)).all()), f"{what} agrees to only {worst:.0f} dB")
