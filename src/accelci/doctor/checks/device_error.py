"""Checks that an error on a device fails the test that caused it, and leaves the device usable."""

import shutil
from pathlib import Path

from accelci.config.model import Suite
from accelci.doctor import samples
from accelci.doctor.examination import Examination
from accelci.doctor.outcome import REPORT_IT, Failed, Skipped, cause_of, detail_of
from accelci.doctor.session import Session
from accelci.execution.model.selection import Selection
from accelci.results import FAILING, JobResult, Outcome

_FILE = "test_device_error.py"
_TESTS = [f"{_FILE}::test_guilty", f"{_FILE}::test_innocent"]


def _judge(result: JobResult, folder: Path) -> str:
    cases = {case.name: case for case in result.cases}
    if not cases.keys() >= set(_TESTS):
        raise Failed(f"pytest did not run the sample: {'; '.join(map(cause_of, result.cases))}")
    guilty, innocent = (cases[name] for name in _TESTS)
    if not (folder / "launching").exists():
        raise Failed(f"A correct kernel could not run: {cause_of(guilty)}", detail=detail_of(guilty))
    if any(attempt.outcome is Outcome.INFRASTRUCTURE for attempt in guilty.attempts):
        faults = " ".join(fault.cause for fault in result.faults)
        raise Failed(f"A device-side error left the device unusable: {faults}", f"Reset it. {REPORT_IT}")
    if guilty.outcome is Outcome.TIMED_OUT:
        raise Failed(f"A device-side error hung its test: {cause_of(guilty)}", detail=detail_of(guilty))
    if innocent.outcome is not Outcome.PASSED:
        what = "left the device unusable" if guilty.outcome in FAILING else "was blamed on the next test"
        raise Failed(f"A device-side error {what}: {cause_of(innocent)}", detail=detail_of(innocent))
    if guilty.outcome not in FAILING:
        raise Skipped("this runtime reports no error for the failing kernel, so none could be traced")
    when = "that surfaces after its launch" if (folder / "queued").exists() else "that is raised at once"
    return f"an error {when} fails its own test, and the next test passes on that device"


def check(exam: Examination) -> str:
    exam.require_torch()
    if "pytest" not in exam.software:
        raise Skipped("the test interpreter has no pytest")
    folder = exam.new_folder()
    shutil.copyfile(Path(samples.__file__).with_name("device_error.py"), folder / _FILE)
    (folder / "pytest.ini").write_text("[pytest]\n")  # so that none above it applies
    suite = Suite(
        pytest=_FILE,
        nproc=[1],  # unmarked tests share a process, and need no collective library
        timeout=exam.timeout,
        working_directory=str(folder),
        env={"PYTEST_ADDOPTS": None},
        spread=False,
        find_culprits=False,
    )

    async def work(session: Session) -> str:
        return _judge(await session.run_suites(), folder)

    return exam.job(work, suite, limit=1, selection=Selection(_TESTS, None, True))
