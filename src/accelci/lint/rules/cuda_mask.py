import ast
import re
from collections.abc import Iterator

from accelci.lint import flow, masks
from accelci.lint.model import Audience, Hit, Rule
from accelci.lint.source import Source
from accelci.lint.syntax import in_test, is_condition, is_message, string
from accelci.lint.vendors import ACCELERATORS, CUDA, NONE
from accelci.worker.registry import STACKS

_VARIABLE = "CUDA_VISIBLE_DEVICES"
_DEAF = ACCELERATORS - {name for name, stack in STACKS.items() if _VARIABLE in stack.mask_variables}
_OTHER_MASKS = masks.any_of(masks.VARIABLES - {name for own in CUDA for name in STACKS[own].mask_variables})
_STARTS_A_PROCESS = re.compile(r"subprocess[.(_]|torchrun|Popen|spawn\(|launch\w*\(|Process\(|os\.system")
_WHY = f"Other vendors have their own variable, and ignore {_VARIABLE}."


def check(source: Source, audience: Audience) -> Iterator[Hit]:
    writes = [write for write in masks.writes(source) if write.variable == _VARIABLE]
    restores = {write: flow.value(source, write.value) for write in writes if _is_copy(source, write)}
    for write in writes:
        if write not in restores and _is_shared(source, write.node):
            hides_all = string(write.value) in ("", "-1")
            yield Hit(
                write.node, _WHY, masks.USE_CHILD_ENV, NONE if hides_all else _DEAF, _DEAF, about_cuda=True
            )
    saved = set(restores.values())
    for variable, node in masks.reads(source):
        if variable != _VARIABLE or node in saved:
            continue
        if _is_shared(source, node) and _decides_something(source, node):
            fix = "Count devices with `accelci.device.count()`, and limit them with `child_env(n)`."
            yield Hit(node, _WHY, fix, _DEAF, about_cuda=True)


def _is_copy(source: Source, write: masks.Write) -> bool:
    return masks.read_by(source, flow.value(source, write.value)) == _VARIABLE


def _is_shared(source: Source, node: ast.AST) -> bool:
    """Return whether this use has to work on other backends.

    It does not in a log line, in code that handles other vendors' variables too, or in a test of how the
    variable is parsed.
    """
    is_test_data = source.is_test and isinstance(source.parent(node), ast.Dict)
    tests_parsing = (is_test_data or in_test(source, node)) and not source.says(_STARTS_A_PROCESS, node)
    return not tests_parsing and not source.says(_OTHER_MASKS, node) and not is_message(source, node)


def _decides_something(source: Source, node: ast.expr) -> bool:
    """Return whether the value is parsed or tested, rather than only stored or printed."""
    return any(
        not is_message(source, use)
        and (isinstance(source.parent(use), (ast.Attribute, ast.Compare)) or is_condition(source, use))
        for use in (node, *flow.uses(source, node))
    )


RULE = Rule("cuda-mask", "warning", "CUDA_VISIBLE_DEVICES in code that other backends run", check)
