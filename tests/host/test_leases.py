import itertools
import os
import pty
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from support.project import wait_until

from accelci.backends.cpu import virtual_devices
from accelci.host.leases import LeaseQueue, holder_of

POOL = virtual_devices(4)


def lease_queue():
    return LeaseQueue(os.environ, 60, print)


def ask(lease_queue, count, pool=POOL):
    return lease_queue.try_lease(
        pool, count, lambda free: free[:count] if len(free) >= count else None, "a test"
    )


def test_a_lease_is_all_or_nothing_and_says_who_holds_it():
    first = ask(lease_queue(), 3)
    assert ask(lease_queue(), 2) is None
    assert [bool(holder_of(device)) for device in POOL] == [True, True, True, False]
    assert f"pid {os.getpid()}" in holder_of(POOL[0])
    first.release()
    assert not any(map(holder_of, POOL))


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_shared_lease_has_its_own_ports_and_lasts_until_each_share_is_released(order):
    first = ask(lease_queue(), 2)
    shares = [first, first.share()]
    assert (shares[1].devices, shares[1].ports.master != first.ports.master) == (first.devices, True)
    for _ in range(2):  # a second release changes nothing
        shares[order[0]].release()
    assert [bool(holder_of(device)) for device in POOL] == [True, True, False, False]
    shares[order[1]].release()
    assert not any(map(holder_of, POOL))


def test_a_narrow_newcomer_cannot_overtake_a_wide_waiter_on_the_same_devices():
    holder, wide, narrow = ask(lease_queue(), 2), lease_queue(), lease_queue()
    assert ask(wide, 4) is None
    assert ask(narrow, 1) is None
    assert ask(lease_queue(), 1, virtual_devices(5)[4:]) is not None
    holder.release()
    assert ask(narrow, 1) is None
    ask(wide, 4).release()
    assert ask(narrow, 1) is not None


def test_a_waiter_that_has_stopped_polling_is_passed_over():
    holder = ask(lease_queue(), 1)
    assert ask(lease_queue(), 4) is None
    (ticket,) = Path(os.environ["ACCELCI_LOCK_DIR"]).glob("wait-*")
    os.utime(ticket, (0, 0))
    assert ask(lease_queue(), 1).devices != holder.devices


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_users_share_one_set_of_leases(monkeypatch):
    with tempfile.TemporaryDirectory() as parent:
        Path(parent).chmod(0o755)
        monkeypatch.setenv("ACCELCI_LOCK_DIR", f"{parent}/leases")
        mine = ask(lease_queue(), 3)
        os.seteuid(65534)
        try:
            theirs = ask(lease_queue(), 1)
            assert ask(lease_queue(), 1) is None
        finally:
            os.seteuid(0)
        assert mine.devices + theirs.devices == POOL


def test_16_concurrent_commands_of_mixed_widths_never_overlap_and_all_finish(project):
    project.simulate("npu", 8)
    record = "a=$(date +%s%N); sleep 0.2; echo $a $(date +%s%N) $ASCEND_RT_VISIBLE_DEVICES $HCCL_IF_BASE_PORT"
    widths = [1, 2, 4, 8, 3, 1, 2, 5] * 2
    processes = [project.start("exec", "-n", width, "--", "sh", "-c", record) for width in widths]
    runs = [project.finish(process) for process in processes]
    assert [run.code for run in runs] == [0] * 16
    rows = [run.output.splitlines()[-1].split() for run in runs]
    assert [len(row[2].split(",")) for row in rows] == widths
    for a, b in itertools.combinations(rows, 2):
        if int(a[0]) < int(b[1]) and int(b[0]) < int(a[1]):
            assert set(a[2].split(",")).isdisjoint(b[2].split(","))
            assert abs(int(a[3]) - int(b[3])) >= 32


def test_a_wait_is_bounded_and_names_the_holder(project):
    project.simulate("cuda", 2)
    holder = project.start("exec", "-n", 2, "--", "sh", "-c", "touch held; sleep 600")
    wait_until((project.path / "held").exists)
    project.configure(top={"lease-timeout": 0.3}, any={"run": "true", "nproc": 1})
    for run in (
        project.accelci("exec", "-n", 1, "--lease-timeout", 0.3, "--", "true"),
        project.accelci("run"),
    ):
        assert (run.code, f"0,1 held by pid {holder.pid}" in run.output) == (3, True)
    holder.terminate()
    assert project.finish(holder).code == 128 + signal.SIGTERM
    assert project.survivors() == []


