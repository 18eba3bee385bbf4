"""Tables in LaTeX that need only ``booktabs``, cut into pieces that fit the page."""

from collections.abc import Iterator, Sequence
from math import ceil
from typing import NamedTuple

# In ems of \footnotesize: the text of an A4 article, and one column of two.
PAGE, COLUMN = 38.0, 23.5
MOST_LINES = 40
GAP = 1.0  # between columns
LABELS_SHARE = 0.5  # of the width, at most
NARROWEST = 4.0  # that a label is wrapped to
BOLD = 1.16
# The most that Computer Modern takes, in ems.
WIDTHS = (
    dict.fromkeys("ABCDEFGHKLNOPQRTUVXYw&#+=<>±×", 0.8)
    | dict.fromkeys("0123456789aceogz", 0.5)
    | dict.fromkeys("bdhknpquvxySJ_", 0.56)
    | dict.fromkeys("frstjI()-", 0.4)
    | dict.fromkeys("il.,:;[]! '", 0.34)
    | {"−": 0.8}
)
ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # after \\, these would begin its argument
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " "}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"×": r"$\times$", "±": r"$\pm$", "−": "$-$", "Δ": r"$\Delta$", "†": r"\dag{}"}
)


class Cell(NamedTuple):
    text: str
    is_bold: bool = False
    mark: str = ""  # raised, and hanging into the gap so that the figures stay in line

    @property
    def width(self) -> float:
        return _width(self.text) * (BOLD if self.is_bold else 1)


Grid = Sequence[Sequence[Cell]]  # rows


def tabulars(header: Grid, body: Grid, labels: int, is_number: Sequence[bool], width: float = PAGE) -> str:
    """As many as it takes. Each repeats the header and the first ``labels`` columns."""
    natural = [max(row[k].width for row in (*header, *body)) for k in range(len(is_number))]
    shrink = min(1, LABELS_SHARE * width / (sum(natural[:labels]) or 1))
    widths = [max(one * shrink, min(one, NARROWEST)) for one in natural[:labels]]
    room = width - sum(widths) - GAP * labels - GAP / 2  # the last for a mark
    widths += [min(one, room) for one in natural[labels:]]
    pieces = []
    for others in _runs(range(labels, len(widths)), [one + GAP for one in widths], room + GAP):
        columns = [*range(labels), *others]
        alignment = "".join("r" if is_number[k] else "l" for k in columns)
        lines = [max(_lines(row[k], widths[k]) for k in columns) for row in body]
        head, rows = (
            [" & ".join(_cell(row[k], widths[k]) for k in columns) + r" \\" for row in grid]
            for grid in (header, body)
        )
        for some in _runs(range(len(rows)), lines, MOST_LINES):
            begin, end = rf"\noindent\begin{{tabular}}{{@{{}}{alignment}@{{}}}}", r"\end{tabular}\par\medskip"
            pieces += [begin, r"\toprule", *head, r"\midrule", *(rows[k] for k in some), r"\bottomrule", end]
    return "\n".join(pieces)


def for_page_or_column(header: Grid, body: Grid, labels: int, is_number: Sequence[bool]) -> str:
    """TeX chooses, by the width of the line that it is set in."""
    wide, narrow = (tabulars(header, body, labels, is_number, width) for width in (PAGE, COLUMN))
    if wide == narrow:
        return wide
    return f"\\ifdim\\linewidth>{PAGE:g}em % on a page\n{wide}\n\\else % in a column\n{narrow}\n\\fi"


def small(*parts: str) -> str:
    """In the size that the widths are for. It is no float, so that it can go into the user's own."""
    return "\n".join([rf"{{\footnotesize\setlength{{\tabcolsep}}{{{GAP / 2:g}em}}", *parts, "}", ""])


def paragraph(text: str) -> str:
    return rf"{{\raggedright {_breakable(text, COLUMN)}\par}}"


def _runs(items: range, sizes: Sequence[float], most: float) -> Iterator[list[int]]:
    """Neighbours whose sizes add up to no more than ``most``."""
    run: list[int] = []
    for item in items:
        if run and sum(sizes[k] for k in (*run, item)) > most:
            yield run
            run = []
        run.append(item)
    yield run


def _width(text: str) -> float:
    return sum(WIDTHS.get(character, 1.03) for character in text)


def _lines(cell: Cell, width: float) -> int:
    return 1 if cell.width <= width else ceil(2 * cell.width / width)  # a ragged line is at least half full


def _cell(cell: Cell, width: float) -> str:
    wraps = cell.width > width
    text = _breakable(cell.text, width) if wraps else cell.text.translate(ESCAPES)
    text = rf"\textbf{{{text}}}" if cell.is_bold else text
    text += rf"\rlap{{\textsuperscript{{{cell.mark.translate(ESCAPES)}}}}}" if cell.mark else ""
    return rf"\parbox[t]{{{width:.1f}em}}{{\raggedright {text}\strut}}" if wraps else text


def _breakable(text: str, width: float) -> str:
    """A word that is longer than the line, such as a path, may break anywhere."""
    return " ".join(
        (r"\allowbreak{}" if _width(word) > width else "").join(c.translate(ESCAPES) for c in word)
        for word in text.split()
    )
