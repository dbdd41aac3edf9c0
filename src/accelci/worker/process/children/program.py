"""Reads a program's source to find the libraries that it is certain to import before doing anything else."""

from __future__ import annotations

import ast
import functools
import re
import sys
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from accelci.worker.process.preloading.inputs import file_stamp
from accelci.worker.process.preloading.store import is_installed

_MAX_FILES = 200
_MAX_BYTES = 2**21
_WRITES = re.compile(
    r"""environ\[\s*["'](\w+)["']\s*\]\s*\+?=(?!=)|(?:environ\.setdefault|environ\.pop|putenv)\(\s*["'](\w+)"""
)
_IMPORTS = re.compile(r"(?:^|[;:])[ \t]*(?:import|from)[ \t]+([\w.]+(?:, *\w+)*)", re.MULTILINE)
_MAIN_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")
_HARMLESS_CALLS = ("print", "exit", "sys.exit")


@dataclass
class Program:
    """What is known of a program before it runs."""

    path: list[str]  # sys.path, as its imports will see it
    env: dict[str, str]  # likewise, with the variables that it sets first
    argv: list[str]
    # In order: "a.b" for a module, and "a.b:c" for a name that is imported from one.
    steps: list[str] = field(default_factory=list)
    written: set[str] = field(default_factory=set)  # variables that it may set at any time
    may_use_torch: bool = False
    is_unclear: bool = (
        False  # it may be able to tell a warm start, or to change what `import torch` depends on
    )


class _Stop(Exception):
    """The program does something whose effect on later imports is unknown."""


class Reader:
    """Follows a program through its own files, and fills in a `Program`. It owns the set of files read."""

    def __init__(self, program: Program, unshared: Container[str]) -> None:
        """`unshared` are the modules of libraries that each process imports itself, like the project's."""
        self._unshared = unshared
        self._program = program
        self._read: set[Path] = set()
        self._file_of = functools.cache(self._find_file)

    def read(self, code: str = "", script: str = "", module: str = "", then: Sequence[str] = ()) -> None:
        """Read the main program, given in one of three ways, and the modules that are imported after it."""
        try:
            if code:
                self._follow(code, "", is_main=True)
            elif script:
                self._follow_file(Path(script), "", is_main=not then)
            elif module:
                self._read_main_module(module, is_main=not then)
            for name in then:
                self._import(name)
        except _Stop:
            for name in then:
                file = self._file_of(name)
                is_own = file and not is_installed(str(file)) and not self._is_standard(name)
                self._survey(_source(file) if file and is_own else f"import {name}")

    def _read_main_module(self, name: str, is_main: bool) -> None:
        file = self._file_of(name)
        if file and file.name == "__init__.py":
            name += ".__main__"
            file = self._file_of(name)
        self._survey(f"import {name}")
        package = name.rpartition(".")[0]
        if package:
            self._import(package)
        if file and not self._is_standard(name):
            self._follow_file(file, package, is_main)

    def _follow_file(self, file: Path, package: str, is_main: bool = False) -> None:
        if file not in self._read:
            self._read.add(file)
            if len(self._read) > _MAX_FILES:
                raise _Stop
            self._follow(_source(file), package, is_main)

    def _follow(self, source: str, package: str, is_main: bool) -> None:
        self._survey(source)
        statements = _statements(source)
        if statements is None:
            self._program.is_unclear = True
            raise _Stop
        for number, statement in enumerate(statements):
            try:
                self._run(statement, package, is_main)
            except _Stop:
                if not self._program.steps and _changes_surroundings(statements[number:]):
                    self._program.is_unclear = True
                raise

    def _survey(self, source: str) -> None:
        written, names = _mentions(source)
        self._program.written |= written
        # A warm child could tell the difference: its parent is a template, and its memory includes the
        # preloaded modules.
        self._program.is_unclear |= any(
            word in source for word in ("PDEATHSIG", "prctl", "RLIMIT_AS", "ru_maxrss")
        )
        self._program.may_use_torch = self._program.may_use_torch or any(map(self._may_bring_torch, names))

    def _may_bring_torch(self, name: str) -> bool:
        file = self._file_of(name) if name else None
        if not file or self._is_standard(name):
            return False
        folder = file.parents[file.name == "__init__.py"]
        return name == "torch" or not is_installed(str(file)) or _requires_torch(folder, name)

    def _run(self, statement: ast.stmt, package: str, is_main: bool) -> None:
        if isinstance(statement, ast.Import):
            for alias in statement.names:
                self._import(alias.name)
        elif isinstance(statement, ast.ImportFrom):
            base = package.rsplit(".", statement.level - 1)[0] if statement.level else ""
            module = ".".join(filter(None, [base, statement.module]))
            self._import(module, [alias.name for alias in statement.names])
        elif assignment := _variable_assignment(statement):
            name, value, is_default = assignment
            value = self._program.env.get(name, value) if is_default else value
            if self._program.steps and self._program.env.get(name) != value:
                raise _Stop
            self._program.env[name] = value
        elif not _is_inert(statement, is_main):
            raise _Stop

    def _import(self, module: str, names: Sequence[str] = ()) -> None:
        parts = module.split(".")
        if self._is_standard(module):
            return
        modules = [".".join(parts[: end + 1]) for end in range(len(parts))]
        top = self._file_of(parts[0])
        is_library = bool(top and is_installed(str(top)))
        for step in [*modules, *(f"{module}:{name}" for name in names if name != "*")]:
            each = step.replace(":", ".")
            if is_library and each not in self._unshared:
                self._program.steps += [step] * (step not in self._program.steps)
            elif file := self._file_of(each):
                self._follow_file(file, each if file.name == "__init__.py" else each.rpartition(".")[0])
            elif is_library or (step == each and not self._folders_of(each)):
                # It is compiled, missing, or found by a finder of its own.
                self._program.may_use_torch = True
                raise _Stop

    def _is_standard(self, module: str) -> bool:
        top = module.partition(".")[0]
        file = self._file_of(top)
        if file:
            return (
                not is_installed(str(file))
                and file.parents[file.name == "__init__.py"].joinpath("os.py").exists()
            )
        compiled = (_compiled_modules(entry) for entry in self._program.path if entry.endswith("lib-dynload"))
        return top in sys.builtin_module_names or any(top in names for names in compiled)

    def _folders_of(self, package: str) -> list[Path]:
        """Return where the submodules of a package are looked for."""
        if not package:
            return [Path(entry) for entry in self._program.path]
        parent, _, last = package.rpartition(".")
        folders = [folder / last for folder in self._folders_of(parent) if (folder / last).is_dir()]
        return [folder for folder in folders if (folder / "__init__.py").is_file()][:1] or folders

    def _find_file(self, module: str) -> Path | None:
        parent, _, last = module.rpartition(".")
        files = (
            f for each in self._folders_of(parent) for f in (each / last / "__init__.py", each / f"{last}.py")
        )
        return next((file for file in files if file.is_file()), None)


