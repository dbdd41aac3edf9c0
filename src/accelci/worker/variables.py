"""Notes which environment variables Python code looks up."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Callable, Container, Iterator, Mapping

# What torch's native libraries may read as they are loaded, where we cannot watch.
NATIVE_VARIABLES = re.compile(
    r"_*(PYTORCH|TORCH|ATEN|C10|CAFFE2|GLOG|GLOO|KINETO|NPY|OMP|GOMP|KMP|MKL|OPENBLAS|GOTO|DNNL|ONEDNN|FBGEMM"
    r"|CUDA|CUDNN|CUBLAS|NV|NCCL|RCCL|HIP|HSA|ROC|AMD|MIOPEN|ZE|SYCL|UR_|ONEAPI|CCL).*|.*_THREADS|.*_VISIBLE_(DEVICES|MODULES)"
)
# Those of them that accelci or torchrun sets for each gang or rank, and that are read only when needed.
_READ_LATE = re.compile(
    r"TORCH(ELASTIC|INDUCTOR)_.*|TORCH_NCCL_ASYNC_ERROR_HANDLING|TORCH_EXTENSIONS_DIR|.*_DEVICE_ORDER|PYTORCH_NVML_BASED_CUDA_CHECK"
    r"|ZE_FLAT_DEVICE_HIERARCHY"
)


@functools.cache
def _is_native(name: str) -> bool:
    return bool(NATIVE_VARIABLES.fullmatch(name)) and not _READ_LATE.fullmatch(name)


def native_variables(env: Mapping[str, str], left_out: Container[str] = ()) -> dict[str, str]:
    """Return the part of `env` that a native library may read as it is loaded."""
    return {name: value for name, value in env.items() if _is_native(name) and name not in left_out}


def current_variables() -> dict[str, str]:
    """Return the environment, without that counting as a look-up."""
    return {os.fsdecode(name): os.fsdecode(value) for name, value in Snapshot().data.items()}


@contextlib.contextmanager
def noting_variables(note: Callable[[str], None]) -> Iterator[None]:
    """Call `note` with the name of each variable that is looked up inside the block."""
    environ_class, decode = os._Environ, os.fsdecode
    look_up = environ_class.__getitem__

    def noting(environ: os._Environ[str], name: str) -> str:
        note(decode(name))
        return look_up(environ, name)

    environ_class.__getitem__ = noting  # type: ignore[method-assign,assignment]
    try:
        yield
    finally:
        environ_class.__getitem__ = look_up  # type: ignore[method-assign]


class Snapshot:
    """The environment at one moment. Taking and comparing it counts as no look-up."""

    _environ = os.environ  # whatever a test puts in its place

    def __init__(self) -> None:
        self.data: dict[bytes, bytes] = dict(vars(self._environ)["_data"])  # far faster than decoding each

    def changed_since(self, earlier: Snapshot) -> list[str]:
        """Return the names of the variables that differ."""
        changes = () if earlier.data == self.data else earlier.data.items() ^ self.data.items()
        return sorted({name.decode(errors="replace") for name, _ in changes})
