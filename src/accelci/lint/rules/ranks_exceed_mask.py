import ast
import bisect
import re
from collections.abc import Iterator

from accelci.lint import flow, masks
from accelci.lint.model import Audience, Hit, Rule
from accelci.lint.source import FUNCTIONS, Source, last_line
from accelci.lint.syntax import dotted, integer, last_name, pieces, string, template, unwrapped
from accelci.lint.vendors import ACCELERATORS

_OPTION = r"--(?:nproc[-_]per[-_]node|num[-_]processes|num[-_]gpus)"
_ENDS_IN_OPTION = re.compile(rf"{_OPTION}[= ]?$")
_OPTION_WITH_VALUE = re.compile(rf"{_OPTION}[= ]([0-9]{{1,9}})\b")
_MAX_MASKS = 16  # how many to try, going back from a launch
_MAX_USES = 8
_LAUNCHER = re.compile(r"launch|spawn|command|cmd", re.IGNORECASE)
_RUNS = re.compile(r"run|call|check_(call|output)|Popen|system|spawn|exec\w*")
_HOST_COUNT = re.compile(r"(device|gpu)[_.]count|(num|n)_?(gpus?|devices)$|^count$")
_CHOSEN = re.compile(r"(self\.)?(args|opts?|options|cfg|config)\.")
_ENTRY = r"([0-9]+(\.[0-9]+)?|(GPU|MIG)-[\w-]+)"
# Ranks that share a device on purpose, or a count that is checked against the mask's.
_ON_PURPOSE = re.compile(r"([\"']|backend[= ])gloo\b|device_count(\(\))? *(==|!=) *[1-9]")


def check(source: Source, audience: Audience) -> Iterator[Hit]:
    writes = [write for write in masks.writes(source) if not write.is_default]
    if not any(_size(source, write) for write in writes):
        return
    writes = sorted([*writes, *masks.removals(source)], key=_line)
    for node, count in _counts(source):
        if source.says(_ON_PURPOSE, node):
            continue
        for launch in _launches(source, node):
            mask = _mask_in_force(source, writes, launch)
            if mask and (ranks := _excess(source, count, mask)):
                size = _size(source, mask)
                yield Hit(
                    node,
                    f"This starts {ranks}, but line {mask.node.lineno} makes only {size} "
                    f"device{'s' * (size > 1)} visible, so some ranks get none.",
                    f"Start {size} rank{'s' * (size > 1)}, with `env=accelci.device.child_env({size})`.",
                    ACCELERATORS,
                    origin=mask.value if hasattr(mask.value, "lineno") else None,
                )
                break


def _launches(source: Source, node: ast.expr, hops: int = 3) -> list[ast.expr]:
    """Return the places that use a piece of a command line, following variables to the call that runs it."""
    calls = (parent for parent, _ in source.ancestry(node) if isinstance(parent, ast.Call))
    if not hops or any(_RUNS.fullmatch(last_name(call)) for call in calls):
        return [node]
    uses = flow.uses(source, node)[:_MAX_USES]
    return [node, *(launch for use in uses for launch in _launches(source, use, hops - 1))]


def _mask_in_force(source: Source, writes: list[masks.Write], launch: ast.expr) -> masks.Write | None:
    """Return the last literal mask before a launch that has not been replaced or deleted."""
    end = bisect.bisect_right(writes, last_line(source.statement_of(launch)), key=_line)
    nearest = (write for write in writes[max(0, end - _MAX_MASKS) : end] if _applies(source, write, launch))
    last = {write.variable: write for write in nearest}.values()
    return max((write for write in last if _size(source, write)), key=_line, default=None)


def _line(write: masks.Write) -> int:
    return write.node.lineno


def _size(source: Source, write: masks.Write) -> int:
    text = string(flow.value(source, write.value)) or ""
    return len(text.split(",")) if re.fullmatch(rf"{_ENTRY}(, ?{_ENTRY})*", text) else 0


def _counts(source: Source) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Yield each place that gives a launcher a number of ranks, and that number."""
    for keyword in source.nodes(ast.keyword, *masks.WORDS):
        # Pools of CPU workers have a `num_processes` too.
        if keyword.arg in ("nprocs", "nproc_per_node") or (
            keyword.arg == "num_processes" and _LAUNCHER.search(dotted(source.parent(keyword)))
        ):
            yield keyword.value, keyword.value
    kinds = (ast.Constant, ast.JoinedStr, ast.BinOp, ast.Call)
    for node in (node for kind in kinds for node in source.nodes(kind, *masks.WORDS)):
        parent = source.parent(node)
        if isinstance(parent, (ast.JoinedStr, ast.Expr)) or not re.search(_OPTION, template(node)):
            continue
        parts = pieces(node)
        if isinstance(parent, (ast.List, ast.Tuple)):
            parts += parent.elts[parent.elts.index(node) + 1 :][:1]
        for text, after in zip(parts, [*parts[1:], None], strict=True):
            if isinstance(text, str) and (found := _OPTION_WITH_VALUE.search(text)):
                yield node, ast.Constant(int(found[1]))
            elif isinstance(text, str) and _ENDS_IN_OPTION.search(text) and isinstance(after, ast.expr):
                yield node, after


def _applies(source: Source, write: masks.Write, launch: ast.expr) -> bool:
    if source.function_of(write.node) is not source.function_of(launch):
        return False
    statement = source.statement_of(write.node)
    around = [parent for parent, _ in source.ancestry(launch)]
    if statement in around:  # a `with`, a decorator or the launch's own arguments
        return True
    if isinstance(statement, ast.With) or statement.lineno > launch.lineno:
        return False
    if flow.exclusive(source, write.node, launch):
        return False
    if write.in_this_process:
        return True
    # A mapping counts only for the launch that is given it.
    given = (
        source.reads(write.mapping, source.function_of(launch))
        if write.mapping
        else flow.uses(source, statement)
    )
    return any(source.statement_of(name) in around for name in given)


def _excess(source: Source, count: ast.expr, mask: masks.Write) -> str:
    """Describe the number of ranks if it can exceed the visible devices, or else return an empty string."""
    parts = pieces(count)
    if len(parts) == 1 and isinstance(parts[0], ast.expr):
        count = parts[0]
    named = flow.value(source, unwrapped(count))
    first, *others = flow.origins(source, named)
    origin = unwrapped(named if others else first)
    text = string(origin) or ""
    number = int(text) if re.fullmatch(r"[0-9]{1,9}", text) else integer(origin)
    if number is not None:
        return f"{number} ranks" if number > _size(source, mask) else ""
    name = dotted(origin).lower()
    if _CHOSEN.match(name) or not _HOST_COUNT.search(name):
        return ""
    if isinstance(origin, ast.Call):
        # A count that is taken after this process set the mask equals the mask's size.
        around = source.statement_of(mask.node)
        masked = mask.in_this_process or isinstance(around, (ast.With, *FUNCTIONS))
        is_asked_here = isinstance(named, ast.Call) and named is not origin  # through a function of the file
        together = source.function_of(origin) is source.function_of(mask.node)
        if masked and (origin.lineno > mask.node.lineno if together else is_asked_here):
            return ""
    elif isinstance(origin, ast.Name) and any(
        isinstance(d, ast.arg) for d in flow.definitions(source, origin)
    ):
        return ""
    return "one rank for each device of the host"


RULE = Rule("ranks-exceed-mask", "error", "more ranks than visible devices", check)
