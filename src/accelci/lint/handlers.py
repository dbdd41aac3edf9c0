"""Tells an `except` clause that recovers from a failure from one that only reports it."""

import ast

from accelci.lint.syntax import argument, integer, last_name

_CATCH_ALL = {"Exception", "BaseException", "RuntimeError", "AssertionError"}
_READS_THE_ERROR = {"format_exc", "exc_info", "ExceptionWrapper"}
_SKIPS_OR_WARNS = {"skip", "skipTest", "xfail", "debug", "info", "warn", "warning", "warning_once"}
_LOGS_AN_ERROR = {"error", "exception", "critical", "print_exc", "print_exception"}


def recovers(handler: ast.ExceptHandler) -> bool:
    """Return whether the handler catches the error of a missing device and lets the program carry on."""
    caught = getattr(handler.type, "elts", [handler.type])
    if handler.type and not any(last_name(kind) in _CATCH_ALL for kind in caught):
        return False
    steps = [node for node in ast.walk(handler) if isinstance(node, ast.stmt) and not hasattr(node, "body")]
    if any(_fails(step) or _passes_on(step, handler.name) for step in steps):
        return False
    # A handler that logs an error has recovered only if it also does something else.
    others = [step for step in steps if not _logs_an_error(step, handler.name)]
    return len(others) == len(steps) or not all(map(_does_nothing, others))


def _called(step: ast.stmt) -> str:
    return last_name(step.value) if isinstance(step, ast.Expr) else ""


def _fails(step: ast.stmt) -> bool:
    match step:
        case ast.Expr(value=ast.Call() as call) if last_name(call) in ("exit", "_exit"):
            status = argument(call, 0)
            return status is not None and integer(status) != 0
    return isinstance(step, (ast.Raise, ast.Assert)) or _called(step) in ("fail", "abort")


def _uses_the_error(step: ast.stmt, name: str | None) -> bool:
    return any(
        (isinstance(node, ast.Name) and node.id == name) or last_name(node) in _READS_THE_ERROR
        for node in ast.walk(step)
    )


def _passes_on(step: ast.stmt, name: str | None) -> bool:
    """Return whether a statement stores, returns or sends the error, for other code to report."""
    only_prints = _called(step) in {"print", "log", *_SKIPS_OR_WARNS, *_LOGS_AN_ERROR}
    return not only_prints and _uses_the_error(step, name)


def _logs_an_error(step: ast.stmt, name: str | None) -> bool:
    return _called(step) in _LOGS_AN_ERROR or (_called(step) == "print" and _uses_the_error(step, name))


def _does_nothing(step: ast.stmt) -> bool:
    match step:
        case ast.Pass() | ast.Continue() | ast.Break() | ast.Return(value=None):
            return True
    return _called(step) == "print"
