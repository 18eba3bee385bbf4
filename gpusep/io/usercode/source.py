"""A digest of the source code that a function in a user's file can reach.

It takes in the user's own modules that are imported, and leaves out comments, docstrings, layout, and
definitions that nothing reached refers to. Where in doubt, a statement is taken in.
"""

import ast
import sys
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType

from gpusep.io.files import content_digest, digest
from gpusep.io.usercode.ownership import is_own

Import = ast.Import | ast.ImportFrom
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
FINDS_GLOBALS, FINDS_ATTRIBUTES = {"globals", "vars", "eval", "exec"}, {"getattr", "vars"}


@dataclass
class Module:
    package: str  # that its relative imports start from
    statements: list[ast.stmt]
    is_imported: bool  # so that other modules can reach into it
    used: set[str] = field(default_factory=set)  # its global names that reached code refers to
    reached: set[int] = field(default_factory=set)  # of the statements
    own_names: set[str] = field(default_factory=set)  # its globals, less those of libraries


class Reach:
    """What ``name`` in ``file`` depends on. Modules are found as an import would find them now."""

    def __init__(self, file: Path, name: str) -> None:
        self.modules: dict[Path, Module] = {}
        self.attributes: set[str] = set()  # that reached code takes from any object or module
        self.texts: set[str] = set()  # its strings, any of which may name a file
        self.looks_up_attributes = False
        self._add(file, "", is_imported=False).used.add(name)
        while sum(self._spread(module) for module in list(self.modules.values())):
            pass

    def digest(self) -> str:
        texts = ([ast.unparse(m.statements[k]) for k in sorted(m.reached)] for m in self.modules.values())
        return digest(sorted(filter(None, texts)))

    def _add(self, file: Path, package: str, is_imported: bool) -> Module:
        if file not in self.modules:
            module = self.modules[file] = Module(package, statements_of(file), is_imported)
            for statement in module.statements:
                if not isinstance(statement, Import) or self._follow(statement, module):
                    module.own_names |= _bound(statement)
        self.modules[file].is_imported |= is_imported
        return self.modules[file]

    def _follow(self, statement: Import, module: Module) -> bool:
        """Adds the user's modules that it imports, and says whether there are any."""
        found = [own for name in _imported(statement, module.package) for own in own_modules(name)]
        for file, package in found:
            if file:
                self._add(file, package, is_imported=True)
        return bool(found)

    def _spread(self, module: Module) -> bool:
        """Takes in the statements that have come within reach, and says whether there were any."""
        wanted = module.used | (self.attributes if module.is_imported else set())
        wants_all = module.used & FINDS_GLOBALS or (module.is_imported and self.looks_up_attributes)
        if module.is_imported and "load" in self.attributes:  # a pickle can name any class
            wanted |= {node.name for node in module.statements if isinstance(node, ast.ClassDef)}
        before = len(module.reached)
        for number, statement in enumerate(module.statements):
            if number not in module.reached and (
                wants_all or _bound(statement) & wanted or _has_effects(statement, module.own_names)
            ):
                module.reached.add(number)
                self._note_references(statement, module)
        return len(module.reached) > before

    def _note_references(self, statement: ast.stmt, module: Module) -> None:
        local = _local_names(statement)
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and node.id not in local:
                module.used.add(node.id)
                self.looks_up_attributes |= node.id in FINDS_ATTRIBUTES
            elif isinstance(node, ast.Attribute):
                self.attributes.add(node.attr)
            elif isinstance(node, ast.Constant | ast.BinOp | ast.Call):
                self.texts.add("/".join(_strings(node)))  # as in HERE / "data" / "room.wav"
            elif isinstance(node, Import):
                self._follow(node, module)
                self.attributes |= {alias.name for alias in node.names}
                self.looks_up_attributes |= node.names[0].name == "*"


def statements_of(file: Path) -> list[ast.stmt]:
    """The top level of a module as it runs on import, with one name to each import."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # compiled, or broken: its bytes stand for it
        return [ast.Expr(ast.Constant(content_digest(file)))]
    for node in ast.walk(tree):
        if isinstance(node, Definition | ast.Module) and ast.get_docstring(node, clean=False) is not None:
            node.body = node.body[1:] or [ast.Pass()]
        if isinstance(node, Definition):  # a metric's unit and direction change no number
            node.decorator_list = [d for d in node.decorator_list if _called(d) != "gpusep.metric"]
    statements: list[ast.stmt] = []
    for node in tree.body:
        if isinstance(node, Import):
            for alias in node.names:
                statements.append(single := copy(node))
                single.names = [alias]
        elif isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
            statements += node.orelse
        elif not isinstance(node, ast.Pass):
            statements.append(node)
    return statements


def _bound(statement: ast.stmt) -> set[str]:
    if isinstance(statement, Definition):
        return {statement.name}
    if isinstance(statement, Import):
        return {alias.asname or alias.name.partition(".")[0] for alias in statement.names}
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def _has_effects(statement: ast.stmt, own_names: set[str]) -> bool:
    """Whether running it may do more than bind names, as a decorator that registers does."""
    if isinstance(statement, Import):
        return statement.names[0].name == "*"
    if isinstance(statement, Definition):
        calls = [*statement.decorator_list, *getattr(statement, "bases", [])]
    elif isinstance(statement, ast.Assign | ast.AnnAssign):
        nodes = list(ast.walk(statement))
        if any(isinstance(n, ast.Attribute | ast.Subscript) and isinstance(n.ctx, ast.Store) for n in nodes):
            return True
        calls = [node for node in nodes if isinstance(node, ast.Call)]
    else:
        return True
    return any(isinstance(n, ast.Name) and n.id in own_names for c in calls for n in ast.walk(_callee(c)))


def _callee(node: ast.expr) -> ast.expr:
    return node.func if isinstance(node, ast.Call) else node


def _called(node: ast.expr) -> str:
    return ast.unparse(_callee(node))


def _local_names(statement: ast.stmt) -> set[str]:
    """A function's own variables, which are no reference to a global of the same name."""
    if not isinstance(statement, ast.FunctionDef):
        return set()
    top = compile(ast.fix_missing_locations(ast.Module([statement], [])), "", "exec")
    codes = list(nested_code(top))
    variables = {name for code in codes for name in code.co_varnames + code.co_cellvars}
    return variables - {name for code in codes for name in code.co_names}


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _strings(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    for child in ast.iter_child_nodes(node):
        yield from _strings(child)


def _imported(statement: Import, package: str) -> list[str]:
    """The full names of what may be modules."""
    if isinstance(statement, ast.Import):
        return [alias.name for alias in statement.names]
    above = package.split(".")[: package.count(".") + 2 - statement.level] if statement.level else []
    return [".".join(filter(None, [*above, statement.module, alias.name])) for alias in statement.names]


def own_modules(name: str) -> Iterator[tuple[Path | None, str]]:
    """The file and package of each step along a dotted name, while they are the user's own.

    Nothing is imported. A package with no ``__init__.py`` has no file.
    """
    parts, folders = name.split("."), None
    for depth, part in enumerate(parts, 1):
        loaded = getattr(sys.modules.get(".".join(parts[:depth])), "__spec__", None)
        finders = sys.meta_path if folders is None else [PathFinder]
        spec = loaded or next(filter(None, (finder.find_spec(part, folders) for finder in finders)), None)
        if spec is None:
            return
        file = Path(str(spec.origin)).resolve() if spec.has_location else None
        folders = list(spec.submodule_search_locations or [])
        if not any(map(is_own, [file] if file else folders)):
            return
        yield file, ".".join(parts[: depth if folders else depth - 1])
