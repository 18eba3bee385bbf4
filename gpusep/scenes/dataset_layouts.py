"""Finding the mixtures and references of a data set, as it is distributed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path

from gpusep.errors import InputError
from gpusep.io import audio

# wsj0-2mix, LibriMix, WHAM! and WHAMR!
MIX_FOLDER = re.compile(r"mix(_clean|_both|_single)?(_anechoic|_reverb)?", re.IGNORECASE)
SMS_WSJ_MIXTURES = "observation"
SMS_WSJ_REFERENCES = [
    ("image", ("speech_image",)),
    ("image", ("early", "tail")),
    ("early", ("early",)),
    ("dry", ("speech_source",)),
]
DEEPEST_SET = 5  # folders below the one that is given
CHOICES_NAMED = 8

Sources = list[tuple[Path, ...]]  # for each source, the files that add up to it


@dataclass(frozen=True)
class Clip:
    name: str
    mixture: Path
    references: dict[str, Sources]  # by their kind, as the key `reference` names it

    @property
    def sources(self) -> int:
        return len(next(iter(self.references.values())))

    def files(self, kind: str) -> list[Path]:
        return [self.mixture, *(file for parts in self.references.get(kind, ()) for file in parts)]


def clips_in(path: Path) -> tuple[Path, list[Clip]]:
    """The folder that holds all of a set's files, and its clips. ``path`` is at or above its mixtures."""
    if not path.is_dir():
        raise InputError(f"{path} is not a folder")
    folders = list(_mixture_folders(path, DEEPEST_SET))
    if not folders:
        raise InputError(f"{path} must hold the folders mix, s1, s2, ..., or a layout of docs/data.md")
    if len(folders) > 1:
        names = [folder.relative_to(path).as_posix() for folder in folders]
        more = f" and {len(names) - CHOICES_NAMED} more" * (len(names) > CHOICES_NAMED)
        raise InputError(
            f"{path} holds several sets of mixtures: add one of {', '.join(names[:CHOICES_NAMED])}{more} "
            "to scene.path"
        )
    (folder,) = folders
    if SMS_WSJ_MIXTURES in (folder.name, folder.parent.name):
        return _sms_wsj(folder)
    return _side_by_side(folder) if _has_sources_beside(folder) else _sisec(folder)


def _mixture_folders(folder: Path, depth: int) -> Iterator[Path]:
    if _has_sources_beside(folder) or folder.parent.name == SMS_WSJ_MIXTURES:
        yield folder
        return
    inside = sorted(child for child in folder.glob("[!.]*/"))
    if sets := [child for child in inside if _has_sources_beside(child) or child.name == SMS_WSJ_MIXTURES]:
        yield from (found for child in sets for found in _mixture_folders(child, 1))
    elif any(folder.glob("*_sim_1.*")) or (folder.name == SMS_WSJ_MIXTURES and not inside):
        yield folder
    elif depth:
        yield from (found for child in inside for found in _mixture_folders(child, depth - 1))


def _has_sources_beside(folder: Path) -> bool:
    return bool(MIX_FOLDER.fullmatch(folder.name)) and any(folder.parent.glob("[sS]1*/"))


def _side_by_side(mix: Path) -> tuple[Path, list[Clip]]:
    """mix/a.wav, s1/a.wav and s2/a.wav. WHAMR! has each twice: in its room, and by the direct path alone."""
    beside = {child.name.lower(): child for child in mix.parent.glob("*/")}
    room = "".join(re.findall("_anechoic|_reverb", mix.name.lower()))
    most = 1 if "single" in mix.name.lower() else None

    def sources(suffix: str) -> dict[str, dict[str, Path]]:
        names = list(takewhile(beside.__contains__, (f"s{n}{suffix}" for n in count(1))))[:most]
        return {name: audio.by_name(beside[name]) for name in names}

    kinds = {"image": sources(room)} | ({"direct": sources("_anechoic")} if room else {})
    if not kinds["image"]:
        raise InputError(f"{mix} has no references in s1{room}/ beside it")
    clips = []
    for name, mixture in audio.by_name(mix).items():
        for folder in (f for some in kinds.values() for f, files in some.items() if name not in files):
            raise InputError(f"{mixture} has no reference in {folder}/")
        references: dict[str, Sources] = {
            kind: [(files[name],) for files in some.values()] for kind, some in kinds.items() if some
        }
        clips.append(Clip(name, mixture, references))
    return mix.parent, clips


def _sms_wsj(observation: Path) -> tuple[Path, list[Clip]]:
    """observation/test_eval92/a.wav, with early/test_eval92/a_0.wav, a_1.wav, and so on."""
    root, subset = (
        (observation.parent, "")
        if observation.name == SMS_WSJ_MIXTURES
        else (observation.parents[1], observation.name)
    )
    kinds = {
        kind: parts for kind, parts in SMS_WSJ_REFERENCES if all((root / p / subset).is_dir() for p in parts)
    }
    if not kinds:
        raise InputError(f"{observation} has no references: {root} lacks early/ and tail/")
    files = {part: audio.by_name(root / part / subset) for parts in kinds.values() for part in parts}
    clips = []
    for name, mixture in audio.by_name(observation).items():
        numbered = (f"{name}_{n}" for n in count())
        names = list(takewhile(lambda one: any(one in some for some in files.values()), numbered)) or [
            f"{name}_0"
        ]
        for part, one in ((part, one) for part in files for one in names if one not in files[part]):
            raise InputError(f"{mixture} has no reference {one} in {part}/")
        references = {
            kind: [tuple(files[p][one] for p in parts) for one in names] for kind, parts in kinds.items()
        }
        clips.append(Clip(name, mixture, references))
    return root, clips


def _sisec(folder: Path) -> tuple[Path, list[Clip]]:
    """a_mix.wav, a_sim_1.wav and a_sim_2.wav, in one folder."""
    files, clips = audio.by_name(folder), []
    for name in (stem.removesuffix("_mix") for stem in files if stem.endswith("_mix")):
        images: Sources = [
            (files[s],) for s in takewhile(files.__contains__, (f"{name}_sim_{n}" for n in count(1)))
        ]
        if not images:
            raise InputError(f"{files[f'{name}_mix']} has no reference {name}_sim_1 beside it")
        clips.append(Clip(name, files[f"{name}_mix"], {"image": images}))
    if not clips:
        raise InputError(f"{folder} has sources NAME_sim_1, but no mixture NAME_mix")
    return folder, clips
