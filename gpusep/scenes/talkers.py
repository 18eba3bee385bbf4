"""Telling each file's talker from how a folder of speech is laid out.

A wrong guess mixes people with themselves and shrinks every interval, so a doubtful layout is refused.
"""

import os
import re
from collections import Counter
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

KIND_OF_VOICE = r"male|female|men|women|man|woman|high|low"
# Folders that hold several talkers.
GROUPING = re.compile(
    r"(?:train(?:ing)?|test(?:ing)?|dev|val|valid|validation|eval)(?:[-_ ].*|\d*)|tr|cv|tt|dr[1-8]"
    rf"|(?:session|day|part|disc|split|batch)[-_ ]?\d+|(?:{KIND_OF_VOICE})s?|wavs?|flac|mp3|audio|clips"
    r"|(?:19|20)\d\d-\d\d-\d\d",
    re.IGNORECASE,
)
NUMBERS_TALKERS = re.compile(rf"speaker|talker|spk|voice|subject|[fmpst]|{KIND_OF_VOICE}", re.IGNORECASE)
NUMBERS_UTTERANCES = (
    r"utt(?:erance)?|sent(?:ence)?|take|rec(?:ording)?|clip|sample|file|track|audio|common_voice_\w+"
)
DATE = re.compile(r"(?:19|20)\d\d(?:[-_.]\d\d[-_.]\d\d|\d{4})(?!\d)|\d\d?[-.]\d\d?[-.](?:19|20)\d\d(?!\d)")
# ann_lee_03, p1688_001, spk1-utt3 and ann2.
NUMBERED = re.compile(
    rf"(?P<who>[^\W_]+?|[^\W\d_]+?(?:[-_ ][^\W\d_]+?)+?)[-_ ]+(?:{NUMBERS_UTTERANCES})?[-_ ]?\(?\d[-\d_ .)]*"
    r"|(?P<stem>[^\W\d_]*)\d+",
    re.IGNORECASE,
)


def from_layout(files: list[Path]) -> dict[Path, str]:
    """By a corpus's own convention, else the first folder at which files part, else their names."""
    named = {file: IN_A_CORPUS.search(file.as_posix().removesuffix(file.suffix)) for file in files}
    talker_of = {file: match[match.lastindex or 0] for file, match in named.items() if match}
    root = Path(os.path.commonpath([file.parent for file in files]))
    folders = {file: _talker_folder(file.relative_to(root)) for file in files if file not in talker_of}
    talker_of |= {file: folder for file, folder in folders.items() if folder}
    loose = [file for file in files if file not in talker_of]
    by_name = _from_names([file.stem for file in loose])
    if by_name is None or (len(set(by_name.values())) == len(loose) and len({f.parent for f in loose}) > 1):
        some = ", ".join(file.relative_to(root).as_posix() for file in loose[:3])
        raise InputError(f"cannot tell who speaks in {some} and the rest of {root}: {MANIFEST_HINT}")
    return talker_of | {file: by_name[file.stem] for file in loose}


def in_mixture_name(name: str) -> list[str]:
    """The talkers of a clip that is named after its utterances, as in LibriMix and the mixtures of WSJ."""
    found = (re.fullmatch(f"{LIBRISPEECH_UTTERANCE}|{WSJ_UTTERANCE}", word) for word in name.split("_"))
    return [match[1] or match[2] for match in found if match]


def _talker_folder(path: Path) -> str | None:
    return next((folder for folder in path.parent.parts if not GROUPING.fullmatch(folder)), None)


def _from_names(stems: list[str]) -> dict[str, str] | None:
    """Each name's talker, or None where the names leave that in doubt."""
    stems = list(dict.fromkeys(stems))
    if len(stems) > 1 and all(match := [re.fullmatch(WSJ_UTTERANCE, stem) for stem in stems]):
        return {found[0]: found[1] for found in match if found}
    talker_of, unexplained = {}, Counter[str]()
    for stem in stems:
        parts = NUMBERED.fullmatch(stem)
        who = (parts["who"] or parts["stem"]) if parts else re.split(r"[-_ ]", stem)[0]
        is_an_utterance = DATE.match(stem) or re.fullmatch(
            rf"(?:{NUMBERS_UTTERANCES})|0\d\d+", who or stem, re.I
        )
        talker_of[stem] = stem
        if is_an_utterance:
            unexplained[""] += 1
        elif parts and NUMBERS_TALKERS.fullmatch(who):
            talker_of[stem] = re.split(r"(?<=\d)[-_ ]", stem)[0]
        elif parts and parts["who"]:
            talker_of[stem] = who
        elif who:
            unexplained[who.casefold()] += 1
    if max(unexplained.values(), default=0) > 1:
        return None
    shared = Counter(who.casefold() for who in talker_of.values())
    first_spelling = {who.casefold(): who for who in reversed(talker_of.values())}
    if max(shared.values(), default=0) < 2:  # a file for each talker
        return {stem: stem for stem in stems}
    return {stem: first_spelling[who.casefold()] for stem, who in talker_of.items()}
