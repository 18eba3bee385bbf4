"""Telling each file's talker from how a folder of speech is laid out.

A wrong guess mixes people with themselves and shrinks every interval, so a doubtful layout is refused.
"""

import os
import re
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

from gpusep.errors import InputError

MANIFEST_HINT = "a manifest (speech.manifest=FILE.csv, with the columns file and talker) names the talkers"
LIBRISPEECH_UTTERANCE = r"(\d+)-\d+-0\d{3}"
WSJ_UTTERANCE = r"([0-4][0-9a-z]{2})[a-z][0-9a-z]\d[0-9a-z]{2}"
# The end of a path without its suffix. The group is the talker.
CORPORA = {
    "LibriSpeech": rf"/{LIBRISPEECH_UTTERANCE}",
    "LibriTTS": r"/(\d+)_\d+_0\d{5}_0\d{5}",
    "TIMIT": r"/([mf][a-z]{3}\d)/s[aix]\d+(?:\.wav)?",
    "WSJ": r"/(?P<wsj>[0-9a-z]{3})/(?P=wsj)[a-z][0-9a-z]{4}",
    "VCTK": r"/(p\d{3}|s5)_\d{3}(?:_mic[12])?",
    "CMU Arctic": r"/cmu_us_(\w+)_arctic/.*",
    "LJ Speech": r"/(lj)0\d\d-\d{4}",
}
IN_A_CORPUS = re.compile(f"(?:{'|'.join(CORPORA.values())})$", re.IGNORECASE)

KIND_OF_VOICE = r"(?:male|female|men|women|man|woman|high|low)s?"
OCCASION = r"(?:session|day)[-_ ]?\d+|(?:19|20)\d\d-\d\d-\d\d"
# Folders that hold several talkers.
GROUPING = (
    r"(?:train(?:ing)?|test(?:ing)?|dev|val|valid|validation|eval)(?:[-_ ].*|\d*)|tr|cv|tt|dr[1-8]"
    rf"|(?:part|disc|split|batch)[-_ ]?\d+|wavs?|flac|mp3|audio|clips|{KIND_OF_VOICE}|{OCCASION}"
)
# Words before the number of a talker, and before that of an utterance.
TALKER_WORD = rf"speaker|talker|spkr?|sp|voice|subject|person|reader|source|src|{KIND_OF_VOICE}"
UTTERANCE_WORD = r"utt(?:erance)?|sent(?:ence)?|take|rec(?:ording)?|clip|sample|file|track|audio"
DATE = r"(?:19|20)\d\d[-_.]?\d\d[-_.]?\d\d|\d\d?[-.]\d\d?[-.](?:19|20)\d\d|\d\d[01]\d[0-3]\d(?=[-_])"
NAMELESS = rf"(?:{DATE}).*|0\d\d+|voice 0\d\d|common_voice_.*|(?:new )?(?:{UTTERANCE_WORD})[-_ \d]*"
NUMBERED_TALKER = rf"((?:{TALKER_WORD})[-_ ]?(?:\d+|[a-z](?![a-z]))|[fmpstv]\d+)(?:[-_ ].*)?"
# ann_lee_03, p1688_001, spk1-utt3 and bo_2024-05-01.
NAME_AND_NUMBER = (
    r"([^\W_]+?|[^\W\d_]+?(?:[-_ ][^\W\d_]+?)+?)[-_ ]+"
    rf"(?:(?:{UTTERANCE_WORD})?[-_ ]?\(?\d+\)?|(?:{DATE})[-_ .\d]*)"
)

_fits = partial(re.fullmatch, flags=re.IGNORECASE)


def from_layout(files: list[Path]) -> dict[Path, str]:
    """By a corpus's own convention, else the first folder at which files part, else their names."""
    root = Path(os.path.commonpath([file.parent for file in files]))
    named = {file: IN_A_CORPUS.search(file.as_posix().removesuffix(file.suffix)) for file in files}
    talker_of = {file: match[match.lastindex or 0] for file, match in named.items() if match}
    rest = [file.relative_to(root) for file in files if file not in talker_of]
    by_folder = {path: folder for path in rest if (folder := _talker_folder(path))}
    loose = [path for path in rest if path not in by_folder]
    by_name = _from_names([path.stem for path in loose])
    unnumbered = [path for path in loose if by_name.get(path.stem) == path.stem]
    has_depth = any(len(file.parts) > len(root.parts) + 2 for file in files)

    doubtful = (
        [path for path in loose if path.stem not in by_name]
        or [path for path in unnumbered if not all(_fits(OCCASION, part) for part in path.parent.parts)]
        or [path for path in unnumbered if has_depth and not path.parent.parts]  # strays above the talkers
        or _numbered_within_kinds(by_folder)
    )
    if doubtful:
        some = ", ".join(path.as_posix() for path in doubtful[:3])
        raise InputError(f"cannot tell who speaks in {some} of {root}: {MANIFEST_HINT}")
    found = by_folder | {path: by_name[path.stem] for path in loose}
    return talker_of | {root / path: talker for path, talker in found.items()}


def in_mixture_name(name: str) -> list[str]:
    """The talkers of a clip that is named after its utterances, as in LibriMix and the mixtures of WSJ."""
    found = (re.fullmatch(f"{LIBRISPEECH_UTTERANCE}|{WSJ_UTTERANCE}", word) for word in name.split("_"))
    return [match[1] or match[2] for match in found if match]


def _talker_folder(path: Path) -> str | None:
    return next((folder for folder in path.parent.parts if not _fits(GROUPING, folder)), None)


def _numbered_within_kinds(by_folder: dict[Path, str]) -> list[Path]:
    """male/01/ and female/01/ are two people."""
    kinds = {
        (talker, path.parts[0]): path
        for path, talker in by_folder.items()
        if _fits(KIND_OF_VOICE, path.parts[0])
    }
    times = Counter(talker for talker, _ in kinds)
    return [path for (talker, _), path in kinds.items() if times[talker] > 1]


def _from_names(stems: list[str]) -> dict[str, str]:
    """Each name's talker, without the names that leave it in doubt."""
    stems = list(dict.fromkeys(stems))
    if len(stems) > 1 and all(matches := [re.fullmatch(WSJ_UTTERANCE, stem) for stem in stems]):
        return {match[0]: match[1] for match in matches if match}
    talker_of: dict[str, str] = {}
    families = defaultdict(set)
    for stem in stems:
        if _fits(NAMELESS, stem):
            talker_of[stem], family = stem, {""}
        elif match := _fits(NUMBERED_TALKER, stem):
            talker_of[stem], family = match[1], set()
        elif match := _fits(NAME_AND_NUMBER, stem):
            talker_of[stem], family = match[1], {_words(match[1])[0]}
        else:
            letters = re.sub(r"[\W\d_]", "", stem).casefold()
            talker_of[stem], family = stem, {_words(stem)[0], letters} - {""}
        for key in family:
            families[key].add(talker_of[stem].casefold())
    # Names that are alike, as ann1 and ann2 or ann_read and ann_free are, may be one talker's or several.
    doubtful = {talker for family in families.values() if len(family) > 1 for talker in family}
    if not doubtful and len({talker.casefold() for talker in talker_of.values()}) == len(stems):
        return {stem: stem for stem in stems}
    first_spelling = {talker.casefold(): talker for talker in reversed(talker_of.values())}
    return {
        stem: first_spelling[t.casefold()] for stem, t in talker_of.items() if t.casefold() not in doubtful
    }


def _words(name: str) -> list[str]:
    return re.split(r"[-_ ]+", name.casefold())
