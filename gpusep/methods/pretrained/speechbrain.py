"""Separators in the form that SpeechBrain (Ravanelli et al., 2021) publishes, such as SepFormer."""

import os
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from gpusep.errors import InputError
from gpusep.io.models import Model
from gpusep.methods.pretrained.base import Network, Pretrained

# Importing it would change these of torch's flags, for the whole process.
QUIRKS = "allow_tf32,disable_jit_profiling,disable_cudnn_benchmarking"


@dataclass(frozen=True, kw_only=True)
class SpeechBrain(Pretrained):
    name = "speechbrain"
    main_file = "hyperparams.yaml"

    @staticmethod
    def read(model: Model) -> Network:
        if Path(model.name).is_file():
            raise InputError(f"{model.name} is a file: give the folder that holds {SpeechBrain.main_file}")
        from unittest.mock import patch

        with patch.dict(os.environ, SB_DISABLE_QUIRKS=QUIRKS):
            from speechbrain.inference.separation import SepformerSeparation
            from speechbrain.utils.fetching import FetchConfig

        module = SepformerSeparation.from_hparams(
            model.name, fetch_config=FetchConfig(revision=model.commit), run_opts={"device": "cpu"}
        )

        def separate(x: Tensor) -> Tensor:
            module.device = x.device  # where it sends its input
            return module.separate_batch(x[:, 0]).mT

        return Network(module, separate, module.hparams.sample_rate)
