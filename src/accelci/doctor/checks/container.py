"""Runs a job in a container that gets the host's last devices, which it numbers from 0."""

import os

from accelci.backends.masks import device_ids
from accelci.containers import runs_in_place
from accelci.doctor.checks.collectives import FIX
from accelci.doctor.checks.masks import inheriting
from accelci.doctor.checks.order import legal_groups
from accelci.doctor.examination import Examination
from accelci.doctor.identity import Evidence, describe, identify
from accelci.doctor.outcome import Failed, Skipped, require_passed
from accelci.doctor.session import Session


def check(exam: Examination) -> str:
    request = exam.request
    if not request.image:
        raise Skipped("no image is named. Give --image, or a --target that has one")
    if runs_in_place(request.image, os.environ):
        raise Skipped(f"this is already a container of {request.image}, so the other checks cover it")
    if not exam.usable:
        raise Skipped("no device is fit to use")
    exam.release()  # the job takes its own lease, once the image is pulled
    groups = legal_groups(exam.usable, exam.host.pairing, 1 if exam.pairs_are_broken else 2)
    given = max(reversed(groups), key=len)

    async def work(session: Session) -> Evidence:
        async with session.lease(len(given)) as lease:
            evidence = await identify(exam, session, [lease])
        require_passed(await session.run_suites(), "A collective", FIX)
        return evidence

    # Only `setup` and an interpreter in the workspace need the user's files.
    needs_workspace = request.setup or "/" in request.python
    try:
        evidence = exam.job(
            work,
            exam.script("collective", [len(given)]),
            env=exam.env if exam.host.is_virtual else inheriting(exam, given),
            limit=len(given),
            image=request.image,
            python=request.python,
            setup=request.setup,
            workspace=request.workspace if needs_workspace else exam.folder,
            mounts=[*request.mounts, f"{exam.folder}:{exam.folder}"],
        )
    except Failed as error:
        raise Failed(f"In {request.image}: {error.cause}", error.fix, error.detail) from error
    devices = f"{len(given)} device(s)" if exam.host.is_virtual else f"device(s) {device_ids(given)}"
    return f"in {request.image}, a collective works on {devices}; {describe({evidence})}"
