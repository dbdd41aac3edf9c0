"""Times 400 DDP steps on two ranks, on the cpu backend and on an emulated NPU.

python benchmarks/emulated_ddp.py
"""

import os
import subprocess
import sys
import time

STEPS = 400
WIDTHS = (16, 256, 1024)


def train(width):
    import torch
    import torch.distributed as dist

    from accelci import device

    here = device.get()
    if here.type != "cpu":
        torch.accelerator.set_device_index(here)
    dist.init_process_group(device.collective())
    torch.manual_seed(0)
    layers = [torch.nn.Linear(width, width), torch.nn.ReLU(), torch.nn.Linear(width, 1)]
    network = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers).to(here))
    optimizer = torch.optim.AdamW(network.parameters())
    batch, target = torch.randn(32, width).to(here), torch.randn(32, 1).to(here)
    start = time.perf_counter()
    for _ in range(STEPS):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(network(batch), target).backward()
        optimizer.step()
    if dist.get_rank() == 0:
        print(time.perf_counter() - start, flush=True)
    dist.barrier()
    os._exit(0)  # gloo's threads sometimes abort an interpreter that is being unloaded


def seconds(width, *backend):
    """Return the time of the steps alone, and of the whole command."""
    command = [sys.executable, "-m", "torch.distributed.run", __file__, str(width)]
    start = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, "-m", "accelci", "exec", "--backend", *backend, "-n", "2", "--", *command],
        env={**os.environ, "OMP_NUM_THREADS": "1"},
    )
    return float(output), time.perf_counter() - start


def main():
    for width in WIDTHS:
        on_cpu, emulated = seconds(width, "cpu"), seconds(width, "npu", "--emulate")
        for what, plain, ours in zip(("steps", "command"), on_cpu, emulated, strict=True):
            print(f"width {width}, {what}: {ours:.2f} s against {plain:.2f} s, {ours / plain:.1f}x")


if __name__ == "__main__":
    train(int(sys.argv[1])) if sys.argv[1:] else main()
