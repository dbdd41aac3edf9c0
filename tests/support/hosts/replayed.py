"""A host whose vendor tools print what a report of `accelci doctor --thorough --report` has recorded."""

import json
import os
import subprocess
import sys
from pathlib import Path

_TOOL = """\
import json, sys
call = json.load(open(sys.argv[0] + ".json")).get(" ".join(sys.argv[1:]))
if call is None:
    sys.exit("The report has no answer to these arguments")
for name, text in call["files"].items():
    open(name, "w", encoding="utf-8").write(text)
sys.stdout.buffer.write(call["output"].encode())
sys.stderr.buffer.write(call["errors"].encode())
sys.exit(255 if call["code"] is None else call["code"])
"""
# ROCm's order also comes from sysfs, which no file on PATH can stand in for.
_ACCELCI = """\
import json, sys
from accelci.backends import rocm
from accelci.cli import main
gpus = [tuple(gpu) for gpu in json.loads(sys.argv.pop(1))]
rocm.read_kfd = lambda directory: gpus
main()
"""
_FIELDS = ("id", "key", "name", "uuid", "bus_id", "memory_mib", "used_mib", "health")


def listings_of(path):
    report = json.loads(Path(path).read_text(encoding="utf-8-sig"))
    assert report["format"] == 1, "this replays only format 1"
    return report["listings"]


class ReplayedHost:
    """One listing of a report as a host. A tool that hung or was killed there exits with 255 here."""

    def __init__(self, listing, directory):
        self.backend, self._kernel_gpus = listing["backend"], listing["kernel_gpus"]
        directory.mkdir(parents=True)
        for tool in {call["tool"] for call in listing["calls"]}:
            calls = {call["arguments"]: call for call in listing["calls"] if call["tool"] == tool}
            (directory / f"{tool}.json").write_text(json.dumps(calls))
            (directory / tool).write_text(f"#!{os.path.realpath(sys.executable)} -IS\n{_TOOL}")
            (directory / tool).chmod(0o755)
        self.env = {"PATH": str(directory), **listing["variables"]}

    def accelci(self, *arguments):
        command = [sys.executable, "-c", _ACCELCI, json.dumps(self._kernel_gpus), *arguments]
        return subprocess.run(command, env=os.environ | self.env, capture_output=True, text=True)

    def devices(self):
        """Return what `accelci devices` lists, in the form that a report has. None if it fails."""
        done = self.accelci("devices", "--json", "--backend", self.backend)
        return as_reported(json.loads(done.stdout)) if done.returncode == 0 else None


def as_reported(devices):
    """Turn the output of `accelci devices --json` into a report's `devices`."""
    return [
        {**{name: device[name] for name in _FIELDS}, "pids": [each["pid"] for each in device["processes"]]}
        for device in devices
    ]
