"""One small module per vendor, behind the `Backend` protocol."""

import importlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, cast

from accelci.backends import masks
from accelci.backends.cpu import FALLBACK
from accelci.backends.model import Backend, Device, EnvChanges, Environment
from accelci.errors import InfrastructureError, UsageError, suggest
from accelci.worker import emulation
from accelci.worker.registry import STACKS

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from accelci.backends.emulated import Emulated


def names() -> list[str]:
    return [*STACKS, *_plugins()]


def load(name: str) -> Backend:
    name = name.lower()
    if name in STACKS:
        return cast(Backend, importlib.import_module(f"{__name__}.{name}").BACKEND)
    plugin = _plugins().get(name)
    if plugin is None:
        raise UsageError(f"Unknown backend '{name}'.", suggest(name, names()))
    try:
        return cast(Backend, plugin.load())
    except (ImportError, AttributeError) as error:
        raise InfrastructureError(
            f"Cannot load the backend '{name}' from {plugin.value}: {error}.",
            "Reinstall or remove the package that provides it.",
        ) from error


def choose(name: str, env: Environment, *, emulate: bool = False) -> Backend:
    """Load a backend, or its emulated variant if that is asked for or `env` already emulates it."""
    name = name.lower()
    if not emulate and env.get(emulation.BACKEND_VARIABLE) != name:
        return load(name)
    if name not in emulation.BACKENDS:
        raise UsageError(
            f"The backend '{name}' cannot be emulated." if name else "No backend is named to emulate.",
            f"Choose {' or '.join(emulation.BACKENDS)}, or use the cpu backend without emulation.",
        )
    from accelci.backends.emulated import Emulated

    return Emulated(name)


def is_emulated(backend: Backend) -> bool:
    return hasattr(backend, "switch_on")


def is_virtual(backend: Backend) -> bool:
    """Whether the backend's devices are virtual, so that a host has as many as are asked for."""
    return backend.stack.device_type == "cpu" or is_emulated(backend)


def emulator_variables(backend: Backend, env: Environment) -> EnvChanges:
    """Return what switches the backend's emulator on under `env`, with no mask. Empty for any other."""
    return cast("Emulated", backend).switch_on(env) if is_emulated(backend) else {}


def installed(env: Environment) -> Iterator[Backend]:
    """The accelerator backends whose tool is on this host, built-in ones first."""
    for source in (STACKS.keys, _plugins):
        for name in source():
            if name != "cpu" and (backend := load(name)).present(env):
                yield backend


def survey(asked: Iterable[Backend], env: Environment) -> tuple[list[Device], list[InfrastructureError]]:
    """Return every device of these backends, and the errors of the backends that could not list theirs."""
    devices, faults = [], []
    for backend in asked:
        try:
            devices += backend.discover(env)
        except InfrastructureError as fault:
            faults.append(fault)
    return devices, faults


def detect(env: Environment) -> Backend:
    return detect_devices(env)[0]


def detect_devices(env: Environment) -> tuple[Backend, list[Device]]:
    """The host's accelerator backend with its devices, or cpu's when the host truly has none."""
    faults = []
    empty = []
    for backend in installed(env):
        devices, failed = survey([backend], env)
        if devices:
            return backend, devices
        faults += failed
        empty.append(backend)
    if faults:
        raise InfrastructureError(faults[0].cause, f"{faults[0].fix} To run without it, choose cpu.")
    for backend in empty:
        # A mask from another host hides devices by mistake. That must be reported, not run on cpu.
        if masks.asks_for_devices(backend.stack, env) and backend.discover(masks.lifted(backend.stack, env)):
            return backend, []
    return FALLBACK, FALLBACK.discover(env)


def inherited_masks(backend: Backend, env: Environment) -> str:
    """The backend's mask variables that `env` sets, for error messages."""
    return " ".join(f"{name}={env[name]}" for name in backend.stack.mask_variables if name in env)


def _plugins() -> dict[str, "EntryPoint"]:
    from importlib.metadata import entry_points  # slow to import and to scan

    found = {point.name.lower(): point for point in entry_points(group="accelci.backends")}
    return {name: found[name] for name in sorted(found) if name not in STACKS}
