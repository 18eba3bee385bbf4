"""What the studies share: running gpusep, and writing tables with the commands that made them."""

import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd

import gpusep
from scripts.markdown import markdown

RESULTS = Path(__file__).parents[2] / "results"
LIBRISPEECH = "LibriSpeech train-clean-100 (Panayotov, Chen, Povey and Khudanpur, 2015; CC BY 4.0)"
CREDITS = {
    "$DATA/speech": f"is the first 10 s of one utterance from each of 48 talkers of {LIBRISPEECH}.",
    "$DATA/transcribed": "is five whole utterances, with their text, from each of 19 talkers of "
    f"{LIBRISPEECH}.",
    "$DATA/rooms": "holds the Surrey binaural room impulse responses (Hummersone, Mason and Brookes, 2010; "
    "Institute of Sound Recording; MIT licence).",
}
HARDWARE = "Times are from two cores of an AMD EPYC (Zen 3)."


class Study:
    def __init__(self, name: str, data: Path, runs: Path, only: list[str] | None) -> None:
        self.name, self.data, self.runs, self.only = name, data, runs, only
        self.folder = RESULTS / name
        self.folder.mkdir(parents=True, exist_ok=True)
        self.commands: list[str] = []
        self.text: list[str] = []
        self.has_times = False

    def run(self, out: str, overrides: str, speech: str = "speech.path=$DATA/speech") -> None:
        words = ["run", "-m", *overrides.split(), *speech.split(), f"out=$RUNS/{out}"]
        self.commands.append(" ".join(["gpusep", *words]))
        if self.only is None or out in self.only:
            self._gpusep(
                *(w.replace("$DATA", str(self.data)).replace("$RUNS", str(self.runs)) for w in words)
            )

    def load(self, out: str) -> pd.DataFrame:
        return gpusep.load_results(self.runs / out)

    def say(self, text: str) -> None:
        self.text.append(text)

    def csv(self, name: str, table: pd.DataFrame) -> None:
        self.has_times |= "seconds" in table
        table.to_csv(self.folder / f"{name}.csv", index=False, float_format="%.5g")

    def table(self, name: str, title: str, table: pd.DataFrame, note: str = "", show: bool = True) -> None:
        self.csv(name, table)
        self.say(f"## {title}\n\n{f'{note} ' if note else ''}[CSV]({name}.csv)")
        if show:
            self.say(markdown(table))

    def figures(self, out: str, **captions: str) -> None:
        """Copies figures from the folder's report."""
        self._gpusep("report", str(self.runs / out))
        for figure, caption in captions.items():
            name = f"{out}_{figure}.png"
            shutil.copy(self.runs / out / "figures" / f"{figure}.png", self.folder / name)
            self.say(f"![{caption}]({name})\n\n{caption}")

    def finish(self) -> None:
        commands = "\n".join(self.commands)
        self.say(f"## Commands\n\n`scripts/results $DATA {self.name}` writes this folder from:")
        self.say(f"```sh\n{commands}\n```")
        notes = [f"`{folder}` {credit}" for folder, credit in CREDITS.items() if folder in commands]
        self.say(" ".join([*notes, HARDWARE] if self.has_times else notes))
        (self.folder / "README.md").write_text("\n\n".join(self.text) + "\n")

    def _gpusep(self, *words: str) -> None:
        subprocess.run([sys.executable, "-m", "gpusep", *words], check=True)


def listed(subsets: list) -> str:
    """Lists of microphones, as the levels of a sweep."""
    return ",".join(f"[{','.join(map(str, subset))}]" for subset in subsets)


def microphones(means: pd.DataFrame) -> pd.Series:
    return means["use_mics"].astype(str).str.count(",") + 1


def with_margins(means: pd.DataFrame, rows: list[str], columns: str) -> pd.DataFrame:
    """A wide table of each mean and half the width of its interval."""
    text = [
        f"{mean:.1f} ± {high - mean:.1f}" for mean, high in zip(means["mean"], means["high"], strict=True)
    ]
    return means.assign(text=text).pivot(index=rows, columns=columns, values="text").reset_index()
