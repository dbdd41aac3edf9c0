"""The engine on simulated vendor hosts."""

import os
import shutil
import subprocess
from collections import namedtuple

import pytest

from accelci.errors import InfrastructureError
from accelci.execution.gangs import preflight
from accelci.results import Verdict

SEES_ITS_LEASE = """
    import simulated_runtime
    COUNT_ON_IMPORT = torch.accelerator.device_count()

    def leased():
        return [int(index) for index in os.environ["ACCELCI_DEVICES"].split(",")]

    @pytest.mark.nproc(2)
    @pytest.mark.parametrize("n", range(2))
    def test_ranks(device, rank, n):
        assert (device.type, device.index) == (os.environ["DEVICE_TYPE"], rank)
        assert getattr(torch, device.type).current_device() == rank
        assert simulated_runtime.visible() == leased() and COUNT_ON_IMPORT == 2
        total = torch.ones(1, device=device)
        dist.all_reduce(total)
        assert total.item() == 2

    def test_unmarked():
        assert simulated_runtime.visible() == leased() and COUNT_ON_IMPORT == 1
"""


@pytest.mark.parametrize(
    ("backend", "options"),
    [
        ("cuda", {}),
        ("rocm", {}),
        ("xpu", {}),
        ("npu", {}),
        ("mlu", {}),
        pytest.param("cuda", {"reads_mask": "import"}, id="mask-read-on-import"),
        pytest.param("cuda", {"starts_on_import": True}, id="driver-started-on-import"),
    ],
)
def test_every_process_sees_exactly_its_lease(project, backend, options):
    project.simulate(backend, 3, **options)
    project.env["DEVICE_TYPE"] = "cuda" if backend == "rocm" else backend
    project.tests(SEES_ITS_LEASE)
    project.script("import simulated_runtime\nassert len(simulated_runtime.visible()) == 2")
    project.configure(2, tests={"pytest": "", "nproc": 1}, script={"script": "script.py", "nproc": 2})
    run = project.run()
    assert (run.code, list(run.outcomes.values())) == (0, ["passed"] * 4)
    assert run.result.backend == backend


def test_a_suite_pinned_to_2_gets_2_ranks_and_2_devices_of_8(project):
    project.simulate("cuda", 8)
    project.script("Path(f'mask-{rank}').write_text(os.environ['CUDA_VISIBLE_DEVICES'])")
    project.configure(8, pinned={"script": "script.py", "nproc": 2})
    run = project.accelci("run")  # no target: the local accelerator
    assert (run.code, run.result.target) == (0, "cuda")
    assert [path.read_text() for path in project.path.glob("mask-*")] == ["0,1", "0,1"]


def test_a_cpu_target_hides_the_accelerators(project):
    project.simulate("xpu", 2)
    project.backend = "cpu"
    project.script("assert torch.xpu.device_count() == 0")
    project.configure(hidden={"script": "script.py", "nproc": 1})
    assert project.run().code == 0


def assert_host_fault(project, run, *words):
    assert (run.code, run.result.verdict()) == (3, Verdict.INFRASTRUCTURE)
    fault = next(fault for fault in run.result.faults if fault.fatal)
    assert all(word in fault.cause for word in words), fault
    assert fault.fix
    assert not (project.path / "ran").exists()


def test_a_host_with_fewer_devices_than_promised_starts_nothing(project):
    project.simulate("cuda", 3)
    project.configure(4, narrow={"run": "touch ran", "nproc": 1}, wide={"run": "touch ran", "nproc": 4})
    assert_host_fault(project, project.run(), "promises 4", "shows 3")
    assert_host_fault(project, project.accelci("run"), "4 devices are needed", "shows 3")
    assert_host_fault(project, project.run(env={"CUDA_VISIBLE_DEVICES": "4,5,6,7"}), "shows 0", "=4,5,6,7")


@pytest.mark.parametrize("how", ["exit", "hang"])
def test_a_vendor_tool_that_fails_or_hangs_is_the_hosts_fault(project, how):
    project.simulate("cuda", 2).break_tool(how)
    project.configure(any={"run": "touch ran", "nproc": 1})
    assert_host_fault(project, project.run(env={"ACCELCI_TOOL_TIMEOUT": "2"}), "nvidia-smi")


@pytest.mark.parametrize(("backend", "cause"), [("cuda", "sees 0"), ("npu", "torch_npu")])
def test_a_cpu_wheel_beside_a_healthy_tool_fails_the_target(project, backend, cause):
    project.simulate(backend, 1, runtime=False)
    project.configure(1, any={"run": "touch ran", "nproc": 1})
    assert_host_fault(project, project.run(), cause)


