"""A fault in a host's collectives or in one device costs only the tests that it touches."""

import asyncio
import os

import pytest
from support.suites import outcomes_by_suite, pytest_in

from accelci import backends
from accelci.host.devices import Host
from accelci.host.leases import LeaseQueue
from accelci.results import Verdict

TESTS = """
    def reduce(device):
        dist.all_reduce(torch.ones(1, device=device))

    @pytest.mark.nproc(1)
    def test_one(device): torch.ones(1, device=device)

    @pytest.mark.nproc(2)
    def test_two(device): reduce(device)

    def test_device_map():
        for index in range(torch.cuda.device_count()):
            torch.ones(1, device=f"cuda:{index}")
"""
OWN_GROUP = """
    def test_own_group():
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
        reduce("cuda")

    def test_wrong(): assert 1 == 2
"""
REDUCES = """
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl")
    dist.all_reduce(torch.ones(1, device="cuda"))
"""


def assert_lost(run, name, words):
    case = run.case(name)
    assert (case.outcome.value, case.attempts) == ("infrastructure", ())
    assert case.reason.startswith("not run") and words in case.reason
    assert (run.code, run.result.verdict()) == (3, Verdict.INFRASTRUCTURE)
    assert run.result.unaccounted_suites() == []


@pytest.mark.parametrize(("how", "words"), [("absent", "has no nccl"), ("broken", "unhandled system error")])
def test_only_the_tests_that_need_a_collective_are_lost(project, how, words):
    project.simulate("cuda", 2).misbehave(collectives=how)
    project.tests(TESTS + OWN_GROUP)
    project.script(REDUCES)
    project.configure(
        unit=pytest_in(".", nproc=2, **{"find-culprits": False}),
        script={"script": "script.py", "nproc": 2},
        command={"run": "true", "nproc": 2},
    )
    run = project.run()
    assert run.outcomes == {
        **dict.fromkeys(["test_one", "test_device_map", "command"], "passed"),
        **dict.fromkeys(["test_two", "script", "test_own_group"], "infrastructure"),
        "test_wrong": "failed",
    }
    assert_lost(run, "test_two", words)
    assert_lost(run, "script", words)
    assert words in run.case("test_own_group").reason


def test_a_collective_that_hangs_costs_no_other_test(project):
    project.simulate("cuda", 2).misbehave(collectives="hang")
    project.script(REDUCES)
    project.configure(script={"script": "script.py", "nproc": 2}, command={"run": "true", "nproc": 2})
    run = project.run(env={"ACCELCI_PREFLIGHT_TIMEOUT": str(project.idle(2))})
    assert_lost(run, "script", "no answer in 2 s")
    assert run.outcomes["command"] == "passed"


def test_a_job_that_needs_no_collective_is_green_and_says_that_they_are_missing(project):
    project.simulate("cuda", 2).misbehave(collectives="absent")
    project.tests(TESTS)
    project.configure(unit=pytest_in(".", "-k 'not two'", nproc=2))
    run = project.run()
    assert (run.code, run.outcomes) == (0, {"test_one": "passed", "test_device_map": "passed"})
    assert ["has no nccl" in fault.cause for fault in run.result.faults] == [True]


def test_a_host_of_mig_slices_runs_what_needs_one(project):
    project.simulate("cuda", 4, model="MIG")
    project.tests(TESTS)
    project.configure(4, unit=pytest_in(".", nproc=2), command={"run": "true", "nproc": 1})
    run = project.run()
    assert (run.outcomes["test_one"], run.outcomes["command"]) == ("passed", "passed")
    assert_lost(run, "test_two", "MIG")
    assert_lost(run, "test_device_map", "MIG")


def test_plain_pytest_runs_the_other_tests_blames_none_and_is_not_green(project):
    project.simulate("cuda", 2).misbehave(collectives="absent")
    project.tests(TESTS)
    run = project.pytest("-x", "-rs")
    assert (run.code, "2 passed, 1 skipped" in run.output, "has no nccl" in run.output) == (3, True, True)


def test_a_bad_link_costs_only_the_tests_that_cannot_avoid_it(project):
    project.simulate("cuda", 3).misbehave(bad_links=[[0, 1]])
    project.tests(TESTS + "    @pytest.mark.nproc(3)\n    def test_three(device): reduce(device)")
    project.configure(3, unit=pytest_in(".", "-k 'two or three'"))
    run = project.run()
    assert_lost(run, "test_three", "peer access failed")
    assert (run.outcomes["test_two"], "2" in run.case("test_two").attempts[0].devices) == ("passed", True)


