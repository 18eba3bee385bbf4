"""Every scene by name: which space it has, and the defaults that make it what it is."""

from dataclasses import dataclass
from typing import Any

from gpusep.scenes.acoustics.free_field import FreeField
from gpusep.scenes.acoustics.measured import MeasuredRoom
from gpusep.scenes.acoustics.shoebox import Shoebox
from gpusep.scenes.dataset import Dataset
from gpusep.scenes.mixed import MixedScene
from gpusep.scenes.scene import Scene

# What the published recipes share.
PUBLISHED: dict[str, Any] = {
    "sample_rate": 8000,
    "duration": 10.0,
    "absorption": "sabine",
    "layouts": "each",
    "min_separation": 0.0,
    "angle_range": (0.0, 360.0),
    "level_db": (0.0, 5.0),
}
ANY_OFFICE = ((5.0, 10.0), (5.0, 10.0), (3.0, 4.0))


@dataclass(frozen=True, init=False)
class Anechoic(MixedScene):
    name = "anechoic"
    version = 2
    usual = {"duration": 3.0}

    space: FreeField


@dataclass(frozen=True, init=False)
class Measured(MixedScene):
    name = "measured"
    version = 3

    space: MeasuredRoom


@dataclass(frozen=True, init=False)
class Room(MixedScene):
    name = "room"
    version = 2
    usual = {"sample_rate": 10_000}

    space: Shoebox


class SmsWsj(Room):
    """Drude, Heitkaemper, Boeddeker and Haeb-Umbach (2019)."""

    name = "sms_wsj"
    gives_way = {"spacing": ("pickup",), "centre": ("size", "from_middle")}
    usual_mics = 6
    usual = PUBLISHED | {
        "size": ((7.8, 8.2), (5.8, 6.2), (2.8, 3.2)),
        "rt60": (0.2, 0.5),
        "array": "circle",
        "radius": 0.1,
        "spacing": 0.05,  # for one who asks for a line
        "tilt": 3.6,
        "centre": ((3.8, 4.2), (2.8, 3.2), (1.3, 1.7)),
        "distance": (1.0, 2.0),
        "level_draw": "talkers",
        "overlap": (0.5, 1.0),
        "noise_db": (-30.0, -20.0),
    }


class SpatialWsj(Room):
    """Wang, Le Roux and Hershey (2018)."""

    name = "spatial_wsj"
    gives_way = {"spacing": ("pickup",)}
    usual_mics = 8
    usual = PUBLISHED | {
        "size": ANY_OFFICE,
        "rt60": (0.2, 0.6),
        "array": "ball",
        "radius": (0.075, 0.125),
        "spacing": 0.05,
        "from_middle": ((-0.2, 0.2), (-0.2, 0.2), (1.0, 2.0)),
        "region": "square",
        "distance": (0.5, 1.5),
        "min_gap": 1.0,
        "talker_height": (1.5, 2.0),
    }


class Whamr(Room):
    """Maciejewski, Wichern, McQuinn and Le Roux (2020), at its medium reverberation."""

    name = "whamr"
    gives_way = {"spacing": ("pickup",)}
    usual_mics = 2
    usual = PUBLISHED | {
        "size": ANY_OFFICE,
        "rt60": (0.2, 0.6),
        "spacing": (0.15, 0.17),
        "from_middle": ((-0.2, 0.2), (-0.2, 0.2), (0.9, 1.8)),
        "distance": (0.66, 2.0),
        "talker_height": (0.9, 1.8),
        "noise": "babble",  # in place of its recordings of cafés and bars
        "noise_db": (-3.0, 6.0),
        "noise_against": "loudest",
    }


SCENES: dict[str, type[Scene]] = {
    kind.name: kind for kind in (Room, Anechoic, Measured, Dataset, SmsWsj, SpatialWsj, Whamr)
}
