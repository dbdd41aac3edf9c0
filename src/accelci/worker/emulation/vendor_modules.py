"""Fills `torch_npu` or `torch_mlu`. The vendor's own functions can be imported, and are gaps when called."""

from __future__ import annotations

import re
import sys
from importlib.machinery import ModuleSpec
from typing import Any

import torch

from accelci.worker.emulation import gaps
from accelci.worker.emulation.devices import TYPE, VENDOR

_EXTENSION = VENDOR.stack.extension
# Importing one of these redirects `cuda` to the vendor's device, so the import itself is a gap.
_CUDA_REDIRECTS = ("transfer_to_npu", "model_transfer", "gpu_migration")


class _MissingModules:
    """Finds and loads the extension's submodules that the emulator lacks, as modules of placeholders."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        first, _, below = rest.partition(".")
        if first == TYPE:
            is_missing = package in (_EXTENSION, "torch") and below in VENDOR.missing_device_modules.split()
        else:
            is_missing = package == _EXTENSION and first in VENDOR.missing_modules.split()
        if not is_missing:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        _refuse_redirect(module.__name__)
        module.__getattr__ = lambda name: _placeholder(module.__name__, name)


def _refuse_redirect(name: str) -> None:
    if name.rpartition(".")[2] in _CUDA_REDIRECTS:
        gaps.lacks(name)


def _placeholder(module: str, name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    _refuse_redirect(f"{module}.{name}")
    return gaps.placeholder(f"{module}.{name}")


def _attribute(name: str) -> Any:
    if name.startswith(f"{TYPE}_") or name in VENDOR.missing_modules.split():  # such as npu_rms_norm
        return _placeholder(_EXTENSION, name)
    raise AttributeError(f"module '{_EXTENSION}' has no attribute '{name}'")


class _Operators(torch._ops._OpNamespace):  # type: ignore[misc]
    """The vendor's namespace in `torch.ops`. An operator that the project has defined there comes first."""

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if not re.fullmatch(VENDOR.operators[1], name):
                raise
        return gaps.placeholder(f"torch.ops.{self.name}.{name}")


def fill(module: Any, device: Any) -> None:
    version = f"{torch.__version__.partition('+')[0]}+emulated"
    vars(module).update({TYPE: device, "__version__": version, "__getattr__": _attribute})
    setattr(torch.ops, VENDOR.operators[0], _Operators(VENDOR.operators[0]))
    sys.meta_path.append(_MissingModules())
