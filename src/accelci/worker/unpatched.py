"""The standard library's functions as they were before any test could patch them."""

import json
import os
import threading
import time

_decoder = json.JSONDecoder()


class Real:
    """Holds them as class attributes, since freezegun and pyfakefs replace even a module's own imports."""

    monotonic = time.monotonic
    getpid = os.getpid
    thread_id = threading.get_native_id
    getcwd = os.getcwd
    listdir = os.listdir
    stat = os.stat
    fstat = os.fstat
    open = os.open
    read = os.read
    write = os.write
    close = os.close
    exit = os._exit
    parse_json = _decoder.raw_decode
    json_or_repr = json.JSONEncoder(default=repr, skipkeys=True).encode


def print_error(text: str) -> None:
    """Write a line to the rank's log, whatever has become of `sys.stderr`."""
    Real.write(2, f"{text}\n".encode(errors="replace"))


def sendable(text: str) -> str:
    """Replace the lone surrogates that stand for odd bytes, which results.json cannot hold."""
    return text.encode(errors="replace").decode()
