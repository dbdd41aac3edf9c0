"""A user at a terminal: runs a project's command on a pseudo-terminal, types, and reads."""

import fcntl
import os
import re
import select
import subprocess
import termios
import time

import click
from support.project import Run, wait_until

from accelci.results_file import read_results

UP, CTRL_A, CTRL_C, CTRL_D = "\x1b[A", "\x01", "\x03", "\x04"


class Terminal:
    def __init__(self, project, *args, module="accelci", env=None, enter=None):
        def take_terminal():
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            if enter:
                enter()

        self._project = project
        self._master, self._slave = os.openpty()
        self._modes = termios.tcgetattr(self._slave)
        self._raw, self._read_up_to = b"", 0
        self.process = subprocess.Popen(
            project.command(module, *args),
            cwd=project.path,
            env=os.environ | project.env | {"CI": "", "TERM": "xterm"} | (env or {}),
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._slave),
            start_new_session=True,
            preexec_fn=take_terminal,
        )

    @property
    def text(self):
        return click.unstyle(self._raw.decode(errors="replace")).replace("\r", "")

    def _read(self, seconds):
        if is_ready := select.select([self._master], [], [], seconds)[0]:
            self._raw += os.read(self._master, 2**16)
        return is_ready

    def expect(self, pattern):
        """Wait for text that follows all that was expected before."""
        deadline = time.monotonic() + 60
        while not (found := re.compile(pattern).search(self.text, self._read_up_to)):
            is_running = self.process.poll() is None
            assert (self._read(0.1) or is_running) and time.monotonic() < deadline, f"{pattern}\n{self.text}"
        self._read_up_to = found.end()
        return found

    def prompt(self, label):
        """Wait for a debugger's prompt, and return its label."""
        return self.expect(rf"\[({label})\] \(Pdb\) ")[1]

    def type(self, keys):
        os.write(self._master, keys.encode())

    def finish(self):
        wait_until(lambda: not self._read(0.05) and self.process.poll() is not None, 120)
        print(self.text)
        assert termios.tcgetattr(self._slave) == self._modes
        assert self._project.survivors() == []
        os.close(self._master)
        os.close(self._slave)
        results = self._project.out / "results.json"
        return Run(self.process.returncode, self.text, read_results(results) if results.exists() else None)
