"""Tests for a sample project. Each starts children, and leaves what it has seen of them in $SEEN."""

import asyncio
import json
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import probe
import pytest

PYTHON = sys.executable
PROBE = [PYTHON, "probe.py"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
SLEEP = "import time; print('asleep', flush=True); time.sleep(60)"


@pytest.fixture
def seen(request):
    values = {}
    yield values
    if values:
        Path(os.environ["SEEN"], request.node.name).write_text(json.dumps(values))


def start(command=PROBE, do="", env=(), **options):
    env = {name: value for name, value in (os.environ | dict(env)).items() if value is not None}
    return subprocess.Popen(command, env=env | {"DO": do, "PARENT": str(os.getpid())}, **PIPES | options)


def finish(process, seen, given=None):
    first = json.loads(process.stdout.readline())
    if given:
        process.stdin.write(given)
    process.stdin.close()
    seen.update(first, pid=first["pid"] == process.pid, out=process.stdout.read(), code=process.wait())
    seen["errors"] = process.stderr.read()


def change_much():
    os.umask(0o27)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
    resource.setrlimit(resource.RLIMIT_NOFILE, (333, 444))


STARTS = {
    "script": {"command": [*PROBE, "a b", "", "-c"]},
    "module": {"command": [PYTHON, "-m", "probe", "x"]},
    "string": {"command": [PYTHON, "-c", "import probe; probe.main()", "x"]},
    "shebang": {"command": ["./runs"]},
    "elsewhere": {"command": [PYTHON, "../probe.py"], "cwd": "sub", "env": {"OWN_A": "\udcff\n="}},
    "buffered": {"env": {"PYTHONUNBUFFERED": None}, "do": "print('unflushed', end='')"},
    "own-path": {"env": {"PYTHONPATH": f"{os.environ.get('PYTHONPATH')}:sub"}},
    "session": {"start_new_session": True},
    "own-session": {"do": "os.setsid(); print(os.getsid(0) == os.getpid())"},
    "inherits": {"preexec_fn": change_much},
    "optimised": {"command": [PYTHON, "-O", "probe.py"], "do": "assert 0"},
    "exit-code": {"do": "sys.exit(259)"},
    "exit-text": {"do": "sys.exit('why')"},
    "exit-at-once": {"do": "os._exit(7)"},
    "raises": {"do": "raise OSError('boom')"},
    "interrupted": {"do": "raise KeyboardInterrupt"},
    "kills-itself": {"do": "os.kill(os.getpid(), 9); print('went on')"},
    "aborts": {"do": "resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); os.abort()"},
    "exit-work": {
        "do": "import atexit; atexit.register(print, 'atexit')\n"
        "threading.Timer(0.1, print, ['thread']).start()\n"
        "class A:\n def __del__(self, write=os.write): write(1, b'deleted')\na = A()"
    },
    "execs": {
        "do": "code = f'import os, probe; print(os.getpid() == {os.getpid()})'\n"
        "os.execv(sys.executable, [sys.executable, '-c', code])"
    },
}


@pytest.mark.parametrize("name", STARTS)
def test_start(name, seen):
    finish(start(**STARTS[name]), seen)


def test_descriptors(seen):
    ours, theirs = os.pipe()
    os.dup2(theirs, 77)
    os.close(theirs)
    process = start(do="os.write(77, b'hello'); os.close(77); print(input())", pass_fds=[77])
    os.close(77)
    with open(ours) as pipe:
        seen["read to the end while it runs"] = pipe.read()
    finish(process, seen, "typed\n")


def asleep(seen, before="", **options):
    process = start(do=f"{before}\n{SLEEP}", **options)
    seen["warm"] = json.loads(process.stdout.readline())["warm"]
    process.stdout.readline()
    return process


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGUSR1])
def test_signal(number, seen):
    process = asleep(seen, "signal.signal(signal.SIGUSR1, lambda *_: sys.exit(5))")
    process.send_signal(number)
    seen.update(code=process.wait(), exists=Path(f"/proc/{process.pid}").exists())


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGKILL])
@pytest.mark.parametrize(
    "command", [PROBE, ["sh", "-c", f"{PYTHON} probe.py; true"]], ids=["direct", "shell"]
)
def test_signal_to_the_group(command, number, seen):
    grandchild = "import subprocess; subprocess.Popen(['sleep', '600'])"
    process = asleep(seen, grandchild, command=command, preexec_fn=os.setpgrp)
    os.killpg(process.pid, number)
    seen.update(rest=process.communicate(), code=process.returncode)


def test_waiting(seen):
    process = start(do="sys.exit(3)")
    seen["warm"] = json.loads(process.stdout.readline())["warm"]
    ended = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    os.kill(process.pid, 0)  # it is there until it has been waited for
    pid, status = os.waitpid(process.pid, 0)
    seen.update(pids=[ended.si_pid, pid] == [process.pid] * 2, codes=[ended.si_status, status])
    seen["exists"] = Path(f"/proc/{pid}").exists()


def test_stopping_and_psutil(seen):
    psutil = pytest.importorskip("psutil")
    process = asleep(seen)
    child = psutil.Process(process.pid)
    seen.update(parent=child.ppid() == os.getpid(), is_child=child in psutil.Process().children())
    process.send_signal(signal.SIGSTOP)
    while child.status() != psutil.STATUS_STOPPED:
        time.sleep(0.01)
    child.kill()
    seen["code"] = child.wait()


def test_stopping_itself(seen):
    process = start(do="os.kill(os.getpid(), signal.SIGSTOP); print('went on')")
    stopped = os.waitpid(process.pid, os.WUNTRACED)
    os.kill(process.pid, signal.SIGCONT)
    finish(process, seen)
    seen["stopped"] = [stopped[0] == process.pid, stopped[1]]


def test_asyncio(seen):
    async def run():
        env = os.environ | {"DO": "sys.exit(4)", "PARENT": "0"}
        process = await asyncio.create_subprocess_exec(*PROBE, env=env, stdout=subprocess.PIPE)
        first = json.loads(await process.stdout.readline())
        seen.update(warm=first["warm"], pid=first["pid"] == process.pid, code=await process.wait())

    asyncio.run(run())


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_multiprocessing(method, seen):
    os.environ["PARENT"] = str(os.getpid())
    context = multiprocessing.get_context(method)
    ours, theirs = context.Pipe()
    process = context.Process(target=report, args=[theirs])
    process.start()
    warm, pid, parent = ours.recv()
    process.join()
    seen.update(warm=warm, pid=pid == process.pid, parent=parent == os.getpid(), code=process.exitcode)


def report(pipe):
    pipe.send([probe.is_warm(), os.getpid(), os.getppid()])
    sys.exit(6)
