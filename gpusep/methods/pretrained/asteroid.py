"""Models that Asteroid (Pariente et al., 2020) has serialised: Conv-TasNet, DPRNN, FaSNet and the rest."""

from dataclasses import dataclass
from pathlib import Path

from gpusep.errors import InputError
from gpusep.io.checkpoints import read_checkpoint
from gpusep.io.models import Model, file_of
from gpusep.methods.pretrained.base import Network, Pretrained


@dataclass(frozen=True, kw_only=True)
class Asteroid(Pretrained):
    name = "asteroid"
    main_file = "pytorch_model.bin"

    def named(self) -> str:
        """Of a recipe's folder, one file: the rest changes whenever the model is evaluated."""
        name = super().named()
        files = (Path(name, file) for file in ("best_model.pth", self.main_file))
        return next((str(file) for file in files if file.is_file()), name)

    @staticmethod
    def read(model: Model) -> Network:
        from asteroid.models import BaseModel

        saved = read_checkpoint(file_of(model, Asteroid.main_file))
        module = BaseModel.from_pretrained(saved)
        if "sample_rate" not in saved["model_args"]:
            raise InputError(f"{model.name} does not say its rate: add sample_rate to its model_args")
        return Network(module, module.forward_wav, round(module.sample_rate), module.in_channels)
