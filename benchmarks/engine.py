"""Times the whole `accelci run` command beside each peer, and prints the ratios.

    python benchmarks/engine.py [GROUP...]

Every row is the median of its runs, on gloo, with default settings. Run it on a quiet machine.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from accelci.execution.scheduling.scheduler import Lane, Scheduler, Unit
from accelci.results_file import read_results

TESTS = 40
BIN = Path(sys.executable).parent
RUN = [str(BIN / "accelci"), "run"]
TORCHRUN = [str(BIN / "torchrun"), "--nproc-per-node=2", "--master-addr=127.0.0.1"]
IMPORTS = "import os, time\nimport torch\nimport torch.distributed as dist\n"
BODY = "total = torch.ones(4); dist.all_reduce(total); assert total[0].item() == 2"
SCRIPT = f"{IMPORTS}dist.init_process_group('gloo')\n{BODY}\ndist.destroy_process_group()\n"
# What NPU and MLU declare: the interpreter must start under the mask.
MASKED = """\
import accelci.worker.registry as registry
registry.STACKS["cpu"] = registry.STACKS["cpu"]._replace(reads_mask_late=False)
import accelci.backends.cpu as cpu
hide = cpu.BACKEND.mask
cpu.BACKEND.mask = lambda devices, env: hide(devices, env) | {"MASK": ",".join(d.id for d in devices)}
from accelci.cli import main
main()
"""


class Row(NamedTuple):
    name: str
    ours: str
    peer: str
    figure: str
    target: str


class Bench:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.env = os.environ | {
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "XDG_CACHE_HOME": str(directory / "cache"),
            "ACCELCI_LOCK_DIR": str(directory / "leases"),
            "GLOO_SOCKET_IFNAME": "lo",
        }

    def write(self, name: str, text: str) -> None:
        (self.directory / name).write_text(textwrap.dedent(text))

    def configure(self, devices: int, **suites: object) -> None:
        targets = {"cpu": {"runs-on": "any", "devices": devices}}
        self.write("accelci.yml", json.dumps({"targets": targets, "suites": suites}))

    def ranked_tests(self, count: int, body: str = BODY) -> None:
        header = f"{IMPORTS}import pytest\npytestmark = pytest.mark.nproc(2)\n"
        parametrised = f"@pytest.mark.parametrize('n', range({count}))\ndef test_it(n, rank):\n    {body}\n"
        self.write("test_ranks.py", header + parametrised)

    def seconds(self, argv: Sequence[str], runs: int = 5, code: int = 0) -> float:
        times = []
        for _ in range(runs):
            start = time.perf_counter()
            done = subprocess.run(argv, cwd=self.directory, env=self.env, capture_output=True, text=True)
            times.append(time.perf_counter() - start)
            if done.returncode != code:
                sys.exit(f"{argv} exited {done.returncode}:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
        return statistics.median(times)

    def passed(self) -> int:
        result = read_results(self.directory / "accelci-results/results.json")
        return sum(case.outcome.value == "passed" for case in result.cases)


def faster(name: str, ours: float, peer: float, target: str) -> Row:
    return Row(name, f"{ours:.2f} s", f"{peer:.2f} s", f"{peer / ours:.1f}x", target)


def slower(name: str, ours: float, peer: float) -> Row:
    return Row(name, f"{ours:.2f} s", f"{peer:.2f} s", f"{ours / peer:.2f}x its time", "")


def methods(count: int, first_line: str = "") -> str:
    return "".join(f"    def test_{n}(self):\n        {first_line}{BODY}\n" for n in range(count))


def one_launch(bench: Bench, count: int) -> list[str]:
    """Write the peer of `ranked_tests`, and return its command."""
    bench.write(
        "test_launch.py",
        f"{IMPORTS}import pytest\ndist.init_process_group('gloo')\n"
        f"@pytest.mark.parametrize('n', range({count}))\ndef test_it(n):\n    {BODY}\n",
    )
    return [*TORCHRUN, "-m", "pytest", "-q", "-p", "no:accelci", "test_launch.py"]


def launch(bench: Bench) -> Iterator[Row]:
    bench.ranked_tests(TESTS)
    peer = bench.seconds(one_launch(bench, TESTS))
    bench.configure(2, ranks={"pytest": "test_ranks.py"})
    ours = bench.seconds(RUN)
    assert bench.passed() == TESTS
    yield faster("`torchrun -m pytest`, one launch", ours, peer, "2x")
    bench.write("masked.py", MASKED)
    masked = [sys.executable, "masked.py", "run"]
    yield faster("the same, in the masked start mode", bench.seconds(masked), peer, "")
    yield faster(
        "the same, through plain `pytest`", bench.seconds([str(BIN / "pytest"), "test_ranks.py"]), peer, "2x"
    )
    bench.configure(8, ranks={"pytest": "test_ranks.py"})
    yield faster("the same, on a target of 8 devices", bench.seconds(RUN), peer, "2x")
    yield faster("the same, on 8 devices in the masked start mode", bench.seconds(masked), peer, "2x")


def classes(bench: Bench) -> Iterator[Row]:
    bench.ranked_tests(TESTS)
    bench.configure(2, ranks={"pytest": "test_ranks.py"})
    ours = bench.seconds(RUN)
    header = f"{IMPORTS}from torch.testing._internal import common_distributed as common\n"
    continuous = (
        "class Test{}(common.MultiProcContinuousTest):\n    world_size = 2\n"
        "    backend_str = classmethod(lambda cls: 'gloo')\n"
        "    device_type = classmethod(lambda cls: 'cpu')\n"
    )
    pytest = [sys.executable, "-m", "pytest", "-q", "test_peer.py"]
    for count, target in ((1, "4x"), (8, "20x")):
        bench.write(
            "test_peer.py",
            header + "".join(continuous.format(n) + methods(TESTS // count) for n in range(count)),
        )
        name = f"`MultiProcContinuousTest`, {count} class{'es' * (count > 1)}"
        yield faster(name, ours, bench.seconds(pytest, 3 if count == 1 else 1), target)
    per_test = (
        "class TestEach(common.MultiProcessTestCase):\n    world_size = 2\n"
        "    def setUp(self):\n        super().setUp()\n        self._spawn_processes()\n"
    )
    join = "dist.init_process_group('gloo', f'file://{self.file_name}', rank=self.rank, world_size=2); "
    bench.write("test_peer.py", header + per_test + methods(TESTS, join))
    yield faster("`MultiProcessTestCase`", ours, bench.seconds(pytest, 1), "80x")
    bench.write("one.py", SCRIPT)
    yield faster(
        f"`torchrun` per test ({TESTS} x the median of 5)",
        ours,
        TESTS * bench.seconds([*TORCHRUN, "one.py"]),
        "80x",
    )


def scripts(bench: Bench) -> Iterator[Row]:
    for n in range(10):
        bench.write(f"s{n}.py", SCRIPT)
    bench.configure(2, **{f"s{n}": {"script": f"s{n}.py", "nproc": 2} for n in range(10)})
    peer = sum(bench.seconds([*TORCHRUN, f"s{n}.py"], 1) for n in range(10))
    yield faster("`torchrun` per script, 10 scripts", bench.seconds(RUN), peer, "12x")


def packing(bench: Bench) -> Iterator[Row]:
    chance = random.Random(int(os.environ.get("SEED", 1)))
    tests: list[tuple[int, float]] = []
    while (bound := sum(width * seconds for width, seconds in tests) / 8) < 30:
        tests.append((chance.choice([1, 2, 4, 8]), round(chance.uniform(0.5, 5), 2)))
    functions = [
        f"@pytest.mark.nproc({w})\ndef test_{n}(): time.sleep({s})\n" for n, (w, s) in enumerate(tests)
    ]
    bench.write("test_mixed.py", f"{IMPORTS}import pytest\n{''.join(functions)}")
    bench.configure(8, mixed={"pytest": "test_mixed.py"})
    for when, target in (("no recorded durations", "1.15x"), ("recorded durations", "1.10x")):
        ours = bench.seconds(RUN, 1)
        assert bench.passed() == len(tests)
        name = f"{len(tests)} tests of 1, 2, 4 and 8 ranks on 8 devices, {when}"
        yield Row(name, f"{ours:.1f} s", f"bound {bound:.1f} s", f"{ours / bound:.2f}x the bound", target)


def peak_memory(bench: Bench) -> tuple[float, float]:
    """Of the supervisor, in MB, and the run's seconds."""
    start = time.perf_counter()
    process = psutil.Popen(RUN, cwd=bench.directory, env=bench.env, stdout=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.05)
    assert process.returncode == 0
    return peak / 1e6, time.perf_counter() - start


