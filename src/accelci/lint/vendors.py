"""Sets of backends, and the words in code that refer to them."""

import functools
import re
from collections.abc import Iterable

from accelci.worker.registry import STACKS

Backends = frozenset[str]

# These are not built in, but projects check for them, and a plugin can make one a target.
_FOREIGN = ("mps", "xla", "sdaa", "mtia", "neuron", "supa")
OTHER = "other backends"

NONE: Backends = frozenset()
BUILT_IN: Backends = frozenset(STACKS)
EVERY = BUILT_IN | {*_FOREIGN, OTHER}
CPU: Backends = frozenset({"cpu"})
ACCELERATORS = EVERY - CPU
# "cuda", torch.cuda and "nccl" are right on ROCm too.
CUDA: Backends = frozenset(name for name, stack in STACKS.items() if stack.device_type == "cuda")
NOT_CUDA = EVERY - CUDA
OTHER_ACCELERATORS = ACCELERATORS - CUDA
DEVICE_TYPES = tuple(dict.fromkeys(stack.device_type for stack in STACKS.values() if stack.name != "cpu"))
# A regular expression for those that are not "cuda".
OTHER_TYPE = f"(?:{'|'.join(kind for kind in DEVICE_TYPES if kind != 'cuda')})"

_SYNONYMS = {
    CUDA: "gpu gpus multigpu cudnn cublas cutlass nvml pynvml nvtx cudagraph cudagraphs",
    frozenset({"cuda"}): "nvidia ampere hopper blackwell a100 h100 b200 sm70 sm75 sm80 sm89 sm90 sm100",
    frozenset({"rocm"}): "amd hip rccl mi300",
    frozenset({"xpu"}): "ipex",
    frozenset({"npu"}): "ascend",
    frozenset({"mlu"}): "cambricon",
    frozenset({"hpu"}): "habana gaudi",
    frozenset({"musa"}): "mthreads",
    frozenset({"xla"}): "tpu",
}
_OWN_WORDS = {
    name: {stack.device_type, *dict(stack.collectives)} for name, stack in STACKS.items() if name != "cpu"
}
_BY_WORD = {
    **{name: frozenset({name}) for name in ACCELERATORS},
    **{
        word: frozenset(name for name, own in _OWN_WORDS.items() if word in own)
        for word in NONE.union(*_OWN_WORDS.values()) - {"gloo"}
    },
    **{word: backends for backends, synonyms in _SYNONYMS.items() for word in synonyms.split()},
}
_WORD = re.compile(r"ROCm|[A-Z]+(?![a-z])[0-9]*|[A-Z]?[a-z]+[0-9]*")
# Packages that their makers build only for CUDA and ROCm. Triton is not one: XPU and NPU have it too.
CUDA_LIBRARY = re.compile(
    r"(?<![a-z])(apex|cupy|cutlass|deep_ep|deep_gemm|flash_attn|flashinfer|megatron|ms_?amp|pycuda|pynvml|tensorrt"
    r"|transformer_?engine|nvshmem|cutile)(?![a-z])"
)


@functools.lru_cache(maxsize=8192)
def words_of(name: str) -> frozenset[str]:
    """Return the lower-case words of a snake_case, camelCase or dotted name, or of a path."""
    return frozenset(word.lower() for word in _WORD.findall(name))


def named_by(words: Iterable[str]) -> Backends:
    """Return the accelerators that these words refer to."""
    return NONE.union(*(_BY_WORD.get(word, NONE) for word in words))


def is_cuda_library(name: str) -> bool:
    return bool(CUDA_LIBRARY.search(name.lower()))


def spell(backends: Backends) -> str:
    *first, last = [name for name in dict.fromkeys((*STACKS, *_FOREIGN, OTHER)) if name in backends]
    return f"{', '.join(first)} and {last}" if first else last
