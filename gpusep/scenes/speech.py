"""Where speech comes from, and which talker each file belongs to."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal

from gpusep.errors import InputError, one_line
from gpusep.io import audio
from gpusep.io.files import absolute, cache_folder
from gpusep.io.spreadsheet import folded, read_rows
from gpusep.options import Options

LIBRISPEECH_NAME = re.compile(r"(\d+)-\d+-\d+")
MANIFEST_NAMES = ("talkers.csv", "manifest.csv")


@dataclass(frozen=True, kw_only=True)
class Speech(Options):
    """Any folder tree of audio."""

    group = "speech"
    name: ClassVar[str] = "folder"
    version: ClassVar[int] = 1  # raised whenever the same files give other excerpts
    locations = ("path", "manifest", "subset", "voices")

    path: str | None = None
    manifest: str | None = None
    split: Literal["all", "dev", "test"] = "all"

    def resolve(self) -> "Speech":
        return replace(self, path=absolute(self.path), manifest=absolute(self.manifest))

    @property
    def label(self) -> str:
        return self.folder().name if self.name == "folder" else self.name

    def folder(self) -> Path:
        if self.path is None and self.manifest is None:
            raise InputError("speech=folder needs speech.path=DIR")
        return Path(self.path) if self.path else Path(str(self.manifest)).parent

    def talker_of(self) -> dict[Path, str]:
        folder = self.folder()
        files = audio.find(folder)
        beside = (file for file in sorted(folder.iterdir()) if file.name.lower() in MANIFEST_NAMES)
        manifest = Path(self.manifest) if self.manifest else next(beside, None)
        return _from_manifest(manifest, folder, files) if manifest else _from_layout(files)

    def talkers(self, talker_of: dict[Path, str] | None = None) -> dict[str, list[Path]]:
        """Each talker's files. Talkers alternate between `dev` and `test` in order of name."""
        files: dict[str, list[Path]] = {}
        for file, talker in sorted((talker_of or self.talker_of()).items()):
            files.setdefault(talker, []).append(file)
        part = {"all": slice(None), "dev": slice(0, None, 2), "test": slice(1, None, 2)}
        return {talker: files[talker] for talker in sorted(files)[part[self.split]]}


@dataclass(frozen=True, kw_only=True)
class Demo(Speech):
    """Twelve synthetic voices that ship with gpusep."""

    name = "demo"

    def resolve(self) -> Speech:
        return Speech(**self.values()).resolve() if self.path or self.manifest else self

    def folder(self) -> Path:
        return Path(__file__).with_name("demo_voices")


@dataclass(frozen=True, kw_only=True)
class Corpus(Speech):
    """A corpus of ``torchaudio.datasets``: downloaded to the cache, or found under ``path``."""

    def folder(self) -> Path:
        return Path(self.path) if self.path else cache_folder()

    def fetch(self, dataset: str, part: str) -> None:
        import torchaudio.datasets

        try:
            if self.path is None:
                self.folder().mkdir(parents=True, exist_ok=True)
            getattr(torchaudio.datasets, dataset)(self.folder(), part, download=self.path is None)
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(f"cannot get {self.name} {part}: {one_line(error)}") from error


@dataclass(frozen=True, kw_only=True)
class LibriSpeech(Corpus):
    name = "librispeech"

    subset: str = "dev-clean"

    def talker_of(self) -> dict[Path, str]:
        self.fetch("LIBRISPEECH", self.subset)
        return _from_layout(audio.find(self.folder() / "LibriSpeech" / self.subset))


@dataclass(frozen=True, kw_only=True)
class CmuArctic(Corpus):
    name = "cmu_arctic"

    voices: tuple[str, ...] = ("aew", "awb", "axb", "bdl", "clb", "eey", "jmk", "ljm", "rms", "slt")

    def talker_of(self) -> dict[Path, str]:
        talker_of: dict[Path, str] = {}
        for voice in self.voices:
            self.fetch("CMUARCTIC", voice)
            files = audio.find(self.folder() / "ARCTIC" / f"cmu_us_{voice}_arctic" / "wav")
            talker_of |= dict.fromkeys(files, voice)
        return talker_of


SPEECH = {kind.name: kind for kind in (Demo, Speech, LibriSpeech, CmuArctic)}


def _from_layout(files: list[Path]) -> dict[Path, str]:
    """LibriSpeech's file names, else the first folder at which files part, else the file."""
    root = os.path.commonpath([file.parent for file in files])

    def talker(file: Path) -> str:
        if match := LIBRISPEECH_NAME.fullmatch(file.stem):
            return match[1]
        return file.relative_to(root).with_suffix("").parts[0]

    return {file: talker(file) for file in files}


def _from_manifest(manifest: Path, folder: Path, files: list[Path]) -> dict[Path, str]:
    by_spelling: dict[str, list[Path]] = {}
    for file in files:
        for spelling in {str(file), file.relative_to(folder).as_posix(), file.name}:
            by_spelling.setdefault(_plain(spelling), []).append(file)

    talker_of: dict[Path, str] = {}
    first_spelling: dict[str, str] = {}
    for number, row in read_rows(manifest, ("file", "talker")).items():
        where, matches = f"{manifest}, row {number}", by_spelling.get(_plain(row["file"]), [])
        matches = [file for file in matches if file == folder / row["file"]] or matches
        if len(matches) != 1:
            raise InputError(f"{where}: {len(matches)} files in {folder} match {row['file']!r}")
        if not row["talker"]:
            raise InputError(f"{where}: {row['file']!r} has no talker")
        talker = first_spelling.setdefault(_plain(row["talker"]), row["talker"])
        if talker_of.setdefault(matches[0], talker) != talker:
            raise InputError(f"{where}: {row['file']!r} is listed under two talkers")
    return talker_of


def _plain(text: str) -> str:
    return folded(text).replace("\\", "/").removeprefix("./")
