"""DNSMOS P.835 (Reddy, Gopal and Cutler, 2022): a network's prediction of listeners' ratings, from 1 to 5.

The network, its windows and its calibration are those of Microsoft's ``speechmos``.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from importlib.metadata import version
from importlib.resources import files
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpusep.errors import require_extra
from gpusep.io.models import Model, loading
from gpusep.metrics.declaration import Metric
from gpusep.metrics.judges import judged
from gpusep.metrics.scorer import Match
from gpusep.runtime.threads import OUR_THREADS

RATE = 16_000


@cache
def _predictor(threads: int) -> Any:
    """Without the package's second network, for P.808, whose features take 20 s to compile at first use."""
    import onnxruntime
    from speechmos.dnsmos import DNSMOS

    class P835(DNSMOS):
        def __init__(self) -> None:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads
            network = files("speechmos") / "dnsmos_models" / "sig_bak_ovr.onnx"
            self.onnx_sess = onnxruntime.InferenceSession(network.read_bytes(), options)
            self.p808_onnx_sess = SimpleNamespace(run=lambda *_: [[[np.nan]]])

        def audio_melspec(self, audio: np.ndarray) -> np.ndarray:
            return np.empty((0, 0))

    return partial(P835().__call__, fs=RATE, is_personalized_MOS=False)


@cache
def _model() -> Model:
    with loading("speechmos"):
        _predictor(1)
    return Model("speechmos", version("speechmos"))


def _predictions(signals: np.ndarray) -> list[Any]:
    at_once = min(len(signals), cores := torch.get_num_threads())
    with ThreadPoolExecutor(at_once, OUR_THREADS) as threads:
        return list(threads.map(_predictor(cores // at_once), signals))


def _predicted(match: Match, scale: str) -> Tensor:
    found = judged(_predictions, _model(), RATE, match.estimate, match.truth)
    values = [float(one[scale]) if one else torch.nan for one in found]
    return match.order.new_tensor(values, dtype=torch.float64).view(match.order.shape)


def _declared(name: str, label: str, scale: str, **rest: Any) -> Metric:
    return Metric(
        name,
        label,
        higher_is_better=True,
        needs=(),
        on_host=True,
        compute=partial(_predicted, scale=scale),
        model=_model,
        require=partial(require_extra, "dnsmos", f"the metric {name}", "speechmos", "onnxruntime", "librosa"),
        why_missing="the network gave no number",
        caution="DNSMOS is a model's prediction of what listeners would say: nobody listened.",
        **rest,
    )


DNSMOS = _declared("dnsmos", "predicted MOS", "ovrl_mos", rank=13, plot_rank=2)
DNSMOS_SIG = _declared("dnsmos_sig", "predicted MOS of the speech", "sig_mos", rank=14)
DNSMOS_BAK = _declared("dnsmos_bak", "predicted MOS of the background", "bak_mos", rank=15)
