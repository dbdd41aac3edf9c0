"""Tells the user's code apart from that of Python, torch, pytest and accelci."""

import functools
import re

_MACHINERY = re.compile(
    r"^<|/(site|dist)-packages/(torch|torch_\w+|_pytest|pytest\w*|pluggy|coverage)[/.]|/accelci/worker/"
    r"|/lib(64)?/python[\d.t]+/(?!site-packages|dist-packages)|/bin/(torchrun|pytest|accelerate|deepspeed)$"
)
# Where torch's public collectives are.
C10D = "/torch/distributed/distributed_c10d.py"


@functools.lru_cache(maxsize=4096)
def is_machinery(path: str) -> bool:
    """Whether a file is Python's, torch's, pytest's or accelci's."""
    return bool(_MACHINERY.search(path))
