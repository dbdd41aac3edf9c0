"""Times `doctor`, `doctor --thorough` and plain `pytest`, small and at about ten times the size.

    python benchmarks/commands.py [GROUP...]

A simulated host's ranks are real processes on this machine's cores. Run it on a quiet machine.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from engine import BIN, RUN, Bench, Row, faster, main, one_launch, slower

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.hosts import SimulatedHost
from support.hosts.assumptions import for_doctor

DEVICES = (8, 64)  # the most that a target may have
TESTS = (40, 400)


def doctor(bench: Bench) -> Iterator[Row]:
    torch = bench.seconds([sys.executable, "-c", "import torch"])
    plain = dict(bench.env)
    for count in DEVICES:
        host = for_doctor(SimulatedHost("cuda", count, bench.directory / f"host-{count}"))
        bench.env = plain | host.env | {"PATH": f"{host.directory / 'bin'}:{plain['PATH']}"}
        for command, runs in (("doctor", 3), ("doctor --thorough", 1)):
            ours = bench.seconds([RUN[0], *command.split()], runs)
            yield slower(f"`{command}` on {count} simulated GPUs; `import torch`", ours, torch)


def pytest(bench: Bench) -> Iterator[Row]:
    for count in TESTS:
        bench.ranked_tests(count)
        ours = bench.seconds([str(BIN / "pytest"), "-q", "test_ranks.py"])
        peer = bench.seconds(one_launch(bench, count))
        yield faster(f"plain `pytest`, {count} marked tests; `torchrun -m pytest`", ours, peer, "2x")


if __name__ == "__main__":
    main({group.__name__: group for group in (doctor, pytest)})
