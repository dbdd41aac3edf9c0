"""Prints what a process can learn about its own start. It imports torch only if asked to."""

import json
import os
import resource
import signal
import sys
import threading


def describe():
    main = sys.modules["__main__"]
    with open("/proc/self/status") as status, open("/proc/self/cmdline") as command:
        facts = [line for line in status if line.startswith(("Name", "Umask", "SigBlk", "Threads"))]
        command = command.read().split("\0")
    streams = (sys.stdin, sys.stdout, sys.stderr)
    return {
        "argv": [sys.argv, getattr(sys, "orig_argv", command[:-1]) == command[:-1]],
        "executable": sys.executable,
        "flags": [list(sys.flags), sys.warnoptions, __debug__],
        "path": sys.path,
        "cwd": os.getcwd(),
        "env": {name: value for name, value in os.environ.items() if name.startswith(("OWN_", "OMP_"))},
        "main": [sorted(vars(main)), getattr(main, "__file__", None), main.__package__],
        "modules": [name for name in ("torch", "numpy", "pytest", "psutil") if name in sys.modules],
        "descriptors": [fd for fd in range(200) if _is_inherited(fd)],
        "streams": [
            (s.name, s.mode, s.encoding, s.errors, s.write_through, s.line_buffering) for s in streams
        ],
        "buffers": [(type(stream.buffer).__name__, stream.seekable()) for stream in streams],
        "signals": [str(signal.getsignal(number)) for number in range(1, 32)],
        "status": facts,
        "files": resource.getrlimit(resource.RLIMIT_NOFILE),
        "threads": [threading.active_count(), threading.main_thread().native_id == os.getpid()],
        "leads session": os.getsid(0) == os.getpid(),
        "in the parent's group": os.getpgrp() == os.getpgid(os.getppid()),
        "parent": os.getppid() == int(os.environ["PARENT"]),
    }


def is_warm():
    with open("/proc/self/maps") as maps:
        return "libtorch" in maps.read() and "torch" not in sys.modules


def _is_inherited(fd):
    try:
        return os.get_inheritable(fd)
    except OSError:
        return False


def main():
    """Run the statements in $DO after printing."""
    print(json.dumps({"warm": is_warm(), "pid": os.getpid(), "seen": describe()}), flush=True)
    exec(os.environ.get("DO", ""), vars(sys.modules["__main__"]))


if __name__ == "__main__":
    if "--torch" in sys.argv:
        import torch  # noqa: F401
    main()
