"""Works out on which backends a piece of code can run, from the guards around it."""

import ast
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from accelci.lint import flow, subpackages
from accelci.lint.conditions import UNKNOWN, Split, admitted, by_name, split
from accelci.lint.handlers import recovers
from accelci.lint.source import FUNCTIONS, Function, Source
from accelci.lint.syntax import argument, dotted, integer, last_name, string, template
from accelci.lint.vendors import (
    CUDA,
    CUDA_LIBRARY,
    EVERY,
    NONE,
    OTHER,
    OTHER_ACCELERATORS,
    Backends,
    is_cuda_library,
    named_by,
    words_of,
)

_EXITS = re.compile(r"((pytest|self|sys|os)\.)?(skip|skipTest|xfail|fail|_?exit)|\w*parser\.(error|exit)")
_SET_UP = ("setUp", "setUpClass", "setup_method", "setup_class", "setUpModule", "setup_module", "__init__")
# Features that only CUDA has, and mocks of it.
_MEANT_FOR_CUDA = re.compile(
    r"(patch|setattr)\b.*cuda|CUDAGraph\(|cuda\.graph\(|make_graphed_callables\("
    rf"|(importorskip\(.|\n +(import|from) )(cuda\b|{CUDA_LIBRARY.pattern})"
)
_ANY_GPU = {"gpu", "gpus", "multigpu"}  # outside a condition, these often mean any accelerator
_CAPABILITY = {"supported", "supports", "compatible"}
_MAX_CALLS = 3
_MAX_CALLERS = 30
_MAX_SIBLINGS = 30  # the most operands, cases or dictionary entries that are read as guards


class Reach(NamedTuple):
    """The backends on which a piece of code can run."""

    possible: Backends = EVERY
    # The backends that names and imports suggest. This is a guess, so it only lowers a finding to advice.
    likely: Backends = EVERY
    # Whether other vendors have a branch of their own, or a handler recovers from a failure here.
    has_alternative: bool = False

    def __and__(self, other: "Reach") -> "Reach":
        return Reach(
            self.possible & other.possible,
            self.likely & other.likely,
            self.has_alternative or other.has_alternative,
        )

    def __or__(self, other: "Reach") -> "Reach":
        return Reach(
            self.possible | other.possible,
            self.possible & self.likely | other.possible & other.likely,
            self.has_alternative and other.has_alternative,
        )


ANYWHERE = Reach()


def _arm(condition: Split) -> Reach:
    """Return the reach of the code that runs when a condition is true."""
    other = condition.false
    names_other_vendors = bool(other & OTHER_ACCELERATORS) and not other & {*CUDA, OTHER}
    return Reach(condition.true, has_alternative=names_other_vendors)


def _suggested(name: str) -> Backends:
    named = named_by(words_of(name) - _ANY_GPU)
    return named or (CUDA if is_cuda_library(name) else EVERY)


def _asks_for_cuda(decorator: ast.expr) -> bool:
    """Return whether a decorator asks for a GPU, as `@gpu_test` and `@ray.remote(num_gpus=1)` do."""
    wanted = (each.arg or "" for each in getattr(decorator, "keywords", ()) if integer(each.value))
    names = (last_name(decorator), *wanted)
    # Other CUDA words do not count: `@instrument_with_nvtx` runs on any backend.
    asks = (name for name in names if words_of(name) & {"cuda", *_ANY_GPU} and "skip" not in words_of(name))
    return is_cuda_library(dotted(decorator)) or any(by_name(name).true == CUDA for name in asks)


def _described(docstring: str) -> Backends:
    """Return CUDA and ROCm if a module's docstring names them and no other backend, or else all backends."""
    words = words_of(docstring) - _ANY_GPU
    named = named_by(words)
    return CUDA if named and named <= CUDA and "cpu" not in words else EVERY


