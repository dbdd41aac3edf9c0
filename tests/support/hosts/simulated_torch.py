"""Gives CPU torch a simulated host's device type. Tensors stay on the CPU and collectives use gloo."""

import functools
import os
import types
import weakref

import simulated_runtime as driver

_COLLECTIVES = {"cuda": "nccl", "rocm": "nccl", "xpu": "xccl", "hpu": "hccl", "musa": "mccl"}
_FACTORIES = [
    *("arange", "as_tensor", "empty", "eye", "full", "linspace", "ones", "rand", "randint", "randn"),
    *("randperm", "tensor", "zeros", "empty_like", "full_like", "ones_like", "randn_like", "zeros_like"),
]


def install(torch):
    state = driver.state()
    driver.imported()
    runtime = Runtime(torch, "cuda" if state["backend"] == "rocm" else state["backend"])
    setattr(torch.version, *{"rocm": ("hip", "6.4.0")}.get(state["backend"], (runtime.type, "12.8")))
    _add_device_module(torch, runtime)
    _add_tensors(torch, runtime)
    _add_collective(torch.distributed, runtime.collective)
    torch.cuda.nccl.version = lambda: (2, 27, 3)  # torch logs it when a collective fails
    if state["backend"] == "hpu" and "LOCAL_RANK" in os.environ:
        runtime.current = int(os.environ["LOCAL_RANK"])
    if state["starts_on_import"]:
        driver.start()
        runtime.initialized = True


class Runtime:
    """The functions of `torch.cuda` and its like."""

    def __init__(self, torch, device_type):
        self.torch, self.type = torch, device_type
        self.collective = _COLLECTIVES[driver.state()["backend"]]
        self.current = 0
        self.initialized = False

    def is_available(self):
        # As in torch, this starts the driver while is_initialized() goes on saying no.
        if self.type != "cuda" or os.environ.get("PYTORCH_NVML_BASED_CUDA_CHECK") != "1":
            driver.start()
        return self.device_count() > 0

    def device_count(self):
        return len(driver.state()["devices"] if self.type == "hpu" else driver.peek())

    def is_initialized(self):
        return self.initialized and not driver.in_bad_fork()

    def init(self):
        if not driver.visible():
            raise RuntimeError(f"No {self.type} devices are available")
        self.initialized = True

    def current_device(self):
        self.init()
        return self.current

    def set_device(self, device):
        self.current = self.usable(device).index

    def synchronize(self, device=None):
        driver.wait(self.usable(device).index)

    def memory_allocated(self, device=None):
        """Counts the tensors that were made on the device or moved to it, not the results of operators."""
        return driver.allocated.get(self.index(device), 0)

    def memory_reserved(self, device=None):
        return driver.reserved.get(self.index(device), 0)

    def mem_get_info(self, device=None):
        return driver.memory(self.usable(device).index)

    def get_device_name(self, device=None):
        return f"Simulated {driver.state()['model']}"

    def _is_in_bad_fork(self):
        return driver.in_bad_fork()

    def index(self, device):
        index = device if device is None or isinstance(device, int) else self.torch.device(device).index
        return self.current if index is None else index

    def usable(self, device):
        index = self.index(device)
        self.init()
        driver.check(index)
        return self.torch.device(self.type, index)

    def owns(self, device):
        if isinstance(device, (str, self.torch.device)):
            return self.torch.device(device).type == self.type
        return type(device) is int


