import ast
import re
from collections.abc import Iterator

from accelci.lint import flow
from accelci.lint.model import Audience, Hit, Rule
from accelci.lint.source import Source
from accelci.lint.syntax import argument, string
from accelci.lint.vendors import NOT_CUDA, OTHER_TYPE

_TAKE_A_TYPE = {
    "torch.autocast": "torch.autocast(t.device.type, ...)",
    "torch.amp.autocast": "torch.autocast(t.device.type, ...)",
    "torch.amp.autocast_mode.autocast": "torch.autocast(t.device.type, ...)",
    "torch.amp.GradScaler": "torch.amp.GradScaler(device.type)",
    "torch.amp.custom_fwd": "torch.amp.custom_fwd(device_type=kind)",
    "torch.amp.custom_bwd": "torch.amp.custom_bwd(device_type=kind)",
    "torch.is_autocast_enabled": "torch.is_autocast_enabled(t.device.type)",
}
_DEFAULT_TO_CUDA = ("torch.amp.GradScaler", "torch.is_autocast_enabled")
_WORDS = ("autocast", "gradscaler", "custom_fwd", "custom_bwd")
_OLD_TORCH = re.compile(r"hasattr\(|version|torch_(ge|lt|greater|less)", re.IGNORECASE)
_OTHER_TYPES = re.compile(rf"is_autocast_(cpu|xpu)_enabled|autocast\((device_type=)?[\"']{OTHER_TYPE}")


def check(source: Source, audience: Audience) -> Iterator[Hit]:
    for node in (*source.nodes(ast.Call, *_WORDS), *_bare_decorators(source)):
        name = flow.qualified(source, node.func if isinstance(node, ast.Call) else node)
        neutral = name.replace("torch.cuda.amp.", "torch.amp.")
        if neutral not in _TAKE_A_TYPE or _is_for_old_torch(source, node) or source.says(_OTHER_TYPES, node):
            continue
        given = argument(node, 0, "device_type", "device") if isinstance(node, ast.Call) else None
        if name != neutral or (given is None and name in _DEFAULT_TO_CUDA):
            yield _hit(node, neutral, None)
        elif given:
            yield from (
                _hit(node, name, kind) for kind in flow.values(source, given) if string(kind) == "cuda"
            )


def _hit(node: ast.expr, name: str, origin: ast.expr | None) -> Hit:
    why = "This applies only to CUDA, so other devices compute in a different precision, with no error."
    return Hit(node, why, f"Write `{_TAKE_A_TYPE[name]}`.", NOT_CUDA, origin=origin, about_cuda=True)


def _bare_decorators(source: Source) -> Iterator[ast.expr]:
    for function in source.nodes(ast.FunctionDef, "custom_fwd", "custom_bwd"):
        source.open(function)
        yield from (mark for mark in function.decorator_list if not isinstance(mark, ast.Call))


def _is_for_old_torch(source: Source, node: ast.expr) -> bool:
    return any(
        isinstance(parent, ast.ExceptHandler)
        or (isinstance(parent, (ast.If, ast.IfExp)) and _OLD_TORCH.search(source.text_of(parent.test)))
        for parent, _ in source.ancestry(node)
    )


RULE = Rule(
    "cuda-autocast", "warning", "mixed precision that applies only to CUDA", check, needs_backends=True
)
