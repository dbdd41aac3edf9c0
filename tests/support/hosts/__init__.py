"""Simulated accelerator hosts: a fake vendor tool on PATH, and a stand-in runtime on CPU torch.

The `simulated_*` modules are copied into each host's directory, and run there in child processes.
Their tools, masks and drivers share no code with the product, so they can judge it. On npu and mlu,
the product's emulator supplies the tensors and collectives.
"""

import json
import os
import shutil
import sys
from pathlib import Path

from support.hosts import simulated_host, simulated_masks

# The first model is the default.
MODELS = {
    "cuda": ("H100", "MIG", "some MIG", "mixed", "old driver"),
    "rocm": ("MI300X", "rocm-smi", "amd-smi 6.2", "CPX"),
    "xpu": ("Max 1100", "two-tile", "integrated"),
    "npu": ("910B", "910A", "A3", "310P Duo", "950"),
    "mlu": ("MLU370-S4", "MLU370-X8"),
    "hpu": ("HL-225",),
    "musa": ("MTT S4000",),
}
_TOOLS = {"cuda": "nvidia-smi", "rocm": "amd-smi", "xpu": "xpu-smi", "npu": "npu-smi", "mlu": "cnmon"}
_TOOLS |= {"hpu": "hl-smi", "musa": "mthreads-gmi"}
_EXTENSIONS = {"npu": "torch_npu", "mlu": "torch_mlu", "musa": "torch_musa", "hpu": "habana_frameworks.torch"}
_EXTENSION = "import torch\nimport simulated_torch\n\nsimulated_torch.install(torch)\n"
_EMULATED = "import sys\nimport simulated_emulator\n\nsimulated_emulator.install(sys.modules[__name__])\n"
# What `misbehave` can change, with the values of a host that has no such fault.
_FAULTS = {
    "collectives": None,  # "absent" from the torch build, "broken", or "hang"
    "bad_links": [],  # pairs of indexes, over which a collective fails
    "lingers": 0,  # seconds for which no collective works, after a process that used one skipped atexit
    "release_seconds": 0,  # that atexit takes to release the collective library
    "frees_late": 0,  # seconds for which memory from `simulated_runtime.fill` outlasts its process
    "forks": None,  # "crash", "hang" or "raise": what a device does in a fork of torch's importer
    "forks_on": None,  # the indexes of the devices that do so; None for all
    "dead": {},  # by index as a string, "crash", "hang", "raise" or "unseen", whatever the tool says
    "hidden_import": None,  # "crash": what importing torch does if the mask hides every device
    "bad_query": None,  # a word of one query, and "exit", "garbage", "nothing" or "omit" (the last device)
    "compute_mode": "Default",  # or "Exclusive" or "Prohibited", on cuda and mlu
    "persistence": True,  # on cuda
    "tool_seconds": 0,  # that each call of the tool takes
    "tool_log": None,  # a file that gets a line for each call
}


