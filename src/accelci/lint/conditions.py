"""Works out which backends a condition or a decorator lets through.

Projects wrap their checks for a backend, as in `is_xpu_available()`, `HAS_CUDA` and `@require_multi_gpu`.
When such a wrapper is defined in another file, its meaning is guessed from the words in its name.
"""

import ast
import functools
import operator
import re
from collections.abc import Callable
from typing import NamedTuple

from accelci.lint import flow
from accelci.lint.source import Source, remembered
from accelci.lint.syntax import argument, dotted, integer, last_name, string, template
from accelci.lint.vendors import ACCELERATORS, CPU, EVERY, NONE, Backends, named_by, words_of

_NEGATIONS = {"no", "non", "not", "without", "disable", "disabled", "unless", "lt", "unavailable"}
_DEMANDS = {"require", "requires", "required", "need", "needs", "only", "ensure", "assert", "check", "mark"}
_FILLER = {"is", "on", "use", "if", "self", "args", "skip", "pytest", "torch", *_NEGATIONS, *_DEMANDS}
_ANY_ACCELERATOR = re.compile(
    r"accelerator(\.|_)(is_available|available|device_count)|(has|requires?\w*|no)_accelerator|multi_device"
)
_ORDERINGS: dict[type, Callable[[int, int], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


class Split(NamedTuple):
    """The backends on which a condition can be true, and those on which it can be false."""

    true: Backends = EVERY
    false: Backends = EVERY

    @classmethod
    def on(cls, backends: Backends) -> "Split":
        return cls(backends, EVERY - backends) if backends else UNKNOWN

    def __invert__(self) -> "Split":
        return Split(self.false, self.true)

    def __and__(self, other: "Split") -> "Split":
        return Split(self.true & other.true, self.false | other.false)

    def __or__(self, other: "Split") -> "Split":
        return ~(~self & ~other)


UNKNOWN = Split()


@remembered
def split(source: Source, node: ast.expr, hops: int = 3) -> Split:
    match node:
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return ~split(source, operand, hops)
        case ast.BoolOp(op=op, values=operands):
            join = operator.and_ if isinstance(op, ast.And) else operator.or_
            telling = _without_none_check(operands) if isinstance(op, ast.And) else operands
            return functools.reduce(join, (split(source, operand, hops) for operand in telling))
        case ast.Constant(value=constant):
            return Split(EVERY, NONE) if constant else Split(NONE, EVERY)
        case ast.NamedExpr(value=inner) | ast.GeneratorExp(elt=inner) | ast.ListComp(elt=inner):
            return split(source, inner, hops)
        case ast.Call(func=ast.Name(id="bool" | "all" | "any"), args=[inner]):
            return split(source, inner, hops)
        case ast.Compare(left=left, ops=[op], comparators=[right]):
            return _comparison(source, left, op, right, hops)
        case ast.Name() | ast.Attribute() | ast.Call() | ast.Subscript():
            followed = _followed(source, node, hops - 1) if hops else UNKNOWN
            return by_name(_name(source, node)) if followed == UNKNOWN else followed
    return UNKNOWN


def _without_none_check(operands: list[ast.expr]) -> list[ast.expr]:
    """Reduce `d is not None and d.type == "npu"` to its second half, which alone names the backend."""
    match operands:
        case [
            ast.Compare(left=subject, ops=[ast.IsNot()], comparators=[ast.Constant(value=None)]),
            ast.Compare(left=ast.Attribute(value=owner, attr="type")),
        ] if dotted(subject) == dotted(owner):
            return operands[1:]
    return operands


def _followed(source: Source, node: ast.expr, hops: int) -> Split:
    if isinstance(node, ast.Name):
        origin = flow.value(source, node)
        # A flag that is set to a constant is meant to be edited, so its value proves nothing.
        return UNKNOWN if isinstance(origin, (ast.Name, ast.Constant)) else split(source, origin, hops)
    if len(kept := flow.stored(source, node)) == 1:
        return UNKNOWN if isinstance(kept[0], ast.Constant) else split(source, kept[0], hops)
    function = flow.local_function(source, node.func if isinstance(node, ast.Call) else node)
    return returned(source, function.body, hops) if function else UNKNOWN


def returned(source: Source, body: list[ast.stmt], hops: int = 3) -> Split:
    """Return the backends on which a function can return true and false, going by its `return`s."""
    result, left = Split(NONE, NONE), EVERY
    for statement in body:
        match statement:
            case ast.Return(value=ast.expr() as answer):
                given = split(source, answer, hops)
                return Split(result.true | left & given.true, result.false | left & given.false)
            case ast.If(test=test, body=[*_, ast.Return(value=ast.expr() as answer)], orelse=[]):
                taken, given = split(source, test, hops), split(source, answer, hops)
                here = left & taken.true
                result = Split(result.true | here & given.true, result.false | here & given.false)
                left &= taken.false
            case ast.If() | ast.Try() | ast.With() | ast.For() | ast.While():
                break
    return Split(result.true | left, result.false | left)


def _name(source: Source, node: ast.expr) -> str:
    """Return a node's name with import aliases resolved, followed by any one-word string arguments."""
    if not isinstance(node, ast.Call):
        return flow.qualified(source, node) or dotted(node)
    texts = [text for given in node.args for text in map(string, getattr(given, "elts", [given])) if text]
    name = flow.qualified(source, node.func) or dotted(node)
    return " ".join([name, *(text for text in texts if " " not in text)])


@functools.lru_cache(maxsize=4096)
def by_name(name: str) -> Split:
    words = words_of(name)
    backends = named_by(words)
    if not backends and "cpu" in words and words_of(name.rpartition(".")[2]) - _FILLER == {"cpu"}:
        backends = CPU
    elif not backends and _ANY_ACCELERATOR.search(name):
        backends = ACCELERATORS
    return ~Split.on(backends) if words & _NEGATIONS else Split.on(backends)


def _comparison(source: Source, left: ast.expr, op: ast.cmpop, right: ast.expr, hops: int) -> Split:
    negated = isinstance(op, (ast.NotEq, ast.NotIn, ast.IsNot))
    if isinstance(right, ast.Constant) and (right.value is None or isinstance(right.value, bool)):
        subject = split(source, left, hops)
        return subject if bool(right.value) != negated else ~subject
    is_match = negated or isinstance(op, (ast.Eq, ast.In, ast.Is))
    if is_match and (backends := _literal(source, right) or _literal(source, left)):
        return ~Split.on(backends) if negated else Split.on(backends)
    if not (holds := _ORDERINGS.get(type(op))):
        return UNKNOWN
    # One vendor's device count is 0 on every other vendor's host.
    for count, bound, compare in ((left, right, holds), (right, left, lambda a, b: holds(b, a))):
        subject = split(source, count, hops) if integer(count) is None else UNKNOWN
        if subject.true not in (EVERY, NONE):
            limit = integer(bound)
            at_zero = compare(0, 2 if limit is None else limit)
            return Split(EVERY, subject.true) if at_zero else Split(subject.true, EVERY)
    return UNKNOWN


def _literal(source: Source, node: ast.expr, nested: bool = False) -> Backends:
    """Return the backends in a value such as `"cuda:0"`, `("xpu", "npu")` or `Kind.MULTI_GPU`."""
    origin = flow.value(source, node)
    match origin:
        case ast.Tuple(elts=items) | ast.List(elts=items) | ast.Set(elts=items) if not nested:
            return NONE.union(*(_literal(source, item, nested=True) for item in items))
        case ast.Call(args=[first, *_]) if last_name(origin) == "device":
            text = template(first)
        case ast.Name() | ast.Attribute() if last_name(origin).isupper():
            text = last_name(origin)
        case _:
            text = template(origin)
    words = words_of(text)
    return NONE if " " in text else named_by(words) | (CPU if words in ({"cpu"}, {"multi", "cpu"}) else NONE)


def admitted(source: Source, decorator: ast.expr) -> Backends:
    """Return the backends that a decorator, a pytest mark or a call like `require_cuda()` lets through."""
    origin = flow.value(source, decorator)
    if isinstance(origin, (ast.List, ast.Tuple)):
        return EVERY.intersection(*(_admitted(source, flow.value(source, mark)) for mark in origin.elts))
    return _admitted(source, origin) & _admitted(source, decorator)


def _admitted(source: Source, node: ast.expr) -> Backends:
    name = last_name(node)
    if name in ("skipif", "skipIf", "skipUnless", "xfail", "assertTrue") and isinstance(node, ast.Call):
        condition = argument(node, 0, "condition")
        found = split(source, condition) if condition else UNKNOWN
        return found.true if name in ("skipUnless", "assertTrue") else found.false
    if name == "skip":
        return NONE
    called, _, arguments = _name(source, node).partition(" ")
    # Of `tests.cuda_utils.require_torch`, only the last part says what the test needs.
    words = words_of(name) | (words_of(called) & {"mark"})
    if name in ("parametrize", "filterwarnings") or not words & {"skip", "if", *_DEMANDS}:
        return EVERY
    found = by_name(f"{name} {arguments}")
    for keyword in getattr(node, "keywords", ()):  # @RunIf(min_cuda_gpus=1, mps=False)
        if isinstance(keyword.value, ast.Constant) and (named := named_by(words_of(keyword.arg or ""))):
            found &= Split.on(named) if keyword.value.value else ~Split.on(named)
    return found.false if "skip" in words else found.true
