import ast
from collections.abc import Iterator

from accelci.lint import flow
from accelci.lint.model import Audience, Hit, Rule
from accelci.lint.placement import driver_start_before
from accelci.lint.source import Source
from accelci.lint.syntax import argument, last_name, string
from accelci.lint.vendors import ACCELERATORS


def check(source: Source, audience: Audience) -> Iterator[Hit]:
    for call in source.nodes(ast.Call, '"fork"', "'fork'", "os.fork"):
        if _forks(source, call) and (start := driver_start_before(source, call)):
            yield Hit(
                call,
                f"Line {start.lineno} initialises the device, so a child that is forked later cannot use it.",
                'Use the "spawn" start method, or fork before the first use of a device.',
                ACCELERATORS,
                origin=start,
            )


def _forks(source: Source, call: ast.Call) -> bool:
    chooses = last_name(call) in ("get_context", "set_start_method")
    method = argument(call, 0 if chooses else None, "start_method", "method")
    return string(method) == "fork" or flow.qualified(source, call.func) == "os.fork"


RULE = Rule("fork-after-init", "advice", "a fork after the device was initialised", check)
