"""Times `accelci run` in a container beside the same run on the host, and prints what the container adds.

    sudo python benchmarks/containers.py

It starts a Docker engine of its own. Runs take turns, and every row is a median. Use a quiet machine.
"""

import json
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from engine import RUN, TESTS, Bench, Row

from accelci.results_file import read_results

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.docker_engine import DockerEngine

MANY = 2000
PLACES = ("image", "host")


def configure(bench: Bench, engine: DockerEngine, suite: dict[str, object]) -> None:
    host = {"backend": "cpu", "runs-on": "any", "devices": 2}
    targets = {"host": host, "image": host | {"image": engine.image, "mounts": engine.mounts}}
    bench.write("accelci.yml", json.dumps({"targets": targets, "suites": {"suite": suite}}))


def per_job(bench: Bench, name: str, passes: int) -> Row:
    times: dict[str, list[float]] = {place: [] for place in PLACES}
    for place in PLACES * 5:
        times[place].append(bench.seconds([*RUN, "--target", place], 1))
        assert bench.passed() == passes
    inside, outside = map(statistics.median, times.values())
    return Row(name, f"{inside:.2f} s", f"{outside:.2f} s", f"{inside - outside:+.2f} s per job", "1.5 s")


def per_test(bench: Bench) -> Row:
    """From one test's start to the next one's, so that start-up does not count."""
    times: dict[str, list[float]] = {place: [] for place in PLACES}
    for place in PLACES * 3:
        bench.seconds([*RUN, "--target", place], 1)
        assert bench.passed() == MANY
        cases = read_results(bench.directory / "accelci-results/results.json").cases
        starts = sorted(case.attempts[0].start for case in cases)
        times[place] += [(later - start) * 1000 for start, later in pairwise(starts)]
    inside, outside = map(statistics.median, times.values())
    name = f"each of {MANY:,} two-rank tests"
    return Row(name, f"{inside:.1f} ms", f"{outside:.1f} ms", f"{inside - outside:+.1f} ms per test", "")


def rows(bench: Bench, engine: DockerEngine) -> Iterator[Row]:
    bench.env |= engine.env
    configure(bench, engine, {"run": "true", "nproc": 1})
    yield per_job(bench, "one empty command", 1)
    configure(bench, engine, {"pytest": "test_ranks.py"})
    bench.ranked_tests(TESTS)
    yield per_job(bench, f"{TESTS} two-rank tests", TESTS)
    bench.ranked_tests(MANY)
    yield per_test(bench)


def main() -> None:
    engine = DockerEngine(shutil.which("dockerd") or "/usr/sbin/dockerd", on_disk=True)
    try:
        engine.wait_and_import()
        print("| Work | In a container | On the host | Result | Target |\n|---|---|---|---|---|")
        with tempfile.TemporaryDirectory() as directory:
            for row in rows(Bench(Path(directory)), engine):
                print(f"| {' | '.join(row)} |", flush=True)
    finally:
        engine.stop()


if __name__ == "__main__":
    main()
