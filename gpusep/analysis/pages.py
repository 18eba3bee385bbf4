"""HTML from the templates, with every value escaped."""

import base64
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from gpusep.io.files import atomically


def write_page(template: str, path: Path, **values: object) -> None:
    loader = PackageLoader("gpusep.analysis")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    with atomically(path) as partial:
        partial.write_text(templates.get_template(template).render(values), "utf-8")


def data_uri(kind: str, contents: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(contents).decode()}"
