import ast
import re
from collections.abc import Iterator

from accelci.lint.conditions import split
from accelci.lint.model import Audience, Hit, Rule
from accelci.lint.source import Source
from accelci.lint.syntax import string
from accelci.lint.vendors import ACCELERATORS, CUDA, NONE, OTHER, OTHER_ACCELERATORS, Backends, named_by

_ANY_ACCELERATOR = re.compile(r"torch\.accelerator\b")
_WHY = "This lists the device types that it handles, and leaves out a backend that you support."
_FIX = "Add the backend if it can do the same. To pick any accelerator, write `accelci.device.get()`."


def check(source: Source, audience: Audience) -> Iterator[Hit]:
    # Almost every list leaves out some backend, so only those that the user names are of interest.
    wanted = NONE if audience.assumed else audience.backends & OTHER_ACCELERATORS - {OTHER}
    for node, listed in (*_lists(source), *_chains(source)) if wanted else ():
        if listed >= CUDA and not source.says(_ANY_ACCELERATOR, node):
            left_out = (name for name in wanted - listed if not source.says(_mention_of(name), node))
            yield Hit(node, _WHY, _FIX, frozenset(left_out))


def _mention_of(backend: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z]){backend}(?![a-z])", re.IGNORECASE)


def _lists(source: Source) -> Iterator[tuple[ast.expr, Backends]]:
    """Yield each `kind in ("cuda", "xpu")` and `choices=["cpu", "cuda"]`, with the backends in it."""
    for comparison in source.nodes(ast.Compare, "cuda"):
        # With CUDA alone, it is a guard for code that needs CUDA.
        if (listed := _listed(comparison.comparators[0])) - CUDA:
            yield comparison.comparators[0], listed
    for keyword in source.nodes(ast.keyword, "choices"):
        if keyword.arg == "choices":
            yield keyword.value, _listed(keyword.value)


def _listed(node: ast.expr) -> Backends:
    names = {string(item) or "" for item in getattr(node, "elts", ())} - {"cpu", "meta", "auto"}
    return named_by(names) if names <= ACCELERATORS else NONE


def _chains(source: Source) -> Iterator[tuple[ast.expr, Backends]]:
    """Yield the first test of each `if`/`elif` chain that asks which of several vendors is available."""
    for branch in source.nodes(ast.If, "cuda"):
        if getattr(source.parent(branch), "orelse", None) == [branch]:
            continue
        arms = [branch]
        while len(rest := arms[-1].orelse) == 1 and isinstance(rest[0], ast.If):
            arms.append(rest[0])
        probes = [arm.test for arm in arms[: len(ACCELERATORS)] if len(arms) > 1]
        answers = (split(source, test).true for test in probes if "available" in source.text_of(test))
        if (listed := NONE.union(*(found for found in answers if OTHER not in found))) - CUDA:
            yield branch.test, listed


RULE = Rule("backend-left-out", "advice", "a list of device types that lacks one of your backends", check)
