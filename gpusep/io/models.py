"""Pretrained models, from the Hugging Face hub by name or from a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from os.path import exists, expanduser
from pathlib import Path

from gpusep.errors import InputError, one_line
from gpusep.io.files import content_digest

MOST_LOADED = 32  # of one kind, kept from batch to batch
LONGEST_CAUSE = 300  # characters; a library may list every class that it knows


@dataclass(frozen=True)
class Model:
    name: str  # on the hub, or the path of its folder or file
    revision: str  # the hub's commit, or a digest of its files
    is_local: bool = False

    def __str__(self) -> str:
        return f"{self.name}@{self.revision}"

    @property
    def identity(self) -> str:
        """The same wherever its files lie."""
        return self.revision if self.is_local else str(self)

    @property
    def commit(self) -> str | None:
        return None if self.is_local else self.revision


def one_spelling(name: str) -> str:
    """A path in full, and any other name as it is."""
    return str(Path(name).expanduser().resolve()) if exists(expanduser(name)) else name


def find_model(name: str, main_file: str) -> Model:
    """``name`` is a path, or ``NAME`` or ``NAME@REVISION`` of a model on the hub that has this file."""
    if exists(path := one_spelling(name)):
        return Model(path, content_digest(Path(path)), is_local=True)
    return _on_the_hub(name, main_file)


def file_of(model: Model, name: str) -> Path:
    if model.is_local:
        return Path(model.name) if Path(model.name).is_file() else Path(model.name, name)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model.name, name, revision=model.revision))


@contextmanager
def loading(what: str) -> Iterator[None]:
    """Whatever a library raises about a model becomes one line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"cannot load {what}: {one_line(error)[:LONGEST_CAUSE]}") from error


@cache  # so that a run keeps to one revision
def _on_the_hub(name: str, main_file: str) -> Model:
    from huggingface_hub import hf_hub_download

    repository, _, revision = name.partition("@")
    with loading(f"{name}, which is no file or folder here, from the Hugging Face hub"):
        snapshot = Path(hf_hub_download(repository, main_file, revision=revision or None)).parent
    return Model(repository, snapshot.name)
