import ast
import re
from collections.abc import Iterator

from accelci.lint import flow
from accelci.lint.model import Audience, Hit, Rule
from accelci.lint.placement import is_torch_device, slot_of
from accelci.lint.source import Source
from accelci.lint.syntax import (
    HOLE,
    argument,
    dotted,
    in_test,
    last_name,
    pieces,
    string,
    template,
    unwrapped,
)
from accelci.lint.vendors import ACCELERATORS

_WORDS = ("get_rank(", '"rank"', "'rank'")
_ONE_HOST = re.compile(r"localhost|127\.0\.0\.1|mp\.spawn|multiprocessing\.spawn")


def check(source: Source, audience: Audience) -> Iterator[Hit]:
    calls = [] if source.is_test else list(source.nodes(ast.Call, *_WORDS))
    if not calls or _ONE_HOST.search(source.text):
        return
    for call in calls:
        for index in _indices(source, call):
            origin = unwrapped(flow.value(source, unwrapped(index)))
            if _is_global_rank(source, origin) and not in_test(source, call):
                yield Hit(
                    index,
                    "On every host but the first, the global rank is higher than the last device index.",
                    'Write `int(os.environ["LOCAL_RANK"])`, or `accelci.device.get()`.',
                    ACCELERATORS,
                    origin=origin,
                )


def _indices(source: Source, call: ast.Call) -> Iterator[ast.expr]:
    if last_name(call) in ("set_device", "set_device_index", "cuda"):
        yield from call.args[:1]
    yield from getattr(argument(call, None, "device_ids"), "elts", ())
    if slot := slot_of(source, call):
        if template(slot.value).endswith(f":{HOLE}"):
            yield [piece for piece in pieces(slot.value) if isinstance(piece, ast.expr)][-1]
        elif slot.of_torch:
            yield call.args[-1] if call.args and is_torch_device(source, call) else slot.value


def _is_global_rank(source: Source, node: ast.expr) -> bool:
    match node:
        case ast.Call(args=[], keywords=[]):
            name = flow.qualified(source, node.func) or dotted(node)
            return name in ("torch.distributed.get_rank", "deepspeed.comm.get_rank", "dist.get_rank")
        case ast.Subscript(slice=key) | ast.Call(args=[key, *_]):
            return string(key) == "RANK" and "env" in dotted(node)
    return False


RULE = Rule("global-rank-as-device", "advice", "the global rank used as a device index", check)
