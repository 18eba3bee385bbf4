"""The files beside a report, which its page holds too, so that it can be sent alone."""

import gzip
import io
import json
from contextlib import suppress
from dataclasses import dataclass
from mimetypes import guess_type
from pathlib import Path

import pandas as pd

from gpusep.analysis.drawing import Drawing
from gpusep.analysis.listening.ratings import MOS_FILES, is_our_mos_table
from gpusep.analysis.pages import data_uri
from gpusep.io.files import atomically, content_digest, write_json
from gpusep.io.spreadsheet import write_csv
from gpusep.store.shard import DAMAGE

RECORD = ".report-files.json"
LARGEST_HELD = 1_000_000  # bytes of one file in the page; a larger one is compressed, or else left out
LARGEST_COMPRESSED = 10 * LARGEST_HELD  # above this, it is not worth trying


@dataclass(frozen=True)
class Download:
    name: str
    uri: str | None  # None if it is too large for the page


class Downloads:
    def __init__(self, folder: Path) -> None:
        self.folder, self.written, self.set_aside = folder, list[str](), list[Path]()
        self.earlier: dict[str, str] = {}  # the digest of each file that the last report wrote
        with suppress(*DAMAGE):
            self.earlier = dict(json.loads((folder / RECORD).read_bytes()))

    def table(self, name: str, table: pd.DataFrame, latex: str) -> dict[str, Download]:
        write_csv(table, self._claimed(f"{name}.csv"))
        self._write(f"{name}.tex", latex.encode())
        return {"CSV": self.held(f"{name}.csv"), "LaTeX": self.held(f"{name}.tex")}

    def figure(self, drawing: Drawing) -> dict[str, Download]:
        files = {}
        for kind, contents in rendered(drawing).items():
            name = f"{drawing.name}.{kind}"
            self._write(f"figures/{name}", contents)
            files[kind.upper()] = Download(name, _uri(name, contents))
        return files

    def held(self, name: str) -> Download:
        """Of a file that is in the folder."""
        path = self.folder / name
        if path.is_file() and path.stat().st_size <= LARGEST_COMPRESSED:
            if len(contents := path.read_bytes()) <= LARGEST_HELD:
                return Download(name, _uri(name, contents))
            if len(contents := gzip.compress(contents, 6)) <= LARGEST_HELD:
                return Download(f"{name}.gz", data_uri("application/gzip", contents))
        return Download(name, None)

    def remove_stale(self) -> None:
        """What an earlier report wrote and this one did not, unless it has been edited since."""
        for pattern in ("*.csv", "*.tex", "figures/*.png", "figures/*.pdf"):
            for path in self.folder.glob(pattern):
                if (name := path.relative_to(self.folder).as_posix()) not in self.written and self._is_ours(
                    name
                ):
                    path.unlink()
        if MOS_FILES[0] not in self.written and is_our_mos_table(self.folder):  # edited, or from format 1
            for name in MOS_FILES:
                self._set_aside(name)
        write_json(self.folder / RECORD, {name: content_digest(self.folder / name) for name in self.written})

    def _is_ours(self, name: str) -> bool:
        path = self.folder / name
        return name in self.earlier and path.is_file() and content_digest(path) == self.earlier[name]

    def _claimed(self, name: str) -> Path:
        """The path to write to. A file of the user's, or one that they edited, is not written over."""
        if not self._is_ours(name):
            self._set_aside(name)
        self.written.append(name)
        return self.folder / name

    def _set_aside(self, name: str) -> None:
        if (path := self.folder / name).is_file():
            kept = (
                self.folder / "superseded" / "report" / f"{path.stem}-{content_digest(path)[:8]}{path.suffix}"
            )
            kept.parent.mkdir(parents=True, exist_ok=True)
            self.set_aside.append(path.replace(kept))

    def _write(self, name: str, contents: bytes) -> None:
        with atomically(self._claimed(name)) as partial:
            partial.write_bytes(contents)


def rendered(drawing: Drawing) -> dict[str, bytes]:
    files = {}
    for kind in ("pdf", "png"):
        file = io.BytesIO()
        drawing.figure.savefig(file, format=kind, dpi=150 if drawing.is_wide else 200)
        drawing.figure.set_layout_engine("none")  # laid out once is enough
        files[kind] = file.getvalue()
    return files


def _uri(name: str, contents: bytes) -> str:
    return data_uri(guess_type(name)[0] or "text/plain", contents)
