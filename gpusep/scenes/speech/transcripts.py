"""What is said in each file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from gpusep.io.files import state_of
from gpusep.io.spreadsheet import read_text
from gpusep.scenes.speech.corpora import Speech
from gpusep.scenes.speech.manifests import texts_in

BESIDE = (".normalized.txt", ".txt", ".TXT")  # LibriTTS's, anyone's and TIMIT's
TIMIT_SPAN = re.compile(r"^0 \d{4,} ")
# A line of each corpus's list of utterances.
LIBRISPEECH = r"(?P<name>\S+) (?P<text>.*)"
CMU_ARCTIC = r'\( ?(?P<name>\S+) "(?P<text>.*)" ?\)'
LJ_SPEECH = r"(?P<name>LJ[-\d]+)\|(?:.*\|)?(?P<text>.*)"  # the last column has numbers written out
WSJ = r"(?P<text>.*) \((?P<name>\w+)\)"
WSJ_MARKS = re.compile(r"\[[^]]*\]|\\[^\w']?|[<>*:!~]")  # noises, spoken punctuation's signs, and delivery


@dataclass(frozen=True)
class Transcript:
    text: str
    file: Path


@dataclass(frozen=True)
class Transcripts:
    speech: Speech

    def of(self, audio: Path) -> Transcript | None:
        return self._listed.get(audio) or transcript_near(audio)

    @cached_property
    def _listed(self) -> dict[Path, Transcript]:
        manifest, files = self.speech.manifest_and_files()
        if manifest is None:
            return {}
        texts = texts_in(manifest, self.speech.folder(), files)
        return {audio: Transcript(text, manifest) for audio, text in texts.items()}


def transcript_near(audio: Path) -> Transcript | None:
    """From a text file of the same name, or from where its corpus keeps it."""
    for file in _own_files(audio):
        if file.is_file():
            return Transcript(TIMIT_SPAN.sub("", " ".join(read_text(file).split())), file)
    for file, line in (
        (audio.with_name(f"{audio.stem.rpartition('-')[0]}.trans.txt"), LIBRISPEECH),
        (audio.parent.parent / "etc" / "txt.done.data", CMU_ARCTIC),
        (audio.parent.parent / "metadata.csv", LJ_SPEECH),
        (audio.with_name(f"{audio.stem[:6]}00.{'DOT' if audio.suffix.isupper() else 'dot'}"), WSJ),
    ):
        if file.is_file() and (text := _listed_in(file, line, state_of(file)).get(audio.stem.lower())):
            return Transcript(text, file)
    return None


def _own_files(audio: Path) -> Iterator[Path]:
    yield from (audio.with_name(audio.stem + ending) for ending in BESIDE)
    if twice := re.fullmatch(r"(.*)\.wav", audio.stem, re.IGNORECASE):  # TIMIT, converted: SA1.WAV.wav
        yield from _own_files(audio.with_stem(twice[1]))
    if vctk := re.fullmatch(r"(([ps]\d+)_\d{3})(?:_mic[12])?", audio.stem):
        yield audio.parent.parent.parent / "txt" / vctk[2] / f"{vctk[1]}.txt"


@lru_cache(maxsize=1024)
def _listed_in(file: Path, line: str, state: object) -> dict[str, str]:
    found = (re.fullmatch(line, " ".join(one.split())) for one in read_text(file).splitlines())
    texts = {match["name"].lower(): match["text"] for match in found if match}
    return {k: " ".join(WSJ_MARKS.sub("", v).split()) for k, v in texts.items()} if line == WSJ else texts