def test_sick_and_occupied_devices_are_avoided_and_reported_while_the_widest_test_fits(project):
    host = project.simulate("npu", 5)
    with subprocess.Popen(["sleep", "600"]) as stranger:
        try:
            host.set_health(0, "sick")
            host.occupy(1, 0.92, stranger.pid)
            host.occupy(2, 0.3, stranger.pid)
            host.set_health(3, "warning")
            project.configure(5, **{f"n{n}": {"run": "true", "nproc": n} for n in (2, 3, 4)})
            run = project.run("--suite", "n2", "--suite", "n3")
            assert run.code == 0
            assert [run.case(name).attempts[0].devices for name in ("n2", "n3")] == [
                ("3", "4"),
                ("2", "3", "4"),
            ]
            assert [(fault.device, fault.fatal) for fault in run.result.faults] == [(n, False) for n in "012"]
            assert_host_fault(
                project, project.run(), "4 devices are needed", "device 0", f"pid {stranger.pid}"
            )
            assert stranger.poll() is None
        finally:
            stranger.kill()


BREAKS = """
    def break_own_device():
        subprocess.run(["simulated-host", "set-health", os.environ["ACCELCI_DEVICES"], "sick"], check=True)
        raise RuntimeError("device lost")
"""


def test_a_test_whose_device_goes_bad_moves_once_and_takes_no_other_with_it(project):
    project.simulate("cuda", 2)
    project.tests(
        BREAKS
        + """
    def test_unlucky():
        if not Path("once").exists():
            Path("once").touch()
            break_own_device()

    @pytest.mark.parametrize("n", range(20))
    def test_others(n, device):
        torch.ones(1, device=device)
    """
    )
    project.configure(unit={"pytest": "", "nproc": 1, "spread": False})
    run = project.run()
    assert (run.code, set(run.outcomes.values())) == (0, {"passed"})
    attempts = run.case("test_unlucky").attempts
    assert [(a.outcome.value, a.devices) for a in attempts] == [
        ("infrastructure", ("0",)),
        ("passed", ("1",)),
    ]
    assert [fault.device for fault in run.result.faults] == ["0"]


@pytest.mark.parametrize(("devices", "code", "outcome"), [(3, 1, "failed"), (1, 3, "infrastructure")])
def test_a_test_that_breaks_a_second_device_is_to_blame(project, devices, code, outcome):
    project.simulate("cuda", devices)
    project.script(BREAKS + "    break_own_device()")
    project.configure(devices, breaker={"script": "script.py", "nproc": 1})
    run = project.run()
    assert (run.code, run.outcomes) == (code, {"breaker": outcome})


def test_a_driver_that_dies_mid_run_is_not_blamed_on_the_test(project):
    project.simulate("cuda", 1)
    project.configure(1, victim={"run": "simulated-host break-tool exit; false", "nproc": 1})
    run = project.run()
    assert_host_fault(project, run, "nvidia-smi")
    assert run.outcomes == {"victim": "infrastructure"}


def test_pairing_rules_reserve_a_legal_group_and_expose_only_nproc(project):
    project.simulate("npu", 8, model="910A")
    show = "echo $ASCEND_RT_VISIBLE_DEVICES > $0; until test -e a -a -e b; do sleep 0.05; done"
    holders = [project.start("exec", "-n", 3, "--", "sh", "-c", show, name) for name in "ab"]
    assert [project.finish(holder).code for holder in holders] == [0, 0]
    assert sorted((project.path / name).read_text() for name in "ab") == ["0,1,2\n", "4,5,6\n"]


def test_too_little_shared_memory_is_named_with_its_fix(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(64 * 2**20))
    with pytest.raises(InfrastructureError, match=r"64 MiB free.*--shm-size"):
        preflight.check_shared_memory()


def test_doctor_proves_a_host_or_says_what_to_fix(project):
    assert "all-reduce over 2" in project.accelci("doctor").output
    host = project.simulate("cuda", 2)
    healthy = project.accelci("doctor")
    assert (healthy.code, "sees exactly 2" in healthy.output) == (0, True)
    host.set_health(1, "sick")
    sick = project.accelci("doctor")
    assert (sick.code, "cuda device 1" in sick.output) == (3, True)
    bare = project.accelci("doctor", env={"PYTHONPATH": os.devnull})
    assert (bare.code, "Install torch for cuda" in bare.output) == (3, True)


@pytest.mark.parametrize(("model", "count", "dead"), [("MIG", 2, "1"), ("some MIG", 5, "2")])
def test_doctor_tries_the_devices_that_cannot_join_its_widest_lease(project, model, count, dead):
    host = project.simulate("cuda", count, model=model)
    host.misbehave(dead={dead: "raise"})
    run = project.accelci("doctor")
    assert (run.code, f"cuda device {host.uuid(int(dead))} (" in run.output) == (3, True)


def test_plain_pytest_uses_the_local_accelerator_and_says_what_does_not_fit(project):
    project.simulate("cuda", 2)
    project.tests("@pytest.mark.nproc(2, 4)\ndef test_it(device): assert device.type == 'cuda'")
    run = project.pytest("-rs")
    assert (run.code, "1 passed, 1 skipped" in run.output, "needs 4 devices" in run.output) == (0, True, True)
