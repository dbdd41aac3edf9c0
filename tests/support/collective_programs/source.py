"""Writes generated programs into a project, each with the test or suite that launches it."""

import textwrap

from support.collective_programs.generator import Launch

PROGRESS = "progress"  # a folder with a file for each program, which its ranks touch before each step
_TIMEOUT = 60

_HELPERS = f"""
import contextlib, threading
from pathlib import Path
import torch
import torch.distributed as dist

FORGOTTEN = []

def progress(seed):
    global running
    running = seed
    Path("{PROGRESS}", str(seed)).touch()

def wait_for(works):
    while works:
        works.pop(0).wait()

def after(seconds, function):
    timer = threading.Timer(seconds, function)
    timer.start()
    return timer

def train(group, steps, joins):
    import torch._dynamo  # as DDP would. It takes seconds, which are not the watch's.
    progress(running)
    layers = torch.nn.Sequential(torch.nn.Linear(4, 300), torch.nn.BatchNorm1d(300), torch.nn.Linear(300, 2))
    model = torch.nn.parallel.DistributedDataParallel(layers, process_group=group, bucket_cap_mb=0.001)
    with model.join() if joins else contextlib.nullcontext():
        for _ in range(steps):
            model(torch.rand(3, 4)).sum().backward()

def in_own_world(rank, program, size=-1, address="env://"):
    dist.init_process_group("gloo", init_method=address, rank=rank, world_size=size)
    program(dist.get_rank())
    dist.barrier()
    dist.destroy_process_group()
"""
_PROGRAM = """\
# {fault}
import time
from helpers import FORGOTTEN, after, dist, in_own_world, progress, torch, train, wait_for

def run(rank):
{body}

if __name__ == "__main__":
    in_own_world(-1, run)
"""
_TESTS = {
    Launch.MARKED: """
@pytest.mark.nproc({ranks})
def test_{name}(rank):
    from {name} import run
    run(rank)
""",
    Launch.MULTIPROCESSING: """
def test_{name}(tmp_path):
    from {name} import in_own_world, run
    torch.multiprocessing.spawn(in_own_world, (run, {ranks}, f"file://{{tmp_path}}/store"), {ranks})
""",
    Launch.TORCHRUN: """
def test_{name}():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node={ranks}"]
    subprocess.run([*torchrun, "{name}.py"], check=True)
""",
}


def source_of(program):
    lines = ["works = []"]
    lines += [f"{group.name} = dist.new_group({list(group.members)})" for group in program.groups[1:]]
    for step in program.steps:
        lines.append(f"progress({program.seed})")
        ranks_by_text = {}
        for rank, statements in sorted(step.items()):
            ranks_by_text.setdefault("\n".join(map(str, statements)), []).append(rank)
        for text, ranks in ranks_by_text.items():
            lines += [f"if rank in {ranks}:", textwrap.indent(text, "    ")]
    lines.append(f"progress({program.seed})")
    return _PROGRAM.format(fault=program.fault or "sound", body=textwrap.indent("\n".join(lines), "    "))


def write_project(project, programs, devices):
    project.write("helpers.py", _HELPERS)
    (project.path / PROGRESS).mkdir()
    suites, tests = {}, {}
    for program in programs:
        project.write(f"{program.name}.py", source_of(program))
        if program.launch is Launch.SCRIPT:
            suites[program.name] = {"script": f"{program.name}.py", "nproc": program.ranks}
        else:
            text = _TESTS[program.launch].format(name=program.name, ranks=program.ranks)
            tests.setdefault("marked" if program.launch is Launch.MARKED else "unmarked", []).append(text)
    for name, texts in tests.items():
        project.tests("".join(texts), f"test_{name}.py")
        suites[name] = {"pytest": f"test_{name}.py", **({"nproc": 4} if name == "unmarked" else {})}
    common = {"timeout": _TIMEOUT, "find-culprits": False}
    project.configure(devices, **{name: suite | common for name, suite in suites.items()})
