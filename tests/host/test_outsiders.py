"""Which devices a job avoids, and what it says about them."""

import os
import subprocess

import pytest
from support.hosts import SimulatedHost

from accelci import backends
from accelci.host.devices import Host
from accelci.host.leases import LeaseQueue
from accelci.host.survivors import IDS_VARIABLE
from accelci.report.evidence import Evidence
from accelci.report.verdict import assess
from accelci.report.wording import faults as fault_lines


def look(machine, **variables):
    faults = []
    host = Host(backends.load(machine.backend), os.environ | machine.env | variables, 0, faults.append)
    return host, faults


def ids(devices):
    return [device.id for device in devices]


def test_memory_that_amd_smi_repeats_makes_only_its_own_gpu_busy(tmp_path):
    machine = SimulatedHost("rocm", 3, tmp_path)
    machine.occupy(1, 0.3, pid=4242)
    host, faults = look(machine)
    assert (ids(host.pool(1)), [fault.device for fault in faults]) == (["0", "2"], ["1"])


@pytest.mark.parametrize("forked", [False, True])
def test_the_ranks_of_another_lease_are_no_outsiders(forked, tmp_path):
    machine = SimulatedHost("cuda", 2, tmp_path)
    lease = look(machine)[0].wait_for_lease(LeaseQueue(os.environ, 60, print), 1, "another job")
    marks = {"pass_fds": lease.fds} if forked else {"env": {IDS_VARIABLE: lease.id}}
    with subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, **marks) as rank:
        machine.occupy(1, 0.1, pid=rank.pid)
        assert look(machine)[1] == []
        assert len(look(machine, **{IDS_VARIABLE: lease.id})[1]) == 1  # that lease is around us too
        lease.release()
        assert f"pid {rank.pid}" in look(machine)[1][0].cause


def test_any_outsider_rules_out_a_device_in_exclusive_mode(tmp_path):
    machine = SimulatedHost("mlu", 2, tmp_path)
    machine.misbehave(compute_mode="Exclusive")
    machine.occupy(0, 0.001, pid=4242)
    host, _ = look(machine)
    assert (ids(host.pool(1)), host.widest(2)) == (["1"], 1)


def test_a_device_of_unread_health_is_the_last_choice(tmp_path):
    machine = SimulatedHost("npu", 2, tmp_path)
    machine.set_health(0, "odd")
    host, [fault] = look(machine)
    assert (ids(host.pool(1)), ids(host.pool(2))) == (["1"], ["0", "1"])
    assert "health of npu device 0: npu-smi says 'Throttled'" in fault.cause


def test_a_query_that_starts_to_fail_during_a_job_is_reported_once(tmp_path):
    machine = SimulatedHost("xpu", 1, tmp_path)
    host, faults = look(machine)
    for how in ("exit", "garbage"):
        machine.misbehave(bad_query=("health", how))
        host.update_health(host.backend.discover(host.env))
    assert ["exited with 18" in fault.cause for fault in faults] == [True]


def test_a_job_and_doctor_report_a_failed_query(project):
    project.simulate("cuda", 1).misbehave(bad_query=("recovery", "garbage"), persistence=False)
    project.configure(devices=1, unit={"run": "true", "nproc": 1})
    run, said = project.run(), "Cannot read the health of cuda device 0"
    assert (run.code, said in run.output) == (0, True)
    [line] = fault_lines(assess(Evidence(results=[run.result])), fatal=False)
    assert said in line
    doctor = project.accelci("doctor").output
    assert said in doctor
    assert "Persistence mode is off" in doctor


def test_tests_do_not_share_a_device_in_exclusive_mode(project):
    project.simulate("cuda", 1).misbehave(compute_mode="Exclusive")
    project.tests("""
        @pytest.mark.parametrize("n", range(4))
        def test_it(n):
            with open("pids", "a") as file:
                print(os.getpid(), file=file)
            os.mkdir("context")
            time.sleep(1.5 * (n < 2))
            os.rmdir("context")
    """)
    project.configure(devices=1, unit={"pytest": "test_it.py", "nproc": 1, "share": 2})
    run = project.run()
    assert (run.code, "Exclusive mode is on for cuda device 0" in run.output) == (0, True)
    assert len(set((project.path / "pids").read_text().split())) == 1
