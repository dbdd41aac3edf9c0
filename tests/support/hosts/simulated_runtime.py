"""A process's simulated driver. Every interpreter on the host imports this, so it loads little."""

import os
import sys

_mask_env = None  # the environment as the runtime read it
_devices = None
_imported_in = None  # a pid
_connected_in = None  # a pid
_started_in = None  # a pid
_queued = {}  # by ordinal: "assert" or "endless"
_has_asserted = False
allocated, reserved = {}, {}  # bytes, by ordinal


def state():
    import simulated_host

    return simulated_host.read()


def imported():
    global _mask_env, _imported_in
    host, _imported_in = state(), os.getpid()
    if host["reads_mask"] != "late" and _mask_env is None:
        _mask_env = _native_masks() if host["reads_mask"] == "import natively" else dict(os.environ)
    hip, cuda = (_native_masks().get(f"{name}_VISIBLE_DEVICES") for name in ("HIP", "CUDA"))
    if host["backend"] == "rocm" and hip and cuda and hip != cuda:  # as rocprofiler-sdk does
        _go_wrong("crash", "Conflicting visibility between HIP_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES")
    if host["faults"]["hidden_import"] and not peek():
        _go_wrong(host["faults"]["hidden_import"], "no device was found")


def _native_masks():
    """Read the masks as native code does, unseen by whatever watches `os.environ`."""
    import ctypes

    getenv = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p)(("getenv", ctypes.CDLL(None)))
    names = [f"{name}_VISIBLE_DEVICES" for name in ("HIP", "CUDA", "ASCEND_RT", "MLU")]
    return {name: value.decode() for name in names if (value := getenv(name.encode())) is not None}


def _go_wrong(how, message):
    if how == "crash":
        print(message, file=sys.stderr)
        os.kill(os.getpid(), 6)
    if how == "hang":
        _block()
    raise RuntimeError(message)


def _block():
    """Wait for ever in native code, where Python runs no signal handler."""
    import ctypes

    mutex = ctypes.create_string_buffer(64)
    while True:
        ctypes.CDLL(None).pthread_mutex_lock(mutex)


def _resolve(host, env):
    import simulated_masks

    dead = host["faults"]["dead"]
    return [parts[0] for parts in simulated_masks.resolve(host, env) if dead.get(str(parts[0])) != "unseen"]


def peek():
    """What the driver sees, or would see if it started now."""
    if _devices is not None:
        return _devices
    host = state()
    if host["reads_mask"] == "import natively" and _mask_env:
        return _resolve(host, _mask_env) or _resolve(host, {})
    return _resolve(host, _mask_env or os.environ)


def counted():
    """What torch counts, which may come from its own reading of the mask."""
    return _resolve(state(), os.environ) if state()["reads_mask"] == "import natively" else peek()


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
    host = state()
    faults, index = host["faults"], devices[ordinal]
    if how := faults["dead"].get(str(index)):
        _go_wrong(how, f"device error: device {ordinal} does not respond")
    if faults["forks"] and _imported_in != os.getpid() and index in (faults["forks_on"] or [index]):
        _go_wrong(faults["forks"], "device error: initialization error")
    health = {device["index"]: device["health"] for device in host["devices"]}
    if health.get(devices[ordinal], "sick") == "sick":
        raise RuntimeError(f"device error: uncorrectable ECC error on device {ordinal}")


def has_library():
    return state()["faults"]["collectives"] != "absent"


def connect(name, size):
    """Start the collective library, as a group's first call does. It may use any device in sight."""
    global _connected_in
    import atexit

    import simulated_host
    from simulated_masks import is_slice

    host, devices = state(), set(visible())
    faults, failed = host["faults"], f"{name.upper()} error"
    if faults["collectives"] == "hang" and size > 1:
        _block()
    if faults["collectives"] == "broken":
        raise RuntimeError(f"{failed}: unhandled system error")
    if size > 1 and any(devices.issuperset(link) for link in faults["bad_links"]):
        raise RuntimeError(f"{failed}: peer access failed")
    if size > 1 and any(is_slice(host, device) for device in host["devices"] if device["index"] in devices):
        raise RuntimeError(f"{failed}: invalid usage. Duplicate GPU detected")
    if _connected_in == os.getpid() or not faults["lingers"]:
        return
    if any(hold["index"] in devices and not hold["pid"] and not hold["fraction"] for hold in host["holds"]):
        raise RuntimeError(f"{failed}, code 7\nEJ0001: Failed to initialize the HCCP process.")
    _connected_in = os.getpid()
    for index in devices:
        simulated_host.hold(index, _connected_in, faults["lingers"])
    atexit.register(simulated_host.release_library, _connected_in)


def memory(ordinal):
    """Return the device's free and total bytes."""
    index = visible()[ordinal]
    users = next(device["users"] for device in state()["devices"] if device["index"] == index)
    return int(2**36 * (1 - sum(user["fraction"] for user in users))), 2**36


def fill(ordinal, fraction):
    """Take this share of the device's memory, for as long as the process lives."""
    import simulated_host

    free, total = memory(ordinal)
    if fraction * total > free:
        raise RuntimeError(f"out of memory on device {ordinal}")
    simulated_host.hold(visible()[ordinal], os.getpid(), state()["faults"]["frees_late"], fraction)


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
        _block()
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
