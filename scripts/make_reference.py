"""Write docs/reference.md from the signatures and docstrings of ``gpusep.__all__``.

Run it as ``python -m scripts.make_reference``.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import gpusep

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
INTRODUCTION = """\
<!-- Made by `python -m scripts.make_reference`. Edit the docstrings, and not this page. -->

# Python reference

The examples follow `import gpusep`, and the tests run them. In a shape, `...` stands for any batch axes.
[Our words](words.md) explains *cell*, *stage*, *layout* and others."""


def page() -> str:
    contents = ["| name | what it does |", "| --- | --- |"]
    for name in gpusep.__all__:
        summary = inspect.getdoc(getattr(gpusep, name)).split("\n\n")[0]
        contents.append(f"| [`{name}`](#{name.lower()}) | {_prose(summary)} |")
    entries = [block for name in gpusep.__all__ for block in _entry(name)]
    return "\n\n".join([INTRODUCTION, "\n".join(contents), *entries]) + "\n"


def _entry(name: str) -> Iterator[str]:
    public = getattr(gpusep, name)
    text, *sections = re.split(r"^(\w+):\n", inspect.getdoc(public), flags=re.MULTILINE)
    yield f"## {name}"
    yield f"```text\n{_signature(name, public)}\n```"
    yield from map(_prose, text.strip().split("\n\n"))
    for title, indented in zip(sections[::2], sections[1::2], strict=True):
        body = textwrap.dedent(indented).strip()
        if title == "Args":
            arguments = (entry.split(": ", 1) for entry in re.split(r"\n(?=\S)", body))
            yield "\n".join(f"- `{argument}`: {_prose(meaning)}" for argument, meaning in arguments)
        elif title == "Example":
            yield f"```pycon\n{body}\n```"
        else:
            yield f"**{title}:** {_prose(body)}"


def _signature(name: str, public: object) -> str:
    """With the defaults as they are written, and without the types, which the docstring gives in words."""
    (definition,) = ast.parse(inspect.getsource(public)).body
    if isinstance(definition, ast.ClassDef):
        return f"class gpusep.{name}({', '.join(map(ast.unparse, definition.bases))})"
    for node in ast.walk(definition.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return textwrap.fill(f"gpusep.{name}({ast.unparse(definition.args)})", 90, subsequent_indent="    ")


def _prose(text: str) -> str:
    return re.sub(r"docs/([\w-]+\.md)", r"[\1](\1)", " ".join(text.split()).replace("``", "`"))


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
