import ast
import re
from collections.abc import Iterator

from accelci.lint import flow
from accelci.lint.model import Audience, Hit, Rule
from accelci.lint.placement import is_torch_device, slots
from accelci.lint.source import FUNCTIONS, Source, remembered
from accelci.lint.syntax import argument, expects_error, in_test, integer, string, template
from accelci.lint.vendors import ACCELERATORS, OTHER_TYPE

_LATER_DEVICE = re.compile(rf"(?:cuda|{OTHER_TYPE}|\{{\}}):([1-9][0-9]?)")
_ENDS_IN_INDEX = re.compile(r":[1-9][0-9]?[\"']")
_COUNT_GUARD = re.compile(
    r"multi|nproc|count|world_size|(num|n|min)_?(gpu|device)|gpus|at_?least|two_|[2-9]_?gpu|lt_x"
    r"|(existing|devices)\(",
    re.IGNORECASE,
)


def check(source: Source, audience: Audience) -> Iterator[Hit]:
    if "def test" not in source.text:
        return
    for slot in slots(source, _ENDS_IN_INDEX, "torch.device("):
        if not slot.of_torch or is_torch_device(source, slot.call) or not in_test(source, slot.call):
            continue
        origin = flow.value(source, slot.value)
        index = _index(source, origin)
        if index and not expects_error(source, slot.call) and not _is_guarded(source, slot.call):
            yield Hit(
                slot.value,
                f"This test needs {index + 1} devices and does not say so, so it fails on a host with fewer.",
                f"Skip it unless `accelci.device.count() > {index}`.",
                ACCELERATORS,
                origin=origin,
            )


def _index(source: Source, node: ast.expr) -> int | None:
    if isinstance(node, ast.Call) and node.args and is_torch_device(source, node):
        if index := argument(node, 1, "index"):
            return None if string(node.args[0]) in ("cpu", "meta") else integer(index)
        node = node.args[0]
    found = _LATER_DEVICE.fullmatch(template(node))
    return int(found[1]) if found else None


def _is_guarded(source: Source, node: ast.AST) -> bool:
    """Return whether the test, or the set-up of its class or module, mentions a number of devices."""
    return any(_speaks_of_a_count(source, parent) for parent, _ in source.ancestry(node))


@remembered
def _speaks_of_a_count(source: Source, scope: ast.AST) -> bool:
    texts: list[ast.stmt | ast.expr] = []
    if isinstance(scope, FUNCTIONS):
        texts = [scope]
    elif isinstance(scope, (ast.ClassDef, ast.Module)):
        texts = [*getattr(scope, "decorator_list", ()), *getattr(scope, "bases", ())]
        texts += [statement for statement in scope.body if _sets_up(statement)]
    return any(_COUNT_GUARD.search(source.text_of(text)) for text in texts)


def _sets_up(statement: ast.stmt) -> bool:
    if isinstance(statement, FUNCTIONS):
        return statement.name.lower().startswith("setup")
    return isinstance(statement, (ast.Assign, ast.If))


RULE = Rule("unguarded-device-index", "warning", "a test that assumes a second device", check)
