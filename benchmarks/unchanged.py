"""Times suites that nobody changed for accelci beside their own commands, and compares them test for test.

    python benchmarks/unchanged.py [SUITE...]

It needs no checkout. Each accelci run is a first run, with default settings. Run it on a quiet machine.
"""

import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree

from engine import BIN, RUN, Bench, faster

# The first 50 by name of those that pass on gloo with 2 ranks.
PYTORCH_TESTS = (
    "Backend_enum_class DistributedDataParallelCPU DistributedDataParallelCPU_grad_is_view "
    "DistributedDataParallel_requires_grad accumulate_gradients_no_sync "
    "accumulate_gradients_no_sync_allreduce_hook accumulate_gradients_no_sync_allreduce_with_then_hook "
    "accumulate_gradients_no_sync_grad_is_view all_gather all_gather_coalesced_complex "
    "all_gather_coalesced_full_group all_gather_coalesced_simple all_gather_coalesced_with_empty "
    "all_gather_complex all_gather_full_group all_gather_object_default_pg all_gather_object_subgroup "
    "all_reduce_coalesced_full_group_max all_reduce_coalesced_full_group_min "
    "all_reduce_coalesced_full_group_product all_reduce_coalesced_full_group_sum all_reduce_coalesced_max "
    "all_reduce_coalesced_max_complex_unsupported all_reduce_coalesced_min all_reduce_coalesced_product "
    "all_reduce_coalesced_sum all_reduce_complex_unsupported_ops all_reduce_full_group_max "
    "all_reduce_full_group_min all_reduce_full_group_product all_reduce_full_group_sum all_reduce_max "
    "all_reduce_min all_reduce_product all_reduce_sum all_reduce_sum_async all_reduce_sum_complex barrier "
    "barrier_full_group barrier_timeout_full_group batch_isend_irecv_gloo batch_isend_irecv_gloo_tags "
    "broadcast broadcast_full_group ddp_create_graph ddp_logging_data_cpu destroy_full_group "
    "destroy_group dump_DDP_relevant_env_vars gather "
)
TRAIN = """
import os
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model(torch.ones(8)).sum().backward()
optimizer.step()
dist.barrier()
os._exit(0)  # gloo's threads sometimes abort an interpreter that is being unloaded
"""


def pytorch(bench: Bench) -> tuple[str, list[str], int, str]:
    bench.write(
        "test_it.py",
        """
        from torch.testing._internal.distributed.distributed_test import DistributedTest, TestDistBackend

        class TestGloo(TestDistBackend, DistributedTest._DistTestBase):
            def setUp(self):
                super().setUp()
                self._spawn_processes()
        """,
    )
    (bench.directory / "temp").mkdir()
    bench.env |= {"BACKEND": "gloo", "WORLD_SIZE": "2", "TEMP_DIR": str(bench.directory / "temp")}
    tests = [f"test_it.py::TestGloo::test_{name}" for name in PYTORCH_TESTS.split()]
    return "PyTorch's `distributed_test`, 50 tests", tests, 2, "8x"


def torchrun(bench: Bench) -> tuple[str, list[str], int, str]:
    bench.write("train.py", TRAIN)
    bench.write(
        "test_it.py",
        """
        import subprocess
        import pytest

        @pytest.mark.parametrize("n", range(20))
        def test_it(n):
            subprocess.run(["torchrun", "--standalone", "--nproc-per-node=2", "train.py"], check=True)
        """,
    )
    return "20 tests that each call `torchrun`", ["test_it.py"], 2, ""


def small(bench: Bench) -> tuple[str, list[str], int, str]:
    bench.write(
        "test_it.py",
        """
        import time
        import pytest
        import torch

        @pytest.mark.parametrize("n", range(400))
        def test_it(n):
            time.sleep(0.05)
            assert torch.ones(n).sum() == n
        """,
    )
    return "400 small tests with `-n 8`", ["-n", "8", "test_it.py"], 1, "1x"


SUITES: dict[str, Callable[[Bench], tuple[str, list[str], int, str]]] = {
    suite.__name__: suite for suite in (pytorch, torchrun, small)
}


def outcomes(path: Path) -> list[tuple[str, list[str]]]:
    kinds = ("failure", "error", "skipped")
    cases = ElementTree.parse(path).iter("testcase")
    return sorted((case.get("name", ""), [part.tag for part in case if part.tag in kinds]) for case in cases)


def main() -> None:
    print("| Suite | accelci | Own command | Faster by | Target |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or SUITES:
        with tempfile.TemporaryDirectory() as directory:
            bench = Bench(Path(directory))
            title, arguments, nproc, target = SUITES[name](bench)
            own = bench.seconds(
                [str(BIN / "pytest"), "-p", "no:accelci", "--junitxml=own.xml", *arguments], 1
            )
            shutil.rmtree(bench.directory / "cache", ignore_errors=True)
            bench.configure(2, suite={"pytest": " ".join(arguments), "nproc": nproc})
            ours = bench.seconds(RUN, 1)
            assert outcomes(bench.directory / "accelci-results/junit.xml") == outcomes(
                bench.directory / "own.xml"
            )
            print(f"| {' | '.join(faster(title, ours, own, target))} |", flush=True)


if __name__ == "__main__":
    main()
