"""Stopping a rank, or accelci itself, harms no later test or run."""

import signal
import subprocess
import time
from pathlib import Path

from support.project import wait_until
from support.suites import pytest_in, red_suites
from support.tools import require

STAY = """
    import ctypes, os, pathlib, sys, time
    NAME = os.environ["NAME"]

    def stay(native=False):
        pathlib.Path(f"{NAME}.ready").touch()
        mutex = ctypes.create_string_buffer(64)
        while True:
            ctypes.CDLL(None).pthread_mutex_lock(mutex) if native else time.sleep(1)

    while os.environ["RANK"] == "0":
        assert not os.path.exists(f"{NAME}.ready"), "on purpose"
        time.sleep(0.01)
"""


def stop_rank_1(project, **modules):
    """Run each module on rank 1 of a test and of a script. Rank 0 fails once it has called `stay`."""
    project.write("staying.py", STAY)
    suites = {}
    for name, text in modules.items():
        project.write(f"{name}.py", text, "from staying import *\n")
        project.tests(f"@pytest.mark.nproc(2)\ndef test_it(): import {name}", f"test_{name}.py")
        suites[f"{name}-script"] = {"script": f"{name}.py", "nproc": 2}
        suites[f"{name}-test"] = pytest_in(".", f"test_{name}.py")
    project.configure(8, **{name: config | {"env": {"NAME": name}} for name, config in suites.items()})
    red = red_suites(project.run())
    assert red == dict.fromkeys(suites, "AssertionError: on purpose\n")
    return list(suites)


def test_a_stopped_rank_unwinds_and_only_the_build_locks_that_it_holds_go(project):
    unwinds = """
        try:
            stay()
        finally:
            pathlib.Path(f"{NAME}.unwound").touch()
    """
    builds = """
        import signal
        from torch.utils.file_baton import FileBaton
        held, released, foreign = (FileBaton(f"{NAME}.{x}.lock") for x in ("held", "released", "foreign"))
        assert held.try_acquire() and released.try_acquire()
        released.release()
        # As another job's build would, without our hooks.
        assert os.system(f"touch {released.lock_file_path} {foreign.lock_file_path}") == 0
        assert not foreign.try_acquire()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        stay(native=True)
    """
    stop_rank_1(project, unwinds=unwinds, builds=builds)
    left = {path.name for pattern in ("*.unwound", "*.lock") for path in project.path.glob(pattern)}
    assert left == {
        name
        for kind in ("script", "test")
        for name in (f"unwinds-{kind}.unwound", f"builds-{kind}.released.lock", f"builds-{kind}.foreign.lock")
    }


def test_a_wait_on_a_stale_lock_names_the_file_and_a_crashed_holder_leaves_none(project):
    stale = project.write("build/fused/lock", "")
    project.tests(
        """
        from torch.utils.file_baton import FileBaton

        def test_crashes():
            assert FileBaton("own.lock").try_acquire()
            os.kill(os.getpid(), signal.SIGKILL)

        def test_waits():
            assert not Path("own.lock").exists()
            FileBaton("build/fused/lock").wait()
        """
    )
    project.configure(1, unit=pytest_in(".", nproc=1, timeout=project.idle(1.5)))
    run = project.run()
    assert run.outcomes == {"test_crashes": "failed", "test_waits": "timed-out"}
    assert str(stale) in run.case("test_waits").failures[0].message
    assert stale.exists()


def test_a_stopped_rank_leaves_nothing_in_shared_memory(project):
    shares = """
        import mmap, multiprocessing, torch
        from multiprocessing.shared_memory import SharedMemory
        torch.multiprocessing.set_sharing_strategy("file_system")
        batch = torch.ones(8).share_memory_()
        block, lock = SharedMemory(create=True, size=8), multiprocessing.get_context("spawn").Lock()
        with open(f"/dev/shm/nccl-{os.environ['TEST_PROJECT_TAG']}-{NAME}", "w+b") as segment:
            segment.truncate(8)
            ring = mmap.mmap(segment.fileno(), 8)
        names = [batch.untyped_storage()._share_filename_cpu_()[1].decode(), block.name]
        names += [f"sem.{lock._semlock.name[1:]}", os.path.basename(segment.name)]
        paths = [f"/dev/shm/{name.lstrip('/')}" for name in names]
        pathlib.Path(f"{NAME}.paths").write_text(" ".join(paths))
        assert all(map(os.path.exists, paths))
        stay(native=True)
    """
    try:
        suites = stop_rank_1(project, shares=shares)
    finally:
        paths = [Path(name) for notes in project.path.glob("*.paths") for name in notes.read_text().split()]
        left = [path for path in paths if path.exists()]
        for path in left:
            path.unlink()
    assert (len(paths), left) == (4 * len(suites), [])


def test_time_during_which_accelci_is_suspended_does_not_count_against_a_test(project):
    project.tests(
        """
        def test_outlasts_the_pause():
            Path("started").touch()
            while not Path("resumed").exists():
                time.sleep(0.01)
            time.sleep(0.2)
        """
    )
    project.configure(1, unit=pytest_in(".", nproc=1, timeout=3))
    process = project.start("run")
    wait_until((project.path / "started").exists)
    process.send_signal(signal.SIGSTOP)
    time.sleep(3.2)
    process.send_signal(signal.SIGCONT)
    (project.path / "resumed").touch()
    run = project.finish(process)
    assert (run.code, run.outcomes) == (0, {"test_outlasts_the_pause": "passed"})


def test_a_look_at_the_stacks_does_not_kill_a_rank_that_is_exiting(project):
    source = project.write(
        "slow.c", "#include <unistd.h>\n__attribute__((destructor)) static void f(void) { sleep(2); }"
    )
    subprocess.run([require("gcc"), "-shared", "-fPIC", source, "-o", source.with_suffix(".so")], check=True)
    project.tests(
        """
        import ctypes
        @pytest.mark.nproc(2)
        @pytest.mark.xfail
        def test_it(): ctypes.CDLL("./slow.so"); assert 0
        """
    )
    project.configure(unit=pytest_in("."))
    assert project.run().outcomes == {"test_it": "xfailed"}


def test_torchs_shared_memory_manager_leaves_nothing_behind(project):
    project.script(
        """
        torch.multiprocessing.set_sharing_strategy("file_system")
        tensor = torch.ones(4).share_memory_()
        manager, name, _ = tensor.untyped_storage()._share_filename_cpu_()
        Path(sys.argv[1]).write_bytes(manager + b" /dev/shm" + name)
        if sys.argv[1] == "leaks":
            os._exit(0)
        del tensor
        """
    )
    for name in ("frees", "leaks"):
        project.configure(1, it={"script": f"script.py {name}", "nproc": 1})
        assert project.run().code == 0
        socket, segment = map(Path, (project.path / name).read_text().split())
        assert not socket.parent.exists()
        assert not segment.exists()
