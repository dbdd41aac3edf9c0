"""Small helpers that inspect one node of a syntax tree."""

import ast

from accelci.lint.source import Source

HOLE = "{}"
LOGGERS = ("print", "debug", "info", "warn", "warning", "error", "log")


def last_name(node: ast.AST) -> str:
    """Return the last name in an expression: `c` for both `a.b.c` and `a.b.c()`."""
    if isinstance(node, ast.Call):
        node = node.func
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def dotted(node: ast.AST) -> str:
    """Return the names in an expression as written: `a.b.c` for both `a.b().c` and `a[0].b.c()`."""
    names = []
    while isinstance(node, (ast.Attribute, ast.Call, ast.Subscript)):
        if isinstance(node, ast.Attribute):
            names.append(node.attr)
        node = node.func if isinstance(node, ast.Call) else node.value
    return ".".join(filter(None, [last_name(node), *reversed(names)]))


def string(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def integer(node: ast.AST | None) -> int | None:
    return node.value if isinstance(node, ast.Constant) and type(node.value) is int else None


def pieces(node: ast.expr) -> list[str | ast.expr]:
    """Split an f-string, or a string built with `+`, `%` or `format`, into its text and expressions."""
    match node:
        case ast.Constant(value=str(text)):
            return [text]
        case ast.JoinedStr(values=values):
            return [v.value if isinstance(v, ast.FormattedValue) else string(v) or "" for v in values]
        case ast.BinOp(op=ast.Add(), left=ast.Constant(value=str(text)), right=right):
            return [text, right]
        case ast.BinOp(op=ast.Mod(), left=ast.Constant(value=str(text)), right=right):
            values = right.elts if isinstance(right, ast.Tuple) else [right]
            return _interleave(text.replace("%s", "%d").split("%d"), values)
        case ast.Call(func=ast.Attribute(value=ast.Constant(value=str(text)), attr="format"), args=values):
            return _interleave(text.split(HOLE), values)
    return []


def _interleave(texts: list[str], values: list[ast.expr]) -> list[str | ast.expr]:
    between: list[str | ast.expr] = []
    for value, text in zip(values, texts[1:], strict=False):
        between += [value, text]
    return [texts[0], *between]


def template(node: ast.expr) -> str:
    """Return a string's text with `{}` for each expression, or "" if the node is not a string."""
    return "".join(piece if isinstance(piece, str) else HOLE for piece in pieces(node))


def argument(call: ast.Call, index: int | None, *names: str) -> ast.expr | None:
    if index is not None and index < len(call.args):
        return call.args[index]
    return next((keyword.value for keyword in call.keywords if keyword.arg in names), None)


def unwrapped(node: ast.expr) -> ast.expr:
    """Remove the calls of `int()` and `str()` around an expression."""
    while isinstance(node, ast.Call) and dotted(node.func) in ("int", "str") and len(node.args) == 1:
        node = node.args[0]
    return node


def is_condition(source: Source, node: ast.AST) -> bool:
    """Return whether the node is used only as true or false."""
    parent, field = source.places[node]
    match parent:
        case ast.UnaryOp(op=ast.Not()):
            return True
        case ast.BoolOp(values=values):
            return node is not values[-1] or is_condition(source, parent)
        case ast.Call(args=[first, *_]) if first is node:
            return last_name(parent) in ("skipif", "skipIf", "skipUnless", "bool", "assertTrue")
    return field in ("test", "ifs")


def is_message(source: Source, node: ast.AST) -> bool:
    """Return whether the node is used only in a log line or an error's text."""
    return any(
        field in ("msg", "exc") or (isinstance(parent, ast.Call) and last_name(parent) in LOGGERS)
        for parent, field in source.ancestry(node)
    )


def expects_error(source: Source, node: ast.AST) -> bool:
    return any(
        "raises" in last_name(item.context_expr).lower()
        for parent, field in source.ancestry(node)
        if isinstance(parent, ast.With) and field == "body"
        for item in parent.items
    )


def in_test(source: Source, node: ast.AST) -> bool:
    function = source.function_of(node)
    return function is not None and function.name.startswith("test")
