import ast
from collections.abc import Iterator

from accelci.lint.conditions import split
from accelci.lint.model import Audience, Hit, Rule
from accelci.lint.source import Source
from accelci.lint.vendors import CUDA, OTHER_ACCELERATORS


def check(source: Source, audience: Audience) -> Iterator[Hit]:
    for attribute in source.nodes(ast.Attribute, "is_cuda"):
        if attribute.attr == "is_cuda" and _is_demanded(source, attribute):
            yield Hit(
                attribute,
                "`.is_cuda` is false on other accelerators, so this check refuses them.",
                "If any accelerator will do, write `t.device.type == device.type`.",
                OTHER_ACCELERATORS,
                about_cuda=True,
            )


def _is_demanded(source: Source, node: ast.Attribute) -> bool:
    """Return whether the code fails when `.is_cuda` is false, rather than taking a slower path."""
    match source.statement_of(node):
        case (
            ast.Assert(test=test)
            | ast.Expr(value=ast.Call(func=ast.Attribute(attr="assertTrue"), args=[test, *_]))
        ):
            return split(source, test).true <= CUDA
        case ast.If(test=test, body=[ast.Raise()]):
            return split(source, test).false <= CUDA
    return False


RULE = Rule("is-cuda-check", "advice", "`.is_cuda` taken to mean any accelerator", check)
