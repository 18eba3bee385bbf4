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
    return UNSEEN.sub(
        "", str(from_bytes(path.read_bytes(), cp_isolation=ENCODINGS, threshold=1).best() or "")
    )


def read_rows(
    path: Path, columns: tuple[str, ...], is_a_row_a_line: bool = False
) -> dict[int, dict[str, str]]:
    """The named columns of each row that is not empty, by row number.

    The header is the first row that names them all, in any letter case and with any separator.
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
                return {
                    number: {name: (row + [""] * len(names))[names.index(name)] for name in columns}
                    for number, row in rows
                    if any(row) and row != header
                }
    raise NoHeaderError(f"{path} has no header row with the columns {', '.join(columns)}")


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