def test_a_test_whose_link_goes_bad_moves_to_another(project):
    project.simulate("cuda", 4)
    breaks = """
    if rank == 0 and os.environ["ACCELCI_DEVICES"] == "0,1":
        subprocess.run(["simulated-host", "break-link", "0", "1"], check=True)
    """
    project.script(breaks.rstrip() + REDUCES)
    project.configure(4, script={"script": "script.py", "nproc": 2})
    run = project.run(env={"ACCELCI_RECOVERY_TIMEOUT": "1"})
    attempts = [(attempt.outcome.value, attempt.devices) for attempt in run.case("script").attempts]
    assert (run.code, attempts) == (0, [("infrastructure", ("0", "1")), ("passed", ("2", "3"))])


@pytest.mark.parametrize("how", ["crash", "unseen"])
def test_one_device_that_fails_its_probe_costs_only_the_tests_that_need_it(project, how):
    project.simulate("cuda", 2).misbehave(dead={"1": how})
    project.configure(wide={"run": "true", "nproc": 2}, narrow={"run": "true", "nproc": 1})
    run = project.run()
    assert_lost(run, "wide", "cuda device 1")
    assert run.outcomes["narrow"] == "passed"
    assert [fault.device for fault in run.result.faults if not fault.fatal] == ["1"]


def test_a_group_serves_cpu_tensors_only_where_a_test_asks_for_that(project):
    project.simulate("npu", 2)
    project.tests(
        """
        import torch.distributed.checkpoint as checkpoint
        from accelci import device as devices
        pytestmark = pytest.mark.nproc(2)

        def save(folder, **options):
            checkpoint.async_save({"step": torch.ones(1)}, checkpoint_id=folder, **options).result()

        def test_ours(shared_tmp_path): save(shared_tmp_path)

        def test_second_group(shared_tmp_path):
            save(shared_tmp_path, process_group=dist.new_group(backend="gloo"))

        @pytest.mark.fresh_gang(init_process_group=False)
        def test_both(shared_tmp_path, device):
            torch.npu.set_device(device)
            dist.init_process_group(devices.collective(with_cpu=True))
            dist.all_reduce(torch.ones(1, device=device))
            save(shared_tmp_path)
        """
    )
    project.configure(unit=pytest_in("."))
    run = project.run()
    assert run.outcomes == {"test_ours": "failed", "test_second_group": "passed", "test_both": "passed"}
    assert "CPU backend" in run.case("test_ours").failures[0].message


def test_a_container_gets_every_mig_slice_and_still_never_pairs_them(project):
    env = os.environ | project.simulate("cuda", 4, model="MIG").env
    host = Host(backends.load("cuda"), env, 0, print)
    lease = asyncio.run(host.for_container().lease(LeaseQueue(env, 0, print), 4, "job"))
    lease.release()
    host.narrow_to(lease)
    assert (len(host.devices), host.widest(4)) == (4, 1)


def test_a_module_that_skips_itself_on_too_few_devices_is_lost(project):
    project.simulate("cuda", 2, model="MIG")
    skips = "if torch.cuda.device_count() < 2: pytest.skip('needs two', allow_module_level=True)\n"
    for folder in ("marked", "unmarked"):
        project.tests(f"{skips}@pytest.mark.nproc(2)\ndef test_two(): ...", f"{folder}/test_wide.py")
        project.tests("pytest.importorskip('no_such_module')", f"{folder}/test_optional.py")
        project.tests("@pytest.mark.nproc(1)\ndef test_one(): ...", f"{folder}/test_narrow.py")
    project.configure(marked=pytest_in("marked"), unmarked=pytest_in("unmarked", nproc=2))
    run = project.run()
    expected = {"test_wide.py": "infrastructure", "test_optional.py": "skipped", "test_one": "passed"}
    assert outcomes_by_suite(run) == {"marked": expected, "unmarked": expected}
    assert (run.code, run.result.unaccounted_suites()) == (3, [])


def test_a_failure_is_not_the_hosts_for_naming_the_collective_library(project):
    project.simulate("cuda", 2).misbehave(collectives="broken")
    project.tests(
        """
        CHILD = "import simulated_runtime as s; s.connect('nccl', 1)"

        def test_prints(): print("NCCL error: handled"); assert 1 == 2
        def test_known(): print("NCCL version 2.27"); assert 1 == 2
        def test_in_its_source():
            library = "nccl"
            assert 1 == 2
        def test_child(): assert not subprocess.call([sys.executable, "-c", CHILD])
        """
    )
    project.configure(
        top={"known-failures": {"cuda": ["test_it.py::test_known"]}},
        unit=pytest_in(".", nproc=2, **{"find-culprits": False}),
        command={"run": "echo NCCL version 2.27; echo error: no such model; false", "nproc": 2},
    )
    assert project.run().outcomes == {
        **dict.fromkeys(["test_prints", "test_in_its_source", "command"], "failed"),
        "test_known": "xfailed",
        "test_child": "infrastructure",
    }
