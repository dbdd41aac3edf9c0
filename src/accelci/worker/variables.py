"""Notes which environment variables Python code looks up."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterator

# What torch's native libraries may read as they are loaded, where we cannot watch.
NATIVE_VARIABLES = re.compile(
    r"_*(PYTORCH|TORCH|ATEN|C10|CAFFE2|GLOG|GLOO|KINETO|NPY|OMP|GOMP|KMP|MKL|OPENBLAS|GOTO|DNNL|ONEDNN|FBGEMM"
    r"|CUDA|CUDNN|CUBLAS|NV|NCCL|RCCL|HIP|HSA|ROC|AMD|MIOPEN|ZE|SYCL|UR_|ONEAPI|CCL).*|.*_THREADS"
)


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
        self._data: dict[bytes, bytes] = dict(vars(self._environ)["_data"])  # far faster than decoding each

    def changed_since(self, earlier: Snapshot) -> list[str]:
        """Return the names of the variables that differ."""
        changes = () if earlier._data == self._data else earlier._data.items() ^ self._data.items()
        return sorted({name.decode(errors="replace") for name, _ in changes})
