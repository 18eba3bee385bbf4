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

    @staticmethod
    def read(model: Model) -> Network:
        from asteroid.models import BaseModel

        of_a_recipe = Path(model.name, "best_model.pth")
        saved = read_checkpoint(of_a_recipe if of_a_recipe.is_file() else file_of(model, Asteroid.main_file))
        module = BaseModel.from_pretrained(saved)
        if "sample_rate" not in saved["model_args"]:
            raise InputError(f"{model.name} does not say its rate: add sample_rate to its model_args")
        return Network(module, module.forward_wav, round(module.sample_rate), module.in_channels)
