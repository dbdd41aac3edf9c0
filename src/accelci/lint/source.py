"""Parses a file, and indexes only the parts of it that rules search.

Walking a syntax tree in Python is slower than parsing it. So a file is divided into parts: one for each
outermost function, and one for the rest. A part is walked only if its text has a word that a rule asks for.
"""

import ast
import bisect
import codecs
import contextlib
import functools
import io
import re
import symtable
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from importlib.util import decode_source
from pathlib import Path, PurePath
from typing import Any, Concatenate, ParamSpec, TypeVar

Function = ast.FunctionDef | ast.AsyncFunctionDef
# What gives a name its value: a target, a parameter, an import or a definition.
Binding = ast.Name | ast.arg | ast.alias | Function | ast.ClassDef
Place = tuple[ast.AST, str]  # a parent, and which of its fields holds the child
Node = TypeVar("Node", bound=ast.AST)
# Lower-case text to look for, or a pattern of it.
Word = str | re.Pattern[str]
_Given = ParamSpec("_Given")
_Answer = TypeVar("_Answer")
_Part = dict[type, list[Any]]

MAX_BYTES = 2 * 2**20
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_LEAVES = {ast.Name, ast.Constant, ast.Load}
_TEST_PATH = re.compile(r"(^|/)(tests?/|test_[^/]*$|conftest\.py$)|_tests?\.py$")


class Source:
    """One parsed file. Owns its syntax tree, and the indexes and cached answers that rules share."""

    def __init__(self, text: str, path: PurePath) -> None:
        self.text = text
        self.path = path
        self.tree = _tree(text)
        self.places: dict[ast.AST, Place] = {}
        self.answers: dict[object, Any] = {}
        self._bindings: dict[tuple[ast.AST, str], list[Binding]] = defaultdict(list)
        self._parts: dict[ast.AST, _Part] = {}
        self._roots: dict[Word, list[ast.AST]] = {}
        self._reads: dict[ast.AST, dict[str, list[ast.Name | ast.Attribute]]] = {}
        self._lowered = text.lower()

    def nodes(self, kind: type[Node], *words: Word) -> Iterator[Node]:
        """Yield the nodes of one type from each part whose text contains one of the lower-case words.

        A part also counts if it uses a global or an import whose definition contains such a word.
        """
        for root in dict.fromkeys(root for word in words for root in self._roots_near(word)):
            yield from self.index(root).get(kind, ())

    def index(self, root: ast.AST) -> _Part:
        """Return the nodes of one part, by type. `root` is the module or an outermost function."""
        if root not in self._parts:
            self._parts[root] = part = self._walk(root)
            self._bind(part, root)
        return self._parts[root]

    def reads(self, name: str, within: Function | None = None) -> list[ast.Name | ast.Attribute]:
        """Return each read of `name` or `x.name` in the part that holds `within`, or else in the file."""
        roots = (
            [self._root_at(within.lineno)] if within else map(self._root_at, self._lines_with(name.lower()))
        )
        return [node for root in dict.fromkeys(roots) for node in self._reads_in(root).get(name, ())]

    def _reads_in(self, root: ast.AST) -> dict[str, list[ast.Name | ast.Attribute]]:
        if root not in self._reads:
            part = self.index(root)
            self._reads[root] = defaultdict(list)
            for node in (*part[ast.Name], *part[ast.Attribute]):
                if type(node.ctx) is ast.Load:
                    self._reads[root][node.id if type(node) is ast.Name else node.attr].append(node)
        return self._reads[root]

    def open(self, function: Function) -> None:
        """Index a function that was found by its name, so that its nodes can be looked up."""
        if self.function_of(function) is None:
            self.index(function)

    def parent(self, node: ast.AST) -> ast.AST:
        return self.places[node][0]

    def ancestry(self, node: ast.AST) -> Iterator[Place]:
        while place := self.places.get(node):
            yield place
            node = place[0]

    def function_of(self, node: ast.AST) -> Function | None:
        return next((parent for parent, _ in self.ancestry(node) if isinstance(parent, FUNCTIONS)), None)

    def class_of(self, node: ast.AST) -> ast.ClassDef | None:
        return next((parent for parent, _ in self.ancestry(node) if isinstance(parent, ast.ClassDef)), None)

    def statement_of(self, node: ast.AST) -> ast.stmt:
        while not isinstance(node, ast.stmt):
            node = self.parent(node)
        return node

    def scopes(self, node: ast.AST) -> Iterator[ast.AST]:
        """Yield the scopes in which a name at `node` is looked up, innermost first."""
        nested = False
        for parent, field in self.ancestry(node):
            if isinstance(parent, (ast.Module, *_COMPREHENSIONS)):
                yield parent
            elif field == "body" and isinstance(parent, (*FUNCTIONS, ast.Lambda)):
                nested = True
                yield parent
            elif field == "body" and isinstance(parent, ast.ClassDef) and not nested:
                yield parent

    def bindings(self, scope: ast.AST, name: str) -> list[Binding]:
        """Return what binds a name in a scope, in the order of the text."""
        return self._bindings.get((scope, name), [])

    def text_of(self, node: ast.stmt | ast.expr) -> str:
        """Return the full lines that a node covers, with its decorators."""
        return "\n".join(self.lines[first_line(node) - 1 : node.end_lineno])

    def says(self, pattern: re.Pattern[str], near: ast.AST) -> bool:
        """Return whether the pattern matches in the function around a node, or in the file if it has none."""
        return _says(self, pattern, self.function_of(near))

    @functools.cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @functools.cached_property
    def is_test(self) -> bool:
        return bool(_TEST_PATH.search(self.path.as_posix()))

    @functools.cached_property
    def declared_global(self) -> set[str]:
        """The names that appear in a `global` or `nonlocal` statement."""
        return set(re.findall(r"\w+", " ".join(re.findall(r"(?:global|nonlocal) (.*)", self.text))))

    @functools.cached_property
    def _functions(self) -> list[Function]:
        top = self.index(self.tree)
        return sorted((node for kind in FUNCTIONS for node in top.get(kind, ())), key=first_line)

    @functools.cached_property
    def _globals_by_line(self) -> dict[int, list[str]]:
        found = defaultdict(list)
        for (scope, name), bindings in self._bindings.items():
            for binding in bindings if scope is self.tree and name != "torch" else ():
                if isinstance(binding, (ast.Name, ast.alias)):
                    start = self.statement_of(binding).lineno
                    for line in {start, start + 1, binding.lineno}:
                        found[line].append(name.lower())
        return found

    def _roots_near(self, word: Word) -> list[ast.AST]:
        if word not in self._roots:
            roots: dict[ast.AST, None] = {}
            words = [word]
            for each in words:
                for line in self._lines_with(each):
                    roots[root := self._root_at(line)] = None
                    if root is self.tree:
                        aliases = self._globals_by_line.get(line, ())
                        words += [name for name in aliases if str(word) not in name and name not in words]
                if len(words) > 50:  # looking for each would cost more than walking everything
                    roots = dict.fromkeys([self.tree, *self._functions])
                    break
            self._roots[word] = list(roots)
        return self._roots[word]

    def _lines_with(self, word: Word) -> Iterator[int]:
        line, counted = 1, 0
        while (at := self._find(word, counted)) >= 0:
            line += self._lowered.count("\n", counted, at)
            yield line
            if (counted := self._lowered.find("\n", at)) < 0:
                return

    def _find(self, word: Word, start: int) -> int:
        if isinstance(word, str):
            return self._lowered.find(word, start)
        return found.start() if (found := word.search(self._lowered, start)) else -1

    def _root_at(self, line: int) -> ast.AST:
        before = bisect.bisect_right(self._functions, line, key=first_line)
        if before and line <= last_line(self._functions[before - 1]):
            return self._functions[before - 1]
        return self.tree

    def _walk(self, root: ast.AST) -> _Part:
        part: _Part = defaultdict(list)
        places, whole, pending = self.places, root is not self.tree, [root]
        for node in pending:
            kind = type(node)
            part[kind].append(node)
            for field in node._fields if kind not in _LEAVES and (whole or kind not in FUNCTIONS) else ():
                value = getattr(node, field)
                for child in value if type(value) is list else (value,):
                    if isinstance(child, ast.AST):
                        places[child] = (node, field)
                        pending.append(child)
        return part

    def _bind(self, part: _Part, root: ast.AST) -> None:
        named: list[tuple[str, Binding]] = [
            *((node.id, node) for node in part[ast.Name] if type(node.ctx) is ast.Store),
            *((node.arg, node) for node in part[ast.arg]),
            *((node.asname or node.name.partition(".")[0], node) for node in part[ast.alias]),
            *((node.name, node) for kind in (*FUNCTIONS, ast.ClassDef) for node in part[kind]),
        ]
        for name, node in sorted(named, key=lambda entry: position(entry[1])):
            if isinstance(node, ast.arg):
                self._bindings[self.parent(self.parent(node)), name].append(node)
            elif node is not root:
                self._bindings[next(self.scopes(node)), name].append(node)


