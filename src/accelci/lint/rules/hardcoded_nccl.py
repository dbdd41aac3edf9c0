import ast
from collections.abc import Iterator

from accelci.lint import flow
from accelci.lint.model import Audience, Hit, Rule
from accelci.lint.source import Source
from accelci.lint.syntax import argument, dotted, expects_error, last_name, string
from accelci.lint.vendors import CUDA, NOT_CUDA, named_by, words_of

_START_A_GROUP = ("init_process_group", "init_distributed")
_KEYWORDS = ("backend", "dist_backend")


def check(source: Source, audience: Audience) -> Iterator[Hit]:
    for call in source.nodes(ast.Call, "nccl"):
        name = flow.qualified(source, call.func).rpartition(".")[2] or last_name(call)
        if name not in (*_START_A_GROUP, "new_group") or expects_error(source, call):
            continue
        given = argument(call, 0 if name in _START_A_GROUP else 2, *_KEYWORDS)
        for origin in flow.values(source, given) if given else ():
            if given and _is_only_nccl(origin):
                yield Hit(
                    given,
                    "Only CUDA and ROCm builds of torch have NCCL.",
                    "Write `accelci.device.collective()`, or "
                    "`torch.distributed.get_default_backend_for_device(device)` (torch 2.6 or later).",
                    NOT_CUDA,
                    origin=origin,
                    about_cuda=True,
                )


def _is_only_nccl(node: ast.expr) -> bool:
    text = string(node) or (last_name(node) if dotted(node).endswith("Backend.NCCL") else "")
    words = words_of(text.lower())
    return "nccl" in words and named_by(words) == CUDA


RULE = Rule(
    "hardcoded-nccl", "error", "NCCL hard-coded as a process group's backend", check, needs_backends=True
)
