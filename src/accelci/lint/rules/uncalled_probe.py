import ast
from collections.abc import Iterator

from accelci.lint import flow
from accelci.lint.model import Audience, Hit, Rule
from accelci.lint.source import Source
from accelci.lint.syntax import dotted, is_condition, last_name
from accelci.lint.vendors import EVERY

_PROBES = (
    "is_available",
    "is_initialized",
    "device_count",
    "device_name",
    "is_nccl_available",
    "is_bf16_supported",
)


def check(source: Source, audience: Audience) -> Iterator[Hit]:
    for node in (*source.nodes(ast.Attribute, *_PROBES), *source.nodes(ast.Name, *_PROBES)):
        if last_name(node) in _PROBES and _is_tested(source, node) and _is_a_function(source, node):
            yield Hit(
                node,
                "This tests the function and not its result, so every host gets the same answer.",
                f"Call it: `{last_name(node)}()`.",
                EVERY,
            )


def _is_tested(source: Source, node: ast.expr) -> bool:
    match source.parent(node):
        case ast.Compare(comparators=[ast.Constant(value=constant)]):
            return constant is not None
    return is_condition(source, node)


def _is_a_function(source: Source, node: ast.expr) -> bool:
    if flow.qualified(source, node).startswith("torch."):
        return True
    return isinstance(node, ast.Attribute) and dotted(node.value).endswith(
        ("get_accelerator", "get_device_module")
    )


RULE = Rule("uncalled-probe", "error", "a function such as `is_available` tested without being called", check)