def _source(file: Path) -> str:
    """Return a file's text. What cannot be read is returned as a NUL, which does not parse."""
    stamp = file_stamp(str(file))
    if not stamp or stamp[2] > _MAX_BYTES or not file.is_file():
        return "\0"
    try:
        return file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return "\0"


@functools.lru_cache(maxsize=512)
def _mentions(source: str) -> tuple[set[str], set[str]]:
    """Return the variables that a file sets and the packages that it imports, wherever in it."""
    modules = (name.strip() for each in _IMPORTS.findall(source) for name in each.split(","))
    return {a or b for a, b in _WRITES.findall(source)}, {name.partition(".")[0] for name in modules}


@functools.lru_cache(maxsize=512)
def _statements(source: str) -> list[ast.stmt] | None:
    try:
        return ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


@functools.cache
def _compiled_modules(folder: str) -> set[str]:
    return {file.name.partition(".")[0] for file in Path(folder).glob("*.so")}


@functools.cache
def _requires_torch(folder: Path, name: str) -> bool:
    files = folder.glob(f"{name}-*.dist-info/METADATA")
    return any(re.search(r"^Requires-Dist: torch(?![\w-])", _source(file), re.MULTILINE) for file in files)


def _variable_assignment(statement: ast.stmt) -> tuple[str, str, bool] | None:
    """Match `os.environ["A"] = "b"` and `os.environ.setdefault("A", "b")`, which gives True at the end."""
    if isinstance(statement, ast.Assign) and isinstance(target := statement.targets[0], ast.Subscript):
        subject, parts = f"{ast.unparse(target.value)}.set", [target.slice, statement.value]
    elif isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        subject, parts = ast.unparse(statement.value.func), statement.value.args
    else:
        return None
    texts = [part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str)]
    if subject in ("os.environ.set", "os.environ.setdefault") and len(texts) == len(parts) == 2:
        return texts[0], texts[1], subject.endswith("default")
    return None


def _is_inert(statement: ast.stmt, is_main: bool) -> bool:
    """Whether a statement can neither change nor observe what a later import does."""
    if isinstance(statement, ast.If):
        test = ast.unparse(statement.test)
        if test.endswith("TYPE_CHECKING") or (test in _MAIN_GUARDS and not is_main):
            return all(_is_inert(each, is_main) for each in statement.orelse)
        return (
            not statement.orelse and _only_exits(statement.body) and not _calls_with_arguments(statement.test)
        )
    if isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef)):
        return not statement.decorator_list and not _calls_with_arguments(statement.args)
    if isinstance(statement, (ast.Assign, ast.AnnAssign, ast.Expr)):
        return not any(
            isinstance(node, (ast.Call, ast.Attribute, ast.Subscript)) for node in ast.walk(statement)
        )
    return isinstance(statement, ast.Pass)


def _calls_with_arguments(node: ast.AST) -> bool:
    return any(isinstance(each, ast.Call) and (each.args or each.keywords) for each in ast.walk(node))


def _only_exits(statements: Sequence[ast.stmt]) -> bool:
    return all(
        isinstance(each, ast.Raise)
        or (
            isinstance(each, ast.Expr)
            and isinstance(each.value, ast.Call)
            and ast.unparse(each.value.func) in _HARMLESS_CALLS
        )
        for each in statements
    )


def _changes_surroundings(statements: Sequence[ast.stmt]) -> bool:
    """Whether code that runs before the last of these imports touches variables or the import system."""

    def executed(node: ast.AST) -> Iterator[ast.AST]:
        yield node
        if not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            for child in ast.iter_child_nodes(node):
                yield from executed(child)

    is_touched = False
    for node in (node for statement in statements for node in executed(statement)):
        if is_touched and isinstance(node, (ast.Import, ast.ImportFrom)):
            return True
        if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
            is_touched |= ast.unparse(node.value).endswith(("environ", "modules"))
        elif isinstance(node, ast.Call):
            is_touched |= bool(_TOUCHING.search(ast.unparse(node.func)))
    return False


_TOUCHING = re.compile(
    r"(environ|modules)\.(update|setdefault|pop|clear)$|putenv$|meta_path|load_dotenv$|patch"
)
