"""A lease lasts while its processes live, whatever is deleted or killed."""

import contextlib
import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from support.project import wait_until

from accelci import backends
from accelci.backends.cpu import virtual_devices
from accelci.config.model import MAX_DEVICES
from accelci.host.claims import Claims
from accelci.host.devices import Host
from accelci.host.leases import LeaseQueue, holder_of

POOL = virtual_devices(2)
# Like torchrun, it gives its rank a session of its own and none of its descriptors.
LAUNCHER = """
import subprocess
rank = "trap '' TERM; echo $$ > new; mv new rank; exec sleep 600"
subprocess.run(["sh", "-c", rank], start_new_session=True)
"""


def lease_queue():
    return LeaseQueue(os.environ, 60, print)


def ask(count, pool=POOL, by=None):
    with contextlib.ExitStack() as stack:
        by = by or stack.enter_context(contextlib.closing(lease_queue()))
        return by.try_lease(pool, count, lambda free: free[:count] if len(free) >= count else None, "a test")


def delete_files(folder):
    for path in folder.iterdir():
        path.unlink()


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELCI_LOCK_DIR", str(tmp_path / "var" / "leases"))
    return tmp_path / "var" / "leases"


@pytest.fixture
def launch(project):
    """Start accelci on the launcher. Returns the rank, and its ancestors up to accelci, nearest first."""
    project.write("launcher.py", LAUNCHER)
    project.configure(launch={"run": "python launcher.py", "nproc": 2})
    started = []

    def launch(command):
        arguments = ["-n", 2, "--backend", "cpu", "--", "python", "launcher.py"] if command == "exec" else []
        started.append(project.start(command, *arguments, start_new_session=True))
        wait_until((project.path / "rank").exists)
        rank = psutil.Process(int((project.path / "rank").read_text()))
        above = rank.parents()
        return rank, above[: above.index(psutil.Process())]

    yield launch
    for process in started:
        process.kill()
        process.wait()
        process.stdout.close()


@pytest.mark.parametrize(
    "delete",
    [
        delete_files,
        shutil.rmtree,
        lambda path: shutil.rmtree(path.parent),
        lambda path: path.rename(f"{path}.old"),
    ],
    ids=["files", "folder", "parent", "renamed"],
)
def test_only_the_leased_device_stays_held_after_a_deletion(folder, delete):
    first = ask(1)
    delete(folder)
    assert [bool(holder_of(device)) for device in POOL] == [True, False]
    assert ask(2) is None
    second = ask(1)
    assert second.devices == POOL[1:]
    first.release()
    second.release()
    assert ask(2).devices == POOL


def test_the_descriptors_alone_hold_it(folder):
    lease = ask(2)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=lease.fds):
        lease.release()
        shutil.rmtree(folder)
        assert ask(1) is None
    assert ask(2).devices == POOL