def scale(bench: Bench) -> Iterator[Row]:
    bench.configure(2, ranks={"pytest": "test_ranks.py"})
    note = "n in (500, 4999) and rank == 0 and open('rss', 'a').write(open('/proc/self/statm').read())"
    bench.ranked_tests(5000, note)
    ours = bench.seconds(RUN, 1)
    yield Row(
        "5,000 empty two-rank tests, start-up included",
        f"{ours:.1f} s",
        "",
        f"{ours / 5:.2f} ms each",
        "5 ms",
    )
    early, late = (
        int(line.split()[1]) * 4096 / 1e6 for line in (bench.directory / "rss").read_text().splitlines()
    )
    yield Row("a rank's memory at test 500 and at test 5,000", f"{early:.0f}, {late:.0f} MB", "", "", "flat")
    bench.ranked_tests(50_000, "pass")
    memory, seconds = peak_memory(bench)
    yield Row(
        "50,000 tests: the supervisor's peak memory", f"{seconds:.0f} s", "", f"{memory:.0f} MB", "200 MB"
    )
    yield Row("50,000 tests of 4 widths: the scheduler alone", "", "", f"{schedule(50_000):.2f} s", "2 s")


def schedule(count: int) -> float:
    chance = random.Random(1)
    start = time.perf_counter()
    scheduler: Scheduler[int, None] = Scheduler(8, 64)
    for lane in [Lane[int, None](width, width) for width in (1, 2, 4, 8)]:
        for _ in range(count // 400):
            scheduler.add(lane, [Unit(None, chance.uniform(0.01, 5)) for _ in range(100)])
    now, ends = 0.0, {}
    while scheduler.waiting or ends:
        while chosen := scheduler.next_lane(now):
            seat = scheduler.seat(chosen, now)
            scheduler.ready(seat, now)
            ends[seat] = now + seat.time_left(now)
        seat = min(ends, key=ends.__getitem__)
        now = ends.pop(seat)
        if scheduler.advance(seat, now):
            ends[seat] = now + seat.time_left(now)
        else:
            scheduler.release(seat)
    return time.perf_counter() - start


def failures(bench: Bench) -> Iterator[Row]:
    bench.configure(2, ranks={"pytest": "test_ranks.py", "find-culprits": False})
    bench.ranked_tests(100)
    clean = bench.seconds(RUN, 3)
    for name, body, grace in (
        ("both ranks fail", f"assert n % 10; {BODY}", 0),
        ("one fails, one waits (beyond the 1 s grace)", f"assert n % 10 or rank == 0; {BODY}", 1),
    ):
        bench.ranked_tests(100, body)
        ours = bench.seconds(RUN, 1, code=1)
        assert bench.passed() == 90
        each = (ours - clean) / 10 - grace
        yield Row(
            f"10 of 100 tests replace their gang: {name}", f"{ours:.1f} s", "", f"{each:.2f} s each", "0.5 s"
        )


def write_ddp_suite(bench: Bench) -> None:
    body = (
        "import pytest\npytestmark = pytest.mark.nproc(2)\n"
        "@pytest.fixture(scope='module')\ndef model():\n"
        "    dist.is_initialized() or dist.init_process_group('gloo')\n"
        "    return torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))\n"
        "@pytest.mark.parametrize('n', range(1, 21))\ndef test_step(model, n):\n"
        "    model(torch.ones(n, 64)).sum().backward()\n"
    )
    (bench.directory / "suite").mkdir()
    for n in range(20):
        bench.write(f"suite/test_{n}.py", IMPORTS + body)


def watch(bench: Bench) -> Iterator[Row]:
    write_ddp_suite(bench)
    times: dict[bool, list[float]] = {True: [], False: []}
    for is_on in [True, False] * 9:  # in turns, since the difference is smaller than the machine's drift
        bench.configure(2, ranks={"pytest": "suite", "watch": is_on})
        times[is_on].append(bench.seconds(RUN, 1))
    on, off = map(statistics.median, times.values())
    yield Row(
        "400 DDP steps, watched; `watch: false`", f"{on:.2f} s", f"{off:.2f} s", f"{on / off - 1:+.1%}", "5%"
    )
    bench.ranked_tests(1, "dist.recv(torch.ones(1), 1 - rank)")
    bench.configure(2, ranks={"pytest": "test_ranks.py"})
    bench.seconds(RUN, 1, code=1)
    (case,) = read_results(bench.directory / "accelci-results/results.json").cases
    yield Row("from a deadlock to its report", f"{case.duration:.1f} s", "", "", "5 s")


def larger(bench: Bench) -> Iterator[Row]:
    """Ten times the usual size, and unlike it: many files, fixtures, and a model to train."""
    write_ddp_suite(bench)
    bench.configure(2, ranks={"pytest": "suite"})
    peer = bench.seconds([*TORCHRUN, "-m", "pytest", "-q", "-p", "no:accelci", "suite"], 3)
    yield faster("400 DDP steps in 20 files; `torchrun -m pytest`", bench.seconds(RUN, 3), peer, "")
    bench.write("one.py", SCRIPT)
    bench.configure(2, **{f"s{n}": {"script": "one.py", "nproc": 2} for n in range(100)})
    peer = 100 * bench.seconds([*TORCHRUN, "one.py"], 3)
    yield faster(
        "100 scripts; `torchrun` per script (100 x the median of 3)", bench.seconds(RUN, 1), peer, ""
    )


def commands(bench: Bench) -> Iterator[Row]:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from support.hosts import SimulatedHost

    bench.write("test_plain.py", "def test_it(): pass")
    pytest = [str(BIN / "pytest"), "-q", "test_plain.py"]
    without = bench.seconds([*pytest, "-p", "no:accelci"], 15)
    yield slower("`pytest` with the plugin unused; without it", bench.seconds(pytest, 15), without)
    torch = bench.seconds([sys.executable, "-c", "import torch"])
    yield slower("`doctor` on cpu; `import torch`", bench.seconds([RUN[0], "doctor"]), torch)
    plain = dict(bench.env)
    for count in (8, 64):
        host = SimulatedHost("cuda", count, bench.directory / f"host-{count}")
        bench.env = plain | {"PATH": host.env["PATH"]}
        for command in (["devices"], ["exec", "-n", str(count // 2), "true"]):
            name = f"`{command[0]}` on {count} simulated GPUs; `import torch`"
            yield slower(name, bench.seconds([RUN[0], *command]), torch)


GROUPS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    group.__name__: group
    for group in (launch, classes, scripts, packing, scale, failures, watch, larger, commands)
}


def main(groups: dict[str, Callable[[Bench], Iterator[Row]]]) -> None:
    print("| Work, or peer | accelci | Peer | Result | Target |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or groups:
        with tempfile.TemporaryDirectory() as directory:
            for row in groups[name](Bench(Path(directory))):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main(GROUPS)
