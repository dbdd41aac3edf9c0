"""Finds an accelerator that torch can use although no vendor's tool lists it.

Call this when accelci has chosen cpu by itself. A host with no vendor's driver pays a few `stat` calls.
"""

import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from accelci import backends
from accelci.backends import masks, tool
from accelci.backends.advice import Advice
from accelci.backends.model import Environment
from accelci.errors import InfrastructureError
from accelci.worker.registry import STACKS, Stack


class _Signs(NamedTuple):
    """What shows, without importing torch, that a stack may have devices here."""

    files: tuple[str, ...]  # the driver's; any one will do
    # For drivers that ordinary laptops have too: the library that only a torch for this stack has.
    library: str = ""


SIGNS = {
    "cuda": _Signs(("/dev/nvidiactl", "/dev/nvgpu", "/dev/nvhost-gpu", "/usr/lib/wsl/lib/libcuda.so.1")),
    "rocm": _Signs(("/dev/kfd",), "libtorch_hip.so"),
    "xpu": _Signs(
        tuple(
            f"/usr/{folder}/libze_intel_gpu.so.1"
            for folder in ("lib/x86_64-linux-gnu", "lib64", "lib", "local/lib")
        ),
        "libtorch_xpu.so",
    ),
    "npu": _Signs(("/dev/davinci_manager",)),
    "mlu": _Signs(("/dev/cambricon_ctl",)),
    "hpu": _Signs(("/sys/module/habanalabs",)),
    "musa": _Signs(("/dev/mtgpu.0", "/sys/module/mtgpu")),
}
# Runs in the test interpreter, and imports torch only if that could see the stack's devices.
_COUNT = """
import importlib, importlib.util, os, sys
name, device_type, extension, library = sys.argv[1:]
found, count = importlib.util.find_spec("torch"), 0
if not found:
    sys.exit("it has no torch")
if os.path.exists(os.path.join(os.path.dirname(found.origin), "lib", library) if library else found.origin):
    if importlib.util.find_spec(extension.partition(".")[0]):
        import torch
        importlib.import_module(extension)
        if device_type != "cuda" or bool(torch.version.hip) == (name == "rocm"):
            count = getattr(torch, device_type).device_count()
print("\\ndevices:", count)
"""
_CHOOSE_CPU = "To run without them, name cpu with --target, --backend or ACCELCI_BACKEND."


def check(env: Environment, python: str = "") -> list[Advice]:
    """Raise if torch in `python` sees a device. Returns a warning for each driver that it cannot ask about.

    The default is the Python on PATH.
    """
    warnings = []
    for name, signs in SIGNS.items():
        sign = next((file for file in signs.files if Path(file).exists()), None)
        if sign is None or masks.hides_on_purpose(STACKS[name], env):
            continue
        backend = backends.load(name)
        program = backend.tools[0]
        state, fix = (
            (f"{program} lists none", f"Run {program} on the host, and check the driver.")
            if backend.present(env)
            else (f"{program} is not on PATH", f"Install {program}, or put it on PATH.")
        )
        count = _count(STACKS[name], signs.library, python, env)
        if isinstance(count, str):
            cause = f"This host has {sign}, so it may have {name} devices, but {state} and {count}."
            warnings.append(Advice(f"{cause} accelci uses cpu.", f"{fix} {_CHOOSE_CPU}"))
        elif count:
            raise InfrastructureError(
                f"torch sees {count} {name} device{'s' * (count > 1)}, but {state}.", f"{fix} {_CHOOSE_CPU}"
            )
    return warnings


def _count(stack: Stack, library: str, python: str, env: Environment) -> int | str:
    """Return how many devices torch sees, or a clause that says why it cannot be asked."""
    python = python or ("python" if shutil.which("python", path=env.get("PATH")) else "python3")
    argv = [python, "-c", _COUNT, stack.name, stack.device_type, stack.extension or "torch", library]
    timeout = tool.seconds_from(env, "ACCELCI_TOOL_TIMEOUT", tool.DEFAULT_TIMEOUT)
    try:
        done = subprocess.run(
            argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=timeout
        )
    except OSError as error:
        return f"{python} cannot be asked ({error.strerror})"
    except subprocess.TimeoutExpired:
        return f"{python} did not count them within {timeout:g} s"
    answer = done.stdout.rpartition("\ndevices: ")[2].partition("\n")[0]
    if answer.isdecimal():
        return int(answer)
    last_line = done.stderr.strip().rpartition("\n")[2][:200]
    return f"{python} cannot count them ({last_line or f'exit code {done.returncode}'})"