def _add_device_module(torch, runtime):
    def nothing(*args, **kwargs):
        return None

    names = ["is_available", "device_count", "is_initialized", "init", "current_device", "set_device"]
    names += ["synchronize", "memory_allocated", "memory_reserved", "get_device_name", "_is_in_bad_fork"]
    functions = {name: getattr(runtime, name) for name in (*names, "mem_get_info")}
    functions |= dict.fromkeys(["manual_seed", "manual_seed_all", "seed", "seed_all", "empty_cache"], nothing)
    if runtime.type == "hpu":  # torch knows the type, and leaves the module to the extension
        torch._register_device_module("hpu", types.ModuleType("torch.hpu"))
    if hasattr(torch, runtime.type):
        vars(getattr(torch, runtime.type)).update(functions)
    else:
        from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

        module = types.ModuleType(f"torch.{runtime.type}")
        vars(module).update(functions)
        _setup_privateuseone_for_python_backend(rename=runtime.type, backend_module=module)
        # gloo's barrier would put its tensor on the accelerator.
        torch._C._get_accelerator = lambda *args: torch.device("cpu")

    def current_accelerator(check_available=False):
        return None if check_available and not runtime.is_available() else torch.device(runtime.type)

    def current_stream(device=None):
        return types.SimpleNamespace(is_capturing=lambda: False, synchronize=runtime.synchronize)

    vars(torch.accelerator).update(
        current_accelerator=current_accelerator,
        current_stream=current_stream,
        is_available=runtime.is_available,
        device_count=runtime.device_count,
        set_device_index=runtime.set_device,
        current_device_index=runtime.current_device,
        synchronize=runtime.synchronize,
        empty_cache=nothing,
    )


def _add_tensors(torch, runtime):
    class DeviceTensor(torch.Tensor):
        placed_on = None

        @property
        def device(self):
            return self.placed_on or torch.device(runtime.type, runtime.current)

        def cpu(self):
            return self.as_subclass(torch.Tensor)

        @classmethod
        def __torch_function__(cls, func, kinds, args=(), kwargs=None):
            if getattr(func, "__module__", "") == "torch.distributed.distributed_c10d":
                driver.connect(runtime.collective, torch.distributed.get_world_size())
            result = super().__torch_function__(func, kinds, args, kwargs)
            if isinstance(result, cls) and result.placed_on is None:
                result.placed_on = next((a.placed_on for a in args if isinstance(a, cls)), None)
            return result

    def place(tensor, device):
        device = runtime.usable(device)
        if tensor.is_leaf:
            placed = torch.Tensor._make_subclass(DeviceTensor, tensor, tensor.requires_grad)
        else:
            placed = tensor.as_subclass(DeviceTensor)
        placed.placed_on = device
        size = tensor.numel() * tensor.element_size()
        driver.allocate(device.index, size)
        weakref.finalize(placed, driver.allocate, device.index, -size)
        return placed

    def on_device(factory):
        @functools.wraps(factory)
        def make(*args, **kwargs):
            if not runtime.owns(kwargs.get("device")):
                return factory(*args, **kwargs)
            return place(factory(*args, **{**kwargs, "device": "cpu"}), kwargs["device"])

        return make

    real_to = torch.Tensor.to

    def to(self, *args, **kwargs):
        if args and isinstance(args[0], (str, int, torch.device)):
            kwargs = dict(zip(("device", "dtype", "non_blocking"), args), **kwargs)  # noqa: B905
            args = ()
        device = kwargs.get("device")
        if device is None:
            return real_to(self, *args, **kwargs)
        plain = self.cpu()
        if runtime.owns(device):
            return place(real_to(plain, **{**kwargs, "device": "cpu"}).clone(), device)
        return real_to(plain, **kwargs)

    for name in _FACTORIES:
        setattr(torch, name, on_device(getattr(torch, name)))
    torch.Tensor.to = to
    setattr(torch.Tensor, runtime.type, lambda self, device=None: place(self.clone(), device))


def _add_collective(dist, name):
    real_init, real_get_backend = dist.init_process_group, dist.get_backend
    real_is_available = dist.is_backend_available
    in_use = False

    def init_process_group(backend=None, *args, **kwargs):
        nonlocal in_use
        in_use = backend is None or name in backend
        if in_use:
            if not driver.has_library():
                raise RuntimeError(f"Distributed package doesn't have {name.upper()} built in")
            if not driver.visible():
                raise RuntimeError(f"{name} needs a device, and the driver sees none")
            kwargs.pop("device_id", None)
        return real_init("gloo" if in_use else backend, *args, **kwargs)

    def get_backend(group=None):
        real = real_get_backend(group)
        return name if in_use else real

    dist.init_process_group = init_process_group
    dist.get_backend = get_backend
    dist.is_backend_available = lambda b: driver.has_library() if b == name else real_is_available(b)
    setattr(dist, f"is_{name}_available", driver.has_library)