class Guards:
    """Works out the `Reach` of one file's code from the conditions around it, and caches the answers."""

    def __init__(self, source: Source, file: Path) -> None:
        self._source = source
        self._file = file
        self._known: dict[ast.AST, Reach] = {}
        self._following: list[ast.AST] = []
        self._entering = functools.cache(self._enter)
        self._block = functools.cache(self._before_each)
        self._calling: list[Function] = []
        self._surviving: dict[Function, Backends] = {}
        self._split = functools.partial(split, source)

    def reach(self, node: ast.AST) -> Reach:
        path = []
        while node not in self._known and node in self._source.places:
            path.append(node)
            node = self._source.parent(node)
        reach = self._known.get(node, ANYWHERE)
        for child in reversed(path):
            self._known[child] = reach = reach & self._step(child)
        return reach

    def _step(self, child: ast.AST) -> Reach:
        """Return the limit that a node's parent puts on it, such as the condition of an `if`."""
        parent, field = self._source.places[child]
        if isinstance(child, ast.stmt):
            return self._block(parent, field)[child] & self._into_block(parent, field)
        return self._into_expression(parent, field, child) if isinstance(child, ast.expr) else ANYWHERE

    def _into_block(self, parent: ast.AST, field: str) -> Reach:
        match parent, field:
            case ast.If(test=test) | ast.While(test=test), "body":
                return _arm(self._split(test))
            case ast.If(test=test), "orelse":
                return _arm(~self._split(test))
            case ast.match_case(), "body":
                return self._case(parent)
            case ast.Try(handlers=handlers), "body":
                return Reach(has_alternative=any(map(recovers, handlers)))
            case ast.Module() | ast.ClassDef() | ast.FunctionDef() | ast.AsyncFunctionDef(), "body":
                return self._entering(parent)
        return ANYWHERE

    def _into_expression(self, parent: ast.AST, field: str, child: ast.expr) -> Reach:
        conditions: list[Split] = []
        match parent, field:
            case ast.IfExp(test=test), "body" | "orelse":
                arm = _arm(self._split(test) if field == "body" else ~self._split(test))
                return arm._replace(likely=CUDA) if _is_default(parent, child) else arm
            case ast.BoolOp(op=op, values=operands), _:
                earlier = map(self._split, operands[: operands.index(child)][-_MAX_SIBLINGS:])
                conditions = [each if isinstance(op, ast.And) else ~each for each in earlier]
            case _, "elt" | "key" | "value" if hasattr(parent, "generators"):
                conditions = [self._split(test) for loop in parent.generators for test in loop.ifs]
            case ast.Dict(keys=keys, values=entries), "values" if len(keys) <= _MAX_SIBLINGS:
                return Reach(_keyed_by(keys[entries.index(child)]) or EVERY)
            case ast.arguments(), _ if isinstance(function := self._source.parent(parent), FUNCTIONS):
                return self._entering(function)
            case ast.FunctionDef() | ast.AsyncFunctionDef(), "decorator_list":
                inside = self._entering(parent)
                return Reach(likely=inside.possible & inside.likely)
            case ast.Call(), "args" if last_name(parent) == "param":
                marks = argument(parent, None, "marks")
                return Reach(likely=admitted(self._source, marks)) if marks else ANYWHERE
        return functools.reduce(Reach.__and__, map(_arm, conditions), ANYWHERE)

    def _case(self, case: ast.match_case) -> Reach:
        def named(case: ast.match_case) -> Backends:
            patterns = (node.value for node in ast.walk(case.pattern) if isinstance(node, ast.MatchValue))
            return NONE.union(*(named_by(words_of(template(p) or last_name(p))) for p in patterns))

        statement = self._source.parent(case)
        assert isinstance(statement, ast.Match)
        others = NONE.union(*map(named, statement.cases[:_MAX_SIBLINGS]))
        guarded = _arm(self._split(case.guard)) if case.guard else ANYWHERE
        return guarded & (Reach(named(case)) if named(case) else _arm(~Split.on(others)))

    def _before_each(self, parent: ast.AST, field: str) -> dict[ast.AST, Reach]:
        """Return, for each statement of a block, the backends that get past the early exits above it."""
        reach, found = ANYWHERE, {}
        for statement in getattr(parent, field):
            found[statement] = reach
            reach &= Reach(self._past(statement, in_callee=False))
            match statement:
                case ast.If(test=test, body=[*_, ast.Return()]):
                    reach &= _arm(~self._split(test))
                case ast.If(test=ast.UnaryOp(op=ast.Not(), operand=needed), body=[ast.Expr(value=action)]):
                    # The check is defined in another file, so assume that it asks for a CUDA feature.
                    skips = last_name(action) in ("skip", "skipTest") and self._split(needed) == UNKNOWN
                    if skips and words_of(dotted(needed)) & _CAPABILITY:
                        reach &= Reach(likely=CUDA)
        return found

    def _past(self, statement: ast.stmt, in_callee: bool) -> Backends:
        """Return the backends on which the code after a statement can run."""
        match statement:
            case ast.Raise() | ast.Continue() | ast.Break():
                return NONE
            case ast.Return():
                return EVERY if in_callee else NONE
            case ast.Assert(test=test):
                return self._split(test).true
            case ast.If(test=test, body=body, orelse=orelse):
                taken, other = self._through(body, in_callee), self._through(orelse, in_callee)
                if taken != other:
                    return taken & self._split(test).true | other & self._split(test).false
                return taken
            case ast.With(body=body, items=items) if not any(map(_catches, items)):
                return self._through(body, in_callee)
            case ast.Try(body=body, handlers=handlers):
                ways = (body, *(handler.body for handler in handlers))
                return NONE.union(*(self._through(way, in_callee) for way in ways))
            case ast.Expr(value=ast.Call() as call):
                if any(map(_EXITS.fullmatch, (dotted(call), flow.qualified(self._source, call.func)))):
                    return NONE
                callee = flow.local_function(self._source, call.func)
                by_name = admitted(self._source, call) or EVERY  # `reader.skip()` does not skip a test
                return by_name & (self._survivors(callee) if callee else EVERY)
        return EVERY

    def _through(self, block: list[ast.stmt], in_callee: bool) -> Backends:
        return EVERY.intersection(*(self._past(statement, in_callee) for statement in block))

    def _survivors(self, function: Function) -> Backends:
        """Return the backends on which a call of the function neither skips nor raises.

        A function that always raises is taken to be abstract, and limits nothing.
        """
        if len(self._calling) >= _MAX_CALLS or function in self._calling:
            return EVERY
        if function not in self._surviving:
            self._source.open(function)
            self._calling.append(function)
            self._surviving[function] = self._through(function.body, in_callee=True) or EVERY
            self._calling.pop()
        return self._surviving[function]

    def _enter(self, scope: ast.Module | ast.ClassDef | Function) -> Reach:
        if isinstance(scope, ast.Module):
            imports = list(_imported(scope.body))
            packages = {name.partition(".")[0] for name in imports}
            # NVIDIA's Python packages share the name `cuda`, as in `cuda.tile` and `cuda.bindings`.
            needs_cuda = "cuda" in packages or any(map(is_cuda_library, packages))
            needs_cuda = needs_cuda or subpackages.need_cuda(self._file, imports)
            likely = CUDA if needs_cuda else _suggested(self._source.path.as_posix())
            likely &= _described(ast.get_docstring(scope) or "")
            return Reach(self._set_up(scope), likely)
        marks = scope.decorator_list
        possible = EVERY.intersection(*(admitted(self._source, mark) for mark in marks))
        likely = CUDA if any(map(_asks_for_cuda, marks)) else _suggested(scope.name)
        if isinstance(scope, ast.ClassDef):
            return Reach(possible & self._set_up(scope), likely) & self._inherited(scope)
        if scope.name == "cuda":
            possible &= CUDA
        if _MEANT_FOR_CUDA.search(self._source.text_of(scope)):
            likely &= CUDA
        return Reach(possible & self._fixtures(scope), likely) & self._callers(scope)

    def _set_up(self, scope: ast.Module | ast.ClassDef) -> Backends:
        """Return the backends that a class or module allows by `pytestmark`, set-up and autouse fixtures."""
        possible = EVERY
        for statement in scope.body:
            match statement:
                case ast.Assign(targets=[ast.Name(id="pytestmark")], value=marks):
                    possible &= admitted(self._source, marks)
                case ast.FunctionDef(name=name, decorator_list=marks) if name in _SET_UP or _autouse(marks):
                    possible &= self._survivors(statement)
        return possible

    def _inherited(self, definition: ast.ClassDef) -> Reach:
        reach = ANYWHERE
        for base in definition.bases:
            found = flow.definitions(self._source, base) if isinstance(base, ast.Name) else []
            if found and isinstance(found[0], ast.ClassDef) and found[0].lineno < definition.lineno:
                reach &= self._entering(found[0])
            else:
                reach &= Reach(likely=_suggested(last_name(base)))
        return reach

    def _fixtures(self, function: Function) -> Backends:
        names = (
            [parameter.arg for parameter in function.args.args] if function.name.startswith("test") else []
        )
        found = (binding for name in names for binding in self._source.bindings(self._source.tree, name))
        return EVERY.intersection(*(self._survivors(each) for each in found if isinstance(each, FUNCTIONS)))

    def _callers(self, function: Function) -> Reach:
        """Return the reach that a function gets from its callers in this file.

        Other files may call a public function too, so for it this is only a suggestion.
        """
        if function in self._following or len(self._following) >= _MAX_CALLS or function.name.endswith("__"):
            return ANYWHERE
        outer = self._source.function_of(function)
        is_method = isinstance(self._source.parent(function), ast.ClassDef)
        callers = [
            node
            for node in self._source.reads(function.name, within=outer)
            if isinstance(node, ast.Attribute) == is_method and self._source.function_of(node) is not function
        ]
        if not 0 < len(callers) <= _MAX_CALLERS:
            return ANYWHERE
        self._following.append(function)
        reach = functools.reduce(Reach.__or__, map(self.reach, callers))
        self._following.pop()
        if outer or function.name.startswith("_"):
            return reach
        return Reach(likely=CUDA if reach.has_alternative else reach.possible & reach.likely)


def _keyed_by(key: ast.expr | None) -> Backends:
    """Return the backends that a dictionary key names. A longer key such as `gpu_memory` names none."""
    words = words_of(template(key) or last_name(key)) - {"multi"} if key else NONE
    return named_by(words) if len(words) == 1 else NONE


def _is_default(choice: ast.IfExp, arm: ast.AST) -> bool:
    """Return whether this is the default in `given if given else "cuda"`, which a caller can avoid."""
    other = choice.body if arm is choice.orelse else choice.orelse
    return string(arm) in ("cuda", "nccl") and not template(other)


def _catches(item: ast.withitem) -> bool:
    return bool(words_of(last_name(item.context_expr)) & {"raises", "suppress"})


def _autouse(decorators: list[ast.expr]) -> bool:
    return any(keyword.arg == "autouse" for mark in decorators for keyword in getattr(mark, "keywords", ()))


def _imported(block: list[ast.stmt]) -> Iterator[str]:
    """Yield the dotted names that a module always imports. Relative names keep their leading dots."""
    for statement in block:
        if isinstance(statement, ast.With):
            yield from _imported(statement.body)
        elif isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            package = "." * statement.level + (f"{statement.module}." if statement.module else "")
            yield from (package + alias.name for alias in statement.names)
