import ast
import re
from collections.abc import Iterator

from accelci.lint.conditions import split
from accelci.lint.model import Audience, Hit, Rule
from accelci.lint.source import FUNCTIONS, Source
from accelci.lint.syntax import last_name

_ASKS_THE_HOST = re.compile(r"available|count|has_|TEST_[A-Z]", re.IGNORECASE)


def check(source: Source, audience: Audience) -> Iterator[Hit]:
    if "def test" not in source.text:
        return
    for branch in _opening_branches(source):
        condition = split(source, branch.test)
        if "cpu" not in condition.false and _ASKS_THE_HOST.search(source.text_of(branch.test)):
            yield Hit(
                branch.test,
                "Without the device this test returns, and is reported as passed.",
                'Write `pytest.skip("needs a device")` in place of `return`.',
                condition.true,
            )


def _opening_branches(source: Source) -> Iterator[ast.If]:
    """Yield each `if ...: return` that comes before a test's first check."""
    branches = source.nodes(ast.If, "available", "device_count", "cuda", "gpu")
    for test in dict.fromkeys(map(source.parent, branches)):
        if isinstance(test, FUNCTIONS) and test.name.startswith("test"):
            for statement in test.body:
                if isinstance(statement, ast.If) and _only_returns(statement):
                    yield statement
                elif _checks_something(statement):
                    break


def _only_returns(branch: ast.If) -> bool:
    *before, last = branch.body
    logs = all(
        isinstance(line, ast.Expr) and last_name(line.value) in ("print", "info", "warn", "warning")
        for line in before
    )
    return logs and isinstance(last, ast.Return) and not isinstance(last.value, ast.Call)


def _checks_something(statement: ast.stmt) -> bool:
    """Return whether a statement may check something. A call whose result is not used may hold asserts."""
    return any(
        isinstance(node, (ast.Assert, ast.With))
        or (
            isinstance(node, ast.Expr)
            and isinstance(node.value, ast.Call)
            and "seed" not in last_name(node.value)
        )
        for node in ast.walk(statement)
    )


RULE = Rule("silent-test-return", "warning", "a test that passes when it has no device", check)
