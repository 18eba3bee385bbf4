"""Where speech comes from, and which talker each file belongs to."""

import shutil
import tarfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal

from gpusep.errors import InputError, one_line
from gpusep.io import audio
from gpusep.io.files import absolute, cache_folder
from gpusep.io.locks import holding
from gpusep.options import Options
from gpusep.scenes.speech.manifests import from_manifest, manifest_of
from gpusep.scenes.speech.talkers import from_layout


@dataclass(frozen=True, kw_only=True)
class Speech(Options):
    """Any folder tree of audio."""

    group = "speech"
    name: ClassVar[str] = "folder"
    version: ClassVar[int] = 1  # raised whenever the same files give other excerpts

    path: str | None = None
    manifest: str | None = None
    split: Literal["all", "dev", "test"] = "all"
    excerpts: Literal["fill", "utterances"] = "fill"

    def locations(self) -> tuple[str, ...]:
        return "path", "manifest", "subset", "voices"

    def resolve(self) -> "Speech":
        return replace(self, path=absolute(self.path), manifest=absolute(self.manifest))

    @property
    def label(self) -> str:
        return self.folder().name if self.name == "folder" else self.name

    def folder(self) -> Path:
        if self.path is None and self.manifest is None:
            raise InputError("speech=folder needs speech.path=DIR")
        return Path(self.path) if self.path else Path(str(self.manifest)).parent

    def manifest_and_files(self) -> tuple[Path | None, list[Path]]:
        files = audio.find(self.folder())
        return Path(self.manifest) if self.manifest else manifest_of(self.folder(), files), files

    def talker_of(self) -> dict[Path, str]:
        manifest, files = self.manifest_and_files()
        return from_manifest(manifest, self.folder(), files) if manifest else from_layout(files)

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
        return Path(__file__).parents[1] / "demo_voices"


@dataclass(frozen=True, kw_only=True)
class Corpus(Speech):
    """A corpus of ``torchaudio.datasets``: downloaded to the cache, or found under ``path``."""

    dataset: ClassVar[str]  # torchaudio's name for it

    def resolve(self) -> Speech:
        if self.manifest:
            raise InputError(f"speech={self.name} knows its talkers: speech.manifest goes with speech=folder")
        return super().resolve()

    def folder(self) -> Path:
        return Path(self.path) if self.path else cache_folder()

    def manifest_and_files(self) -> tuple[None, list[Path]]:
        return None, []

    def fetched(self, part: str, place: str, archive: str) -> Path:
        """The folder of one part. It and its archive are given from the corpus's root."""
        root = self.folder()
        if self.path is None and ((root / archive).exists() or not (root / place).is_dir()):
            with holding(root / ".download.lock"):
                self._download(part, place, archive)
        if not (root / place).is_dir():
            raise InputError(f"cannot get {self.name} {part}: there is no folder {root / place}")
        return root / place

    def _download(self, part: str, place: str, archive: str) -> None:
        """Unpacks out of sight, and moves the whole into place.

        torchaudio itself unpacks in place and leaves its archive, so a folder beside one may be unfinished.
        """
        import torchaudio.datasets

        root = self.folder()
        if (root / place).is_dir() and not (root / archive).exists():
            return  # another run has just done it
        staging = root / f".unpacking-{part}"
        shutil.rmtree(staging / place, ignore_errors=True)
        for folder in (staging / archive, root / archive, root / place):
            folder.parent.mkdir(parents=True, exist_ok=True)
        if (root / archive).exists():
            shutil.rmtree(root / place, ignore_errors=True)
            (root / archive).rename(staging / archive)
        try:
            getattr(torchaudio.datasets, self.dataset)(staging, part, download=True)
        except (OSError, RuntimeError, ValueError, EOFError, tarfile.TarError) as error:
            if not isinstance(error, OSError):  # the archive itself is at fault
                shutil.rmtree(staging)
            raise InputError(f"cannot get {self.name} {part}: {one_line(error)}") from error
        (staging / place).rename(root / place)
        shutil.rmtree(staging)


@dataclass(frozen=True, kw_only=True)
class LibriSpeech(Corpus):
    name = "librispeech"
    dataset = "LIBRISPEECH"

    subset: str = "dev-clean"

    def talker_of(self) -> dict[Path, str]:
        folder = self.fetched(self.subset, f"LibriSpeech/{self.subset}", f"{self.subset}.tar.gz")
        return from_layout(audio.find(folder))


@dataclass(frozen=True, kw_only=True)
class CmuArctic(Corpus):
    name = "cmu_arctic"
    dataset = "CMUARCTIC"

    voices: tuple[str, ...] = ("aew", "awb", "axb", "bdl", "clb", "eey", "jmk", "ljm", "rms", "slt")

    def talker_of(self) -> dict[Path, str]:
        talker_of: dict[Path, str] = {}
        for voice in self.voices:
            place = f"ARCTIC/cmu_us_{voice}_arctic"
            talker_of |= dict.fromkeys(
                audio.find(self.fetched(voice, place, f"{place}.tar.bz2") / "wav"), voice
            )
        return talker_of


SPEECH = {kind.name: kind for kind in (Demo, Speech, LibriSpeech, CmuArctic)}
