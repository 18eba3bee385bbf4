"""Run the commands of docs/first-study.md, and put what they print between the page's marks.

Run it as ``python -m scripts.make_first_study``. It also keeps the scores, from which the tests
write the findings again.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import gpusep

ROOT = Path(__file__).parents[1]
PAGE, SCORES = ROOT / "docs" / "first-study.md", ROOT / "tests" / "first_study.csv"
KEPT = ["cell", "method", "mics", "stage", "final", "mixture", "source", "talker", "layout", "status", "sdr"]


def commands(page: Path) -> list[list[str]]:
    """The arguments of each gpusep command in the page's shell blocks."""
    code = "".join(re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.DOTALL)).replace("\\\n", "")
    return [shlex.split(line, comments=True) for line in re.findall(r"^gpusep (.*)", code, re.MULTILINE)]


def run(words: list[str], folder: str) -> str:
    command = [sys.executable, "-m", "gpusep", *words]
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def place_of(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<=<!-- {name} -->\n).*?(?=\n<!-- end -->)", re.DOTALL)


def excerpts(ran: str, reported: str, out: Path) -> dict[str, str]:
    """What the page shows, by the name of its mark."""
    tabular = re.search(
        r"\\begin{tabular}.*?\\end{tabular}", (out / "paper_table.tex").read_text(), re.DOTALL
    )
    return {
        "run": f"```text\n{ran}```",
        "findings": "\n".join(f"> {line}" for line in reported.splitlines() if line.startswith("- ")),
        "table": f"```latex\n{tabular[0]}\n```",
    }


def main() -> None:
    text = PAGE.read_text("utf-8")
    with TemporaryDirectory() as folder:
        ran, reported = (run(words, folder) for words in commands(PAGE))
        out = Path(folder, "runs", "array")
        for name, shown in excerpts(ran, reported, out).items():
            start, stop = place_of(name).search(text).span()
            text = text[:start] + shown + text[stop:]
        gpusep.load_results(out)[KEPT].to_csv(SCORES, index=False)
    PAGE.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