def test_exec_narrows_the_inherited_mask_and_respects_a_users_port(project):
    project.simulate("cuda", 8)
    inherited = {"CUDA_VISIBLE_DEVICES": "5,4,1"}
    show = [
        "--",
        "sh",
        "-c",
        "echo $CUDA_VISIBLE_DEVICES $ACCELCI_DEVICES $ACCELCI_BACKEND $HCCL_IF_BASE_PORT",
    ]
    assert project.accelci("exec", "-n", 2, *show, env=inherited).output == "5,4 5,4 cuda\n"
    refused = project.accelci("exec", "-n", 4, *show, env=inherited)
    assert (refused.code, "CUDA_VISIBLE_DEVICES=5,4,1" in refused.output) == (3, True)
    project.simulate("npu", 1)
    assert (
        project.accelci("exec", "-n", 1, *show, env={"HCCL_IF_BASE_PORT": "61000"}).output == "0 npu 61000\n"
    )


@pytest.mark.parametrize("backend", ["cpu", "npu"])
def test_nested_commands_divide_their_parents_lease(project, backend):
    if backend != "cpu":
        project.simulate(backend, 4)
    meet = "echo $ACCELCI_DEVICES ${HCCL_IF_BASE_PORT:-$MASTER_PORT} > $0"
    meet += "; until test -e a -a -e b; do sleep 0.05; done"
    inner = f"accelci exec -n 1 --lease-timeout 20 -- sh -c '{meet}'"
    both = f"{inner} a & {inner} b; wait; accelci exec -n 3 -- true"
    assert project.accelci("exec", "-n", 2, "--", "sh", "-c", both).code == 3
    (a, port_a), (b, port_b) = ((project.path / name).read_text().split() for name in "ab")
    assert ({a, b}, port_a != port_b) == ({"0", "1"}, True)


@pytest.mark.parametrize(
    ("argv", "code"),
    [(["sh", "-c", "exit 42"], 42), (["sh", "-c", "kill -SEGV $$"], 139), (["no-such-command"], 127)],
)
def test_exec_returns_the_commands_exit_code(project, argv, code):
    assert project.accelci("exec", "-n", 1, "--", *argv).code == code


def test_killing_exec_with_its_whole_group_leaves_no_detached_child(project):
    process = project.start(
        "exec", "-n", 1, "--", "sh", "-c", "setsid sleep 600 & touch held; wait", start_new_session=True
    )
    wait_until((project.path / "held").exists)
    os.killpg(process.pid, signal.SIGKILL)
    project.finish(process)
    wait_until(lambda: not project.survivors())


@pytest.mark.filterwarnings("ignore:.*forkpty:DeprecationWarning")
def test_an_interactive_command_owns_the_terminal_and_its_ctrl_c():
    script = "trap 'echo caught' INT; echo ready; read a; read b; exit $a$b"
    pid, terminal = pty.fork()
    if not pid:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.execv(
            sys.executable, [sys.executable, "-m", "accelci", "exec", "-n", "1", "--", "sh", "-c", script]
        )
    screen = b""
    for cue, keys in ((b"ready", b"\x03"), (b"caught", b"7\n\n")):
        while cue not in screen:
            screen += os.read(terminal, 100)
        os.write(terminal, keys)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7
    os.close(terminal)


def test_exec_drops_credentials_and_the_runners_command_files(project):
    hidden = [f"GITHUB_{name}" for name in ("TOKEN", "ENV", "OUTPUT", "PATH", "STATE", "STEP_SUMMARY")]
    env = dict.fromkeys([*hidden, "GITHUB_SHA"], "x")
    lines = project.accelci("exec", "-n", 1, "--", "env", env=env).output.splitlines()
    assert [line for line in lines if line.startswith("GITHUB_")] == ["GITHUB_SHA=x"]


def test_exec_starts_without_asyncio(project):
    run = project.accelci("exec", "-n", 1, "--", "true", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert (run.code, "accelci.host.leases" in run.output, "asyncio" in run.output) == (0, True, False)