def read(path: Path) -> bytes:
    """Read a file, but stop one byte after the size limit."""
    with path.open("rb") as stream:
        return stream.read(MAX_BYTES + 1)


def decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return io.TextIOWrapper(io.BytesIO(data), "utf-16").read()
    return decode_source(data)


def parse(data: bytes, name: PurePath) -> Source:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the parser's, about such things as "\d"
        return Source(decode(data), name)


def _tree(text: str) -> ast.Module:
    # Python 3.10 overflows its C stack on a very long chain such as `a.b.b.b`. symtable raises instead.
    if sys.version_info < (3, 11) and len(text) > 40_000:
        with contextlib.suppress(SyntaxError):
            symtable.symtable(text, "", "exec")
    return ast.parse(text)


def remembered(
    ask: Callable[Concatenate[Source, _Given], _Answer],
) -> Callable[Concatenate[Source, _Given], _Answer]:
    """Cache a function's results for each file, since rules ask the same question for many hits."""

    @functools.wraps(ask)
    def answer(source: Source, /, *given: _Given.args, **named: _Given.kwargs) -> _Answer:
        key = (ask, *given, *named.items())
        if key not in source.answers:
            source.answers[key] = ask(source, *given, **named)
        known: _Answer = source.answers[key]
        return known

    return answer


@remembered
def _says(source: Source, pattern: re.Pattern[str], function: Function | None) -> bool:
    return bool(pattern.search(source.text_of(function) if function else source.text))


def first_line(node: ast.stmt | ast.expr) -> int:
    decorators: list[ast.expr] = getattr(node, "decorator_list", [])
    return (decorators[0] if decorators else node).lineno


def last_line(node: ast.stmt | ast.expr | ast.keyword) -> int:
    return node.end_lineno or node.lineno


def position(node: ast.stmt | ast.expr | ast.arg | ast.alias | ast.keyword) -> tuple[int, int]:
    return node.lineno, node.col_offset
