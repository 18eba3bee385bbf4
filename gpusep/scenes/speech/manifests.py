"""Tables that name each file's talker, and perhaps its text: a user's own, or Common Voice's."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpusep.errors import InputError
from gpusep.io.spreadsheet import NoHeaderError, folded, read_rows

COLUMNS, COMMON_VOICE_COLUMNS = ("file", "talker"), ("path", "client_id")
TEXT_COLUMNS = ("text", "transcript", "sentence")
OWN_NAMES = ("talkers.csv", "manifest.csv")


def manifest_of(folder: Path, files: list[Path]) -> Path | None:
    """The table that lies with these files, if any does."""
    if own := [file for file in sorted(folder.iterdir()) if file.name.lower() in OWN_NAMES]:
        return own[0]
    clips = sorted({file.parent for file in files})
    languages = [one.parent for one in clips if one.name == "clips" and any(one.parent.glob("*.tsv"))]
    if len(languages) > 1:
        raise InputError(f"{folder} holds several sets of Common Voice: {', '.join(map(str, languages))}")
    if languages and not (languages[0] / "validated.tsv").is_file():
        tables = ", ".join(table.name for table in sorted(languages[0].glob("*.tsv")))
        raise InputError(f"{languages[0]} has no validated.tsv: give one of {tables} as speech.manifest")
    return languages[0] / "validated.tsv" if languages else None


def from_manifest(manifest: Path, folder: Path, files: list[Path]) -> dict[Path, str]:
    talker_of: dict[Path, str] = {}
    first_spelling: dict[str, str] = {}
    for where, file, (name, talker) in _listed(manifest, folder, files):
        if not talker:
            raise InputError(f"{where}: {name!r} has no talker")
        talker = first_spelling.setdefault(_plain(talker), talker)
        if talker_of.setdefault(file, talker) != talker:
            raise InputError(f"{where}: {name!r} is listed under two talkers")
    if not talker_of:
        raise InputError(f"{manifest} lists no files")
    return talker_of


def texts_in(manifest: Path, folder: Path, files: list[Path]) -> dict[Path, str]:
    for column in TEXT_COLUMNS:
        with suppress(NoHeaderError):
            rows = _listed(manifest, folder, files, column)
            return {file: " ".join(text.split()) for _, file, (*_, text) in rows if text}
    return {}


def _listed(
    manifest: Path, folder: Path, files: list[Path], *more: str
) -> Iterator[tuple[str, Path, list[str]]]:
    """Each row's place, the file that it names, and its cells."""
    by_spelling: dict[str, list[Path]] = {}
    for file in files:
        for spelling in {str(file), file.relative_to(folder).as_posix(), file.name}:
            by_spelling.setdefault(_plain(spelling), []).append(file)
    for number, row in _rows(manifest, more).items():
        name, *_ = cells = list(row.values())
        where, matches = f"{manifest}, row {number}", by_spelling.get(_plain(name), [])
        matches = [file for file in matches if file == folder / name] or matches
        if len(matches) != 1:
            raise InputError(f"{where}: {len(matches)} files in {folder} match {name!r}")
        yield where, matches[0], cells


def _rows(manifest: Path, more: tuple[str, ...]) -> dict[int, dict[str, str]]:
    prose = more[0] if more else None
    try:
        return read_rows(manifest, COLUMNS + more, prose=prose)
    except NoHeaderError as error:
        try:  # its sentences have quotes that never close
            return read_rows(manifest, COMMON_VOICE_COLUMNS + more, is_a_row_a_line=True, prose=prose)
        except NoHeaderError:
            raise NoHeaderError(f"{error}, or Common Voice's {' and '.join(COMMON_VOICE_COLUMNS)}") from None


def _plain(text: str) -> str:
    return folded(text).replace("\\", "/").removeprefix("./")