class SimulatedHost:
    """`count` devices as torch counts them: tiles, chips or MIG slices. Their indexes never change.

    model: one of MODELS. A 910B host of 16 is a Box16. On Gaudi, an index is a module id.
        "some MIG" has three slices on its first GPU, two of them in one GPU instance, and then whole GPUs.
    slots: the tool's number for each card, such as Ascend's NPU IDs.
    reads_mask: "import" or "late", when the driver starts. The default is the vendor's.
        With "import natively", torch's count follows a later mask, while the driver goes on seeing all.
    refuses_fork: once the driver has started, it raises in a forked child.
    starts_on_import: the driver starts when the runtime is imported.
    runtime: False leaves plain CPU torch beside a healthy tool.

    A child process changes the host with `simulated-host set-health 3 sick`, which is on its PATH.
    It queues a kernel that fails later, or never ends, with `simulated_runtime.launch`.
    """

    def __init__(
        self,
        backend,
        count,
        directory,
        *,
        model=None,
        slots=None,
        reads_mask=None,
        refuses_fork=True,
        starts_on_import=False,
        runtime=True,
    ):
        model = model or MODELS[backend][0]
        if model not in MODELS[backend] or reads_mask not in (None, "import", "import natively", "late"):
            raise ValueError(f"{backend} has the models {MODELS[backend]}; reads_mask is import or late")
        self.backend, self.count, self.directory = backend, count, Path(directory).absolute()
        self._bin, self._site = self.directory / "bin", self.directory / "site"
        self._state = self._site / simulated_host.STATE_FILE
        self._bin.mkdir(parents=True)
        self._site.mkdir()
        per_card = {"MIG": 4, "CPX": 4, "two-tile": 2, "A3": 2, "310P Duo": 2}.get(model, 1)
        slots = slots or range(count)
        places = [divmod(n, per_card) for n in range(count)]
        if model == "some MIG":
            places = [(0, n) if n < 3 else (n - 2, 0) for n in range(count)]
        devices = [
            {"index": n, "card": slots[card], "part": part, "health": "ok", "users": []}
            for n, (card, part) in enumerate(places)
        ]
        state = {
            "backend": backend,
            "model": model,
            "devices": devices,
            "tool": None,
            "holds": [],
            "faults": _FAULTS,
            "reads_mask": reads_mask or ("import" if backend in ("hpu", "musa") else "late"),
            "refuses_fork": refuses_fork,
            "starts_on_import": starts_on_import or backend == "musa",
        }
        self._state.write_text(json.dumps(state))
        self._install("rocm-smi" if model == "rocm-smi" else _TOOLS[backend], runtime)
        self.mounts = [f"{self.directory}:{self.directory}"]  # brings the runtime into a container
        self.env = {
            "PATH": f"{self._bin}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": os.pathsep.join(filter(None, [str(self._site), os.environ.get("PYTHONPATH")])),
        }

    def _install(self, tool, runtime):
        for module in Path(__file__).parent.glob("simulated_*.py"):
            shutil.copy(module, self._site)
        for command, module in ((tool, "simulated_tools"), ("simulated-host", "simulated_host")):
            script = self._bin / command
            script.write_text(
                f"#!{os.path.realpath(sys.executable)} -IS\nimport sys\n"
                f"sys.path.insert(0, {str(self._site)!r})\nimport {module}\n{module}.main(sys.argv[1:])\n"
            )
            script.chmod(0o755)
        if runtime:
            extension = _EXTENSIONS.get(self.backend, "")
            hook = f"import simulated_runtime\n\nsimulated_runtime.hook_torch({extension!r})\n"
            (self._site / "sitecustomize.py").write_text(hook)
            if extension:
                package = self._site.joinpath(*extension.split("."))
                package.mkdir(parents=True)
                (package / "__init__.py").write_text(
                    _EMULATED if self.backend in ("npu", "mlu") else _EXTENSION
                )
            if self.backend == "hpu":
                (package / "distributed" / "hccl").mkdir(parents=True)

    def visible(self, env):
        """The indexes of the devices that a runtime would see under `env`."""
        return [parts[0] for parts in simulated_masks.resolve(simulated_host.read(self._state), env)]

    def uuid(self, index):
        """What names a device in a mask, other than its number."""
        state = simulated_host.read(self._state)
        return simulated_masks.uuid(state, next(d for d in state["devices"] if d["index"] == index))

    def set_health(self, index, health):
        """One of sick, warning, odd (a new word) and ok. Only Ascend and Intel show the middle two."""
        simulated_host.set_health(index, health, self._state)

    def occupy(self, index, fraction, pid=None):
        """Fill part of a device's memory, on behalf of `pid` if given. 0 frees the device."""
        simulated_host.occupy(index, fraction, pid, self._state)

    def break_tool(self, how):
        """One of exit, hang and garbage, or None to mend it."""
        simulated_host.break_tool(how, self._state)

    def misbehave(self, **faults):
        """Switch on some of `_FAULTS`."""
        assert faults.keys() <= _FAULTS.keys(), faults
        simulated_host.misbehave(faults, self._state)

    def leave_memory(self, index, fraction, seconds):
        """Have a process that has just ended leave memory, which is freed `seconds` after the first look."""
        simulated_host.hold(index, 2**22 + 1, seconds, fraction, self._state)

    def remove(self, index):
        simulated_host.remove(index, self._state)
