"""A process's simulated driver. Every interpreter on the host imports this, so it loads little."""

import os
import sys

_mask_env = None  # the environment as the runtime read it
_devices = None
_started_in = None  # a pid
_queued = {}  # by ordinal: "assert" or "endless"
_has_asserted = False
allocated, reserved = {}, {}  # bytes, by ordinal


def state():
    import simulated_host

    return simulated_host.read()


def imported():
    global _mask_env
    if state()["reads_mask"] == "import" and _mask_env is None:
        _mask_env = dict(os.environ)


def peek():
    """What the driver sees, or would see if it started now."""
    if _devices is not None:
        return _devices
    import simulated_masks

    return [parts[0] for parts in simulated_masks.resolve(state(), _mask_env or os.environ)]


def started():
    return _started_in is not None


def in_bad_fork():
    return _started_in not in (None, os.getpid()) and state()["refuses_fork"]


def start():
    global _devices, _started_in
    if not started():
        _devices, _started_in = peek(), os.getpid()


def visible():
    """The indexes of the devices that this process's driver sees. Starts the driver."""
    if in_bad_fork():
        raise RuntimeError("Cannot re-initialize the device in a forked subprocess")
    start()
    return list(_devices)


def check(ordinal):
    """Raises what a driver would, unless the device can be used."""
    devices = visible()
    if _has_asserted:
        raise RuntimeError("device error: device-side assert triggered\nIt may be reported at a later call.")
    if not 0 <= ordinal < len(devices):
        raise RuntimeError(f"invalid device ordinal {ordinal}: the driver sees {len(devices)} devices")
    health = {device["index"]: device["health"] for device in state()["devices"]}
    if health.get(devices[ordinal], "sick") == "sick":
        raise RuntimeError(f"device error: uncorrectable ECC error on device {ordinal}")


def launch(kernel, tensor):
    """Queue a kernel on the tensor's device, and return at once. Only a synchronisation shows its fate.

    "assert" fails, and so does every later call in the process. "endless" is like an unmatched collective.
    """
    assert kernel in ("assert", "endless"), kernel
    _queued[tensor.device.index] = kernel


def wait(ordinal):
    """Wait for the device's queued kernel."""
    global _has_asserted
    if _queued.get(ordinal) == "endless":
        import ctypes

        # In native code, where Python runs no signal handler.
        mutex = ctypes.create_string_buffer(64)
        while True:
            ctypes.CDLL(None).pthread_mutex_lock(mutex)
    _has_asserted |= _queued.pop(ordinal, None) == "assert"
    check(ordinal)


def allocate(ordinal, size):
    """A negative size frees. As with torch's caching allocator, freed memory stays reserved."""
    allocated[ordinal] = allocated.get(ordinal, 0) + size
    reserved[ordinal] = max(reserved.get(ordinal, 0), allocated[ordinal])


class _AfterTorch:
    def __init__(self, extension):
        self.extension = extension
        self.searching = False

    def find_spec(self, name, path=None, target=None):
        if name != "torch" or self.searching:
            return None
        import importlib.util

        self.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda torch: (execute(torch), self.attach(torch))
        return spec

    def attach(self, torch):
        if not self.extension:
            __import__("simulated_torch").install(torch)
        elif os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD") != "0":
            __import__(self.extension)


def hook_torch(extension):
    sys.meta_path.insert(0, _AfterTorch(extension))
