"""The user's terminal, which the debuggers of a job's ranks get one after another."""

import asyncio
import contextlib
import fcntl
import os
import signal
import termios
import tty
from collections import deque
from collections.abc import Callable
from typing import Protocol

from accelci.events import Event, Listener, Progress, TerminalLent
from accelci.github import commands

# A debugger that takes a step keeps its turn for this long. A step into a collective needs the others.
_STEP_SECONDS = 0.5
_CHUNK = 2**16
_LOCAL_MODES = 3  # in the list of a terminal's attributes


def has_terminal() -> bool:
    """Whether somebody can answer a prompt. Some CI systems give their jobs a terminal that nobody sees."""
    if commands.in_actions() or os.environ.get("CI", "").lower() not in ("", "0", "false"):
        return False
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


class Claimant(Protocol):
    """A process whose debugger wants the terminal."""

    master: int  # of its pseudo-terminal

    def take_turn(self, is_first_stop: bool) -> str:
        """Tell the process to prompt. Returns the text that comes before that."""


class Console:
    """Lends the terminal to one debugger at a time. It owns the queue, and the events that wait meanwhile."""

    def __init__(self, listener: Listener, stop_run: Callable[[], None], streams_output: bool) -> None:
        self.has_terminal = has_terminal()
        self.streams_output = streams_output
        self.streamed_bytes = 0
        self.has_quit = False  # the user has quit a debugger, so no further one gets a turn
        self.stop_run = stop_run
        self._listener = listener
        self._waiting: deque[Claimant] = deque()
        self._owner: Claimant | None = None
        self._step_timer: asyncio.TimerHandle | None = None
        self._relay: _Relay | None = None
        self._held: list[Event] = []

    def emit(self, event: Event) -> None:
        """Pass an event to the listener, once no debugger has the terminal."""
        if not self._relay:
            self._listener(event)
        elif not isinstance(event, Progress):
            self._held.append(event)

    def is_lent_to(self, claimant: Claimant) -> bool:
        return claimant is self._owner

    def request(self, claimant: Claimant) -> None:
        if claimant is self._owner:
            self._cancel_step_timer()
            self._begin_turn(claimant, is_first_stop=False)
        else:
            self._waiting.append(claimant)
            self._advance()

    def release(self, claimant: Claimant, is_stepping: bool = False) -> None:
        """End a debugger's turn, or its wait for one."""
        if claimant in self._waiting:
            self._waiting.remove(claimant)
        if claimant is not self._owner or not self._relay:
            return
        self._cancel_step_timer()
        self._relay.disconnect()
        if is_stepping:
            self._step_timer = asyncio.get_running_loop().call_later(_STEP_SECONDS, self.release, claimant)
            return
        self._relay.close()
        self._owner = self._relay = None
        held, self._held = self._held, []
        for event in held:
            self._listener(event)
        self._advance()

    def _advance(self) -> None:
        if self._waiting and not (self._owner or self.has_quit):
            self._listener(TerminalLent())
            self._relay = _Relay()
            self._owner = self._waiting.popleft()
            self._begin_turn(self._owner, is_first_stop=True)

    def _begin_turn(self, claimant: Claimant, is_first_stop: bool) -> None:
        assert self._relay
        self._relay.connect(claimant.master)
        self._relay.show(claimant.take_turn(is_first_stop).replace("\n", "\r\n").encode(errors="replace"))

    def _cancel_step_timer(self) -> None:
        if self._step_timer:
            self._step_timer.cancel()
            self._step_timer = None


class _Relay:
    """Copies between the terminal and a pseudo-terminal. It owns the terminal's modes until `close`."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._fd = os.open("/dev/tty", os.O_RDWR)  # standard output may be a pipe
        self._modes = termios.tcgetattr(self._fd)
        self._master = -1
        self._is_mid_line = False
        self._handlers = {signal.SIGCONT: self._make_raw, signal.SIGWINCH: self._copy_size}
        self._make_raw()
        with contextlib.suppress(RuntimeError):  # pytest.main was called off the main thread
            for number, handler in self._handlers.items():
                self._loop.add_signal_handler(number, handler)

    def connect(self, master: int) -> None:
        self._master = master
        self._copy_size()
        self._loop.add_reader(master, self._from_debugger)
        self._loop.add_reader(self._fd, self._from_user)

    def disconnect(self) -> None:
        """Show what the debugger has printed, and leave further keys for whoever reads next."""
        if self._master >= 0:
            for _ in range(64):  # a bound, since another thread may never stop printing
                if not self._from_debugger():
                    break
            self._loop.remove_reader(self._master)
            self._loop.remove_reader(self._fd)
            self._master = -1

    def close(self) -> None:
        self.show(b"\r\n" * self._is_mid_line)
        with contextlib.suppress(termios.error):  # the terminal has been closed
            termios.tcsetattr(self._fd, termios.TCSADRAIN, self._modes)
        for number in self._handlers:
            self._loop.remove_signal_handler(number)
        os.close(self._fd)

    def show(self, data: bytes) -> None:
        self._is_mid_line = not data.endswith(b"\n") if data else self._is_mid_line
        with contextlib.suppress(OSError):  # the terminal has been closed, and SIGHUP ends the run
            while data:
                data = data[os.write(self._fd, data) :]

    def _make_raw(self) -> None:
        """Pass on every key, except that Ctrl-C and Ctrl-Z still act on the whole run."""
        tty.setraw(self._fd, termios.TCSADRAIN)
        modes = termios.tcgetattr(self._fd)
        modes[_LOCAL_MODES] |= termios.ISIG
        termios.tcsetattr(self._fd, termios.TCSADRAIN, modes)

    def _copy_size(self) -> None:
        if self._master >= 0:
            fcntl.ioctl(self._master, termios.TIOCSWINSZ, fcntl.ioctl(self._fd, termios.TIOCGWINSZ, bytes(8)))

    def _from_debugger(self) -> bool:
        """Copy the debugger's output to the terminal. Returns whether there was any."""
        try:
            data = os.read(self._master, _CHUNK)
        except BlockingIOError:
            return False
        self.show(data)
        return bool(data)

    def _from_user(self) -> None:
        try:
            keys = os.read(self._fd, _CHUNK)
        except OSError:
            keys = b""
        if not keys:  # the terminal has been closed, which for a debugger is Ctrl-D
            self._loop.remove_reader(self._fd)
        with contextlib.suppress(BlockingIOError):  # as a terminal does, drop what nobody reads
            os.write(self._master, keys or b"\x04")
