"""What is said in each file."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from gpusep.io.files import state_of
from gpusep.io.spreadsheet import read_text
from gpusep.scenes.speech.corpora import Speech
from gpusep.scenes.speech.manifests import texts_in

BESIDE = (".normalized.txt", ".txt", ".TXT")  # LibriTTS's, anyone's and TIMIT's
TIMIT_SPAN = re.compile(r"^0 \d{4,} ")


@dataclass(frozen=True)
class Transcript:
    text: str
    file: Path


@dataclass(frozen=True)
class Transcripts:
    speech: Speech

    def of(self, audio: Path) -> Transcript | None:
        """From the manifest, a text file of the same name, or LibriSpeech's list for the chapter."""
        if audio in self._listed:
            return self._listed[audio]
        for file in (audio.with_name(audio.stem + ending) for ending in BESIDE):
            if file.is_file():
                return Transcript(TIMIT_SPAN.sub("", " ".join(read_text(file).split())), file)
        chapter = audio.with_name(f"{audio.stem.rpartition('-')[0]}.trans.txt")
        text = chapter.is_file() and _lines(chapter, state_of(chapter)).get(audio.stem)
        return Transcript(text, chapter) if text else None

    @cached_property
    def _listed(self) -> dict[Path, Transcript]:
        manifest, files = self.speech.manifest_and_files()
        if manifest is None:
            return {}
        texts = texts_in(manifest, self.speech.folder(), files)
        return {audio: Transcript(text, manifest) for audio, text in texts.items()}


@lru_cache(maxsize=1024)
def _lines(chapter: Path, state: object) -> dict[str, str]:
    lines = (line.split() for line in read_text(chapter).splitlines())
    return {words[0]: " ".join(words[1:]) for words in lines if words}
