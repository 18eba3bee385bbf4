"""CSV files that people edit or open in a spreadsheet."""

import csv
import io
import re
import unicodedata
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
from charset_normalizer import from_bytes

from gpusep.errors import InputError
from gpusep.io.files import atomically

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
UNSEEN = re.compile(r"\x1b\[[\d;]*m|[\x00\u200b\ufeff]")  # would make two names of one
FORMULA = r"\s*[=+\-@]"


class NoHeaderError(InputError):
    """The file is not the table that was looked for."""


def read_text(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    if (text := from_bytes(path.read_bytes(), cp_isolation=ENCODINGS, threshold=1).best()) is None:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252: save it as UTF-8")
    return UNSEEN.sub("", str(text))


def read_rows(
    path: Path, columns: tuple[str, ...], is_a_row_a_line: bool = False, prose: str | None = None
) -> dict[int, dict[str, str]]:
    """The named columns of each row that is not empty, by row number.

    The header is the first row that names them all, in any letter case and with any separator.
    ``prose`` is a column of free text, in which people leave separators unquoted.
    """
    text = read_text(path)
    # With the wrong separator, a stray quote can make one cell of the whole file.
    lines = io.StringIO(_as_a_name(text), newline=None)
    headers = "".join(line for line in lines if all(column in line for column in columns))
    for separator in (separator for separator in ",;\t|" if separator in headers):
        parse = partial(csv.reader, delimiter=separator, skipinitialspace=True)
        lines = io.StringIO(text, newline=None)
        reader = (next(parse([line])) for line in lines) if is_a_row_a_line else parse(lines)
        rows = enumerate(([cell.strip() for cell in row] for row in reader), start=1)
        for _, header in rows:
            names = list(map(_as_a_name, header))
            if set(columns) <= set(names):
                found = {}
                for number, row in ((number, row) for number, row in rows if any(row) and row != header):
                    row = _whole(row, names, separator, prose, f"{path}, row {number}")
                    found[number] = {name: row[names.index(name)] for name in columns}
                return found
    raise NoHeaderError(f"{path} has no header row with the columns {', '.join(columns)}")


def _whole(row: list[str], names: list[str], separator: str, prose: str | None, where: str) -> list[str]:
    """With a cell for each name, unless its text has run into other cells or rows."""
    like_a_row = rf"\n[^\s{separator}]+(?:[{separator}][^\n{separator}]*){{{len(names) - 1}}}"
    if any(re.search(like_a_row, cell) for cell in row):
        raise InputError(
            f"{where}: a quotation mark opens here and takes in the next row: close or remove it"
        )
    if prose and any(row[len(names) :]):
        if names[-1] != prose:
            raise InputError(f"{where} has more cells than the header: put its {prose} in quotation marks")
        return [*row[: len(names) - 1], f"{separator} ".join(filter(None, row[len(names) - 1 :]))]
    return row + [""] * len(names)


def _as_a_name(text: str) -> str:
    return text.lower().replace(" ", "_")


def folded(name: str) -> str:
    """One spelling for a name, whatever its letter case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    table = table.copy(deep=False)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        text = table[name].astype("string")
        table[name] = text.mask(text.str.match(FORMULA, na=False), "'" + text)
    return table


def write_csv(table: pd.DataFrame, path: Path) -> None:
    with atomically(path) as unfinished:
        pyarrow.csv.write_csv(pa.Table.from_pandas(as_text(table), preserve_index=False), unfinished)