def test_a_link_to_the_folder_shares_its_leases_and_another_folder_does_not(folder, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(folder.parent)
    lease = ask(2)
    shutil.rmtree(folder)
    monkeypatch.setenv("ACCELCI_LOCK_DIR", str(tmp_path / "link" / "leases"))
    assert ask(1) is None
    monkeypatch.setenv("ACCELCI_LOCK_DIR", str(folder.with_name("other")))
    assert ask(2).devices == lease.devices


def test_of_two_that_locked_different_files_of_one_name_only_one_gets_the_claim(folder):
    with contextlib.closing(Claims(folder)) as first, contextlib.closing(Claims(folder)) as second:
        assert (first.take(["a", "b"]), second.take(["c", "b"])) == (True, False)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_is_kept_out_after_a_deletion(monkeypatch):
    with tempfile.TemporaryDirectory() as parent:
        Path(parent).chmod(0o1733)  # the other user cannot open this one
        monkeypatch.setenv("ACCELCI_LOCK_DIR", f"{parent}/leases")
        ask(1)
        shutil.rmtree(f"{parent}/leases")
        os.seteuid(65534)
        try:
            assert (ask(2), ask(1).devices) == (None, POOL[1:])
        finally:
            os.seteuid(0)


def test_a_container_that_mounts_only_the_folder_is_kept_out(folder, tmp_path):
    apart = ["unshare", "--map-root-user", "--mount", "--net", "--pid", "--fork"]
    if subprocess.run([*apart, "true"]).returncode:
        pytest.skip("namespaces are not available")
    (tmp_path / "inside").mkdir()
    look = "from accelci.backends.cpu import *; from accelci.host.leases import *"
    look += "; print(holder_of(virtual_devices(1)[0]), end='')"

    def holder_seen_inside():
        script = 'mount --bind "$0" "$1" && ACCELCI_LOCK_DIR="$1" "$2" -c "$3"'
        argv = [*apart, "sh", "-c", script, folder, tmp_path / "inside", sys.executable, look]
        return subprocess.check_output(argv, text=True)

    lease = ask(1)
    delete_files(folder)
    assert holder_seen_inside() == "another accelci"
    shutil.rmtree(folder)
    lease.renew()
    assert holder_seen_inside() == lease.holder
    lease.release()
    assert holder_seen_inside() == ""


def test_a_waiter_keeps_its_place_when_the_folder_is_deleted(folder):
    holder, wide = ask(1), lease_queue()
    assert ask(2, by=wide) is None
    shutil.rmtree(folder)
    assert ask(2, by=wide) is None
    assert ask(1) is None
    holder.release()
    assert ask(2, by=wide).devices == POOL


def test_the_widest_gangs_descriptors_fit_in_one_message():
    lease = ask(MAX_DEVICES, virtual_devices(MAX_DEVICES))
    assert 1 + 2 * MAX_DEVICES + len(lease.fds) <= 253
    lease.release()


def test_a_gang_in_a_container_gets_no_descriptor_that_leads_out_of_it(folder):
    host = Host(backends.load("cpu"), os.environ, 2, print)
    whole = host.try_lease(lease_queue(), 2, "the container")
    host.narrow_to(whole)
    inner = LeaseQueue({**os.environ, "ACCELCI_LEASE": whole.for_children}, 60, print)
    part = host.try_lease(inner, 1, "a gang")
    assert [stat.S_ISREG(os.fstat(fd).st_mode) for fd in part.fds] == [True]
    shutil.rmtree(folder)
    assert host.try_lease(inner, 1, "another gang").devices != part.devices


def test_the_command_of_exec_inherits_no_folder(project):
    look = "for fd in /proc/$$/fd/*; do test -d $fd && echo $fd; done; echo done"
    assert project.accelci("exec", "-n", 1, "--", "sh", "-c", look).output == "done\n"


@pytest.mark.parametrize("command", ["exec", "run"])
def test_a_command_keeps_its_devices_after_a_deletion_and_its_own_death(folder, launch, command):
    rank, above = launch(command)
    above[-1].suspend()  # or it could make the folder again while we remove it
    shutil.rmtree(folder)
    assert ask(1) is None
    above[-1].kill()
    wait_until(lambda: ask(2))
    assert not is_alive(rank)


def test_exec_makes_its_lock_files_again(folder, launch):
    _, above = launch("exec")
    folder.rename(f"{folder}.old")
    assert wait_until(lambda: f"pid {above[-1].pid}" in holder_of(POOL[1]))


@pytest.mark.parametrize(
    "victims", ["parent", "guard", "exec parent", "exec guard", "guard parent", "exec launcher parent"]
)
def test_any_one_process_of_exec_ends_the_ranks_before_the_devices_are_free(launch, victims):
    rank, above = launch("exec")
    processes = dict(zip(["launcher", "parent", "guard", "exec"], above, strict=True))
    kill_together([processes[name] for name in victims.split()])
    wait_until(lambda: ask(2))
    assert not is_alive(rank)


def test_killing_accelci_by_name_spares_the_guard(launch):
    rank, above = launch("exec")
    kill_together([p for p in above if any(word in " ".join(p.cmdline()) for word in ("accelci", "python"))])
    wait_until(lambda: ask(2))
    assert not is_alive(rank)


@pytest.mark.parametrize("command", ["exec", "run"])
def test_ranks_that_outlive_every_process_of_accelci_still_hold_the_devices(launch, command):
    rank, above = launch(command)
    kill_together(above)
    wait_until(lambda: not any(map(is_alive, above)))
    wait_until(lambda: holder_of(POOL[0]) == f"pid {rank.pid}, which a killed accelci left running")
    assert ask(1) is None
    rank.kill()
    assert wait_until(lambda: ask(2)).devices == POOL


def test_exec_leaves_alone_the_children_of_the_shell_that_it_replaced(project):
    script = "sleep 600 >/dev/null & echo $!; exec accelci exec -n 1 -- sh -c 'kill -KILL $PPID; sleep 600'"
    done = subprocess.run(["sh", "-c", script], env=os.environ | project.env, stdout=subprocess.PIPE)
    assert done.returncode == 128 + signal.SIGKILL
    assert [process.pid for process in project.survivors()] == [int(done.stdout)]


def kill_together(processes):
    """Stop them first, so that none reacts to another's death."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)
