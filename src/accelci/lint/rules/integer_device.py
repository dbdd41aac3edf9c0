import ast
import re
from collections.abc import Iterator

from accelci.lint import flow
from accelci.lint.model import Audience, Hit, Rule
from accelci.lint.placement import (
    BARE_INDEX,
    USE_DEVICE,
    bare_index_breaks,
    is_torch_device,
    slots,
    takes_an_index,
)
from accelci.lint.source import Source
from accelci.lint.syntax import expects_error, integer
from accelci.lint.vendors import CPU

_WORDS = (re.compile(r"\.to\([0-9]"), re.compile(r"dev(ice)?( = |=|\()[0-9]"))


def check(source: Source, audience: Audience) -> Iterator[Hit]:
    breaks, doubtful = bare_index_breaks(audience)
    for slot in slots(source, *_WORDS):
        origin = flow.value(source, slot.value)
        if integer(origin) is None or not slot.of_torch or takes_an_index(source, slot.call):
            continue
        # `torch.device(0).type` is reported by backend-from-index instead.
        is_asked = isinstance(source.parent(slot.call), ast.Attribute) and is_torch_device(source, slot.call)
        if not is_asked and not expects_error(source, slot.call):
            yield Hit(slot.value, BARE_INDEX, USE_DEVICE, breaks - CPU, doubtful, origin, breaks_if_named=CPU)


RULE = Rule("integer-device", "warning", "an integer used as a device", check)
