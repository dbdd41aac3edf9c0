"""Runs `accelci doctor --thorough` in a project, and reads its lines."""

import re

from support.hosts.assumptions import for_doctor

_LINE = re.compile(r"^ *(OK|FAILED|SKIPPED) ([\w-]+)(?: \(emulated\))?: (.*)$", re.MULTILINE)
# The waits that only a failing check sits out.
_IMPATIENT = """\
from accelci.doctor import identity
from accelci.doctor.checks import deadlock, kill
identity._TOOL_LAG_SECONDS = deadlock._NOTICE_SECONDS = kill._FREE_SECONDS = 0.5
from accelci.cli import main
main()
"""


class Checks:
    """The lines of one run, by check."""

    def __init__(self, run):
        self.code, self.output = run.code, run.output
        self.status = {name: word.lower() for word, name, _ in _LINE.findall(run.output)}
        self.said = {name: text for _, name, text in _LINE.findall(run.output)}

    def __repr__(self):
        return f"exit {self.code}\n{self.output}"

    def having(self, status):
        return [name for name in self.status if self.status[name] == status]


def simulate(project, backend, count, broken=None, **options):
    return for_doctor(project.simulate(backend, count, **options), broken)


def thorough(project, *arguments, impatient=False, **options):
    if impatient:
        project.write("impatient.py", _IMPATIENT)
    module = "impatient" if impatient else "accelci"
    checks = Checks(
        project.finish(project.start("doctor", "--thorough", *arguments, module=module, **options))
    )
    print(checks)
    assert project.survivors() == []
    return checks
