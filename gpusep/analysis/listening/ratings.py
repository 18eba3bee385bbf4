"""Reading listeners' ratings, however they were saved."""

import re
from pathlib import Path

from gpusep.analysis.listening.stimuli import read_key
from gpusep.errors import InputError
from gpusep.io.spreadsheet import NoHeaderError, folded, read_rows
from gpusep.store.folder import KEY_FILE, ResultFolder

COLUMNS = ("listener", "stimulus", "rating")
RATING = re.compile(r"([1-5])([.,]0*)?")
OUR_TABLES = ("results", "anova", "means", "repeated_measures")  # too large to look through for nothing
MOS_FILES = ("mos.csv", "mos.tex")


def read_ratings(folder: ResultFolder) -> dict[tuple[str, str], int]:
    """By listener and stimulus. A file that was saved twice counts once."""
    key = read_key(folder)
    found: dict[tuple[str, str], tuple[int, str]] = {}
    for path in _csv_files(folder.path):
        try:
            rows = read_rows(path, COLUMNS)
        except NoHeaderError:
            if "rating" in str(path.relative_to(folder.path)).lower():
                raise
            continue  # some other table of the user's
        if path == folder.path / MOS_FILES[0]:
            raise InputError(f"{path} holds ratings, and the report would write over it: rename it")
        for number, row in rows.items():
            where = f"{path}, row {number}"
            listener, stimulus = folded(row["listener"].lstrip("'")), folded(row["stimulus"])
            if not (match := RATING.fullmatch(folded(row["rating"]))):
                raise InputError(f"{where}: a rating is a whole number from 1 to 5, got {row['rating']!r}")
            if not listener:
                raise InputError(f"{where}: the listener has no name")
            if stimulus not in key:
                raise InputError(f"{where}: stimulus {row['stimulus']!r} is not in this folder's {KEY_FILE}")
            rating, first = found.setdefault((listener, stimulus), (int(match[1]), where))
            if rating != int(match[1]):
                raise InputError(f"{where}: {row['listener']} gave this stimulus {rating} in {first}")
    return {rated: rating for rated, (rating, _) in found.items()}


def is_our_mos_table(folder: Path) -> bool:
    path = folder / MOS_FILES[0]
    return path.is_file() and b'"listeners"' in path.read_bytes().partition(b"\n")[0]


def _csv_files(root: Path) -> list[Path]:
    files = [*root.glob("*"), *root.glob("ratings/**/*"), *root.glob("listen/**/*")]
    tables = (file for file in files if file.suffix.lower() in (".csv", ".tsv") and file.name[0] != ".")
    return sorted(file for file in tables if not (file.parent == root and file.stem in OUR_TABLES))
