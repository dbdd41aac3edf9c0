"""The stand-in runtimes must behave like the vendors', or the tests that rest on them prove nothing."""

import os
import subprocess
import sys

import pytest
from support.hosts import MODELS, SimulatedHost

from accelci.worker.registry import STACKS

RANK = """
import importlib, os, subprocess, sys
assert "torch" not in sys.modules
import torch, torch.distributed as dist, simulated_runtime
from pytest import raises

kind, collective, extension, variable, store = sys.argv[1:]
assert hasattr(torch, kind)
if extension:
    importlib.import_module(extension)
module = getattr(torch, kind)
assert simulated_runtime.started() == module.is_initialized() == (kind == "musa")
assert module.device_count() == (4 if kind == "hpu" else 3)
os.environ[variable] = "1,3"
assert simulated_runtime.visible() == ([1, 2, 3] if kind in ("hpu", "musa") else [1, 3])
assert torch.accelerator.current_accelerator().type == kind and torch.accelerator.is_available()
assert bool(torch.version.hip) == (variable == "HIP_VISIBLE_DEVICES")

module.set_device(1)
device = torch.device(kind, 1)
assert dist.is_backend_available(collective)
dist.init_process_group(collective, store=dist.FileStore(store, 1), rank=0, world_size=1)
total = torch.ones(1, device=device) + torch.arange(1).to(device)
dist.all_reduce(total)
dist.barrier()
module.synchronize()
assert (total.item(), total.device, total.cpu().device.type) == (1, device, "cpu")
dist.destroy_process_group()
torch.manual_seed(0)
torch.default_generator.seed()
layer = torch.nn.Linear(2, 2).to(device)
layer(torch.randn(2, device=device)).sum().backward()
assert layer.weight.grad is not None
with raises(RuntimeError, match="ordinal"):
    torch.zeros(1, device=torch.device(kind, 3))

before = module.memory_allocated()
block = torch.zeros(256, device=device)
assert (module.memory_allocated(1), module.memory_reserved(0)) == (before + 1024, 0)
del block
assert module.memory_allocated() == before <= module.memory_reserved() - 1024

if (child := os.fork()) == 0:
    with raises(RuntimeError, match="forked"):
        torch.ones(1, device=device)
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0

subprocess.run(["simulated-host", "set-health", str(simulated_runtime.visible()[1]), "sick"], check=True)
with raises(RuntimeError, match="ECC"):
    torch.ones(1, device=device)
"""


@pytest.mark.parametrize("backend", MODELS)
def test_runtime_obeys_its_mask_and_its_devices_state(backend, tmp_path):
    host, stack = SimulatedHost(backend, 4, tmp_path), STACKS[backend]
    variable = stack.mask_variables[0]
    arguments = [stack.device_type, stack.collectives[0][0], stack.extension, variable, tmp_path / "store"]
    env = {**os.environ, **host.env, variable: "1,2,3"}
    rank = subprocess.run([sys.executable, "-c", RANK, *arguments], env=env, capture_output=True, text=True)
    assert rank.returncode == 0, rank.stderr
