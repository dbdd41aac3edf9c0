import ast
from collections.abc import Iterator

from accelci.lint.conditions import split
from accelci.lint.model import Audience, Hit, Rule
from accelci.lint.source import Source
from accelci.lint.syntax import last_name, template
from accelci.lint.vendors import CUDA, OTHER_ACCELERATORS


def check(source: Source, audience: Audience) -> Iterator[Hit]:
    choices: list[ast.IfExp | ast.If] = [*source.nodes(ast.IfExp, "cuda"), *source.nodes(ast.If, "cuda")]
    for choice in choices:
        if {_device(choice.body), _device(choice.orelse)} != {"cuda", "cpu"}:
            continue
        if CUDA in split(source, choice.test) and "available" in source.text_of(choice.test):
            yield Hit(
                choice.test,
                "Without CUDA this picks the CPU, so any other accelerator is not used or tested.",
                "Write `accelci.device.get()`, which picks the CPU only where there is no accelerator.",
                OTHER_ACCELERATORS,
                about_cuda=True,
            )


def _device(arm: ast.AST | list[ast.stmt]) -> str:
    match arm:
        case [ast.Assign(value=inner) | ast.Return(value=ast.expr() as inner)]:
            return _device(inner)
        case ast.Call(args=[inner, *_]) if last_name(arm) == "device":
            return _device(inner)
        case ast.expr():
            return template(arm).partition(":")[0]
    return ""


RULE = Rule("cpu-fallback", "advice", "a choice of CUDA or the CPU that ignores other accelerators", check)
