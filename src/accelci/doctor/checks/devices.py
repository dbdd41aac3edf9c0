"""Lists the devices with the vendor's tool, and leases them all."""

from accelci.backends import advice
from accelci.backends.masks import device_ids
from accelci.backends.readings import describe_unread
from accelci.doctor.examination import UNFIT_FIX, Examination
from accelci.doctor.outcome import Failed
from accelci.job import labelled
from accelci.results import Fault


def check(exam: Examination) -> str:
    request = exam.request
    if request.setup and not request.image:  # it may put the vendor's tool on PATH
        exam.run_setup()
    exam.list_devices()
    host = exam.host
    try:
        host.require(1)
        exam.lease_all()
    except BaseException:
        exam.listed = None  # no check may use a device that it has not leased
        raise
    for cause, fix in (*advice.hints(host.devices), *advice.without_health(host.devices)):
        host.on_fault(Fault(cause=cause, fix=fix))
    host.require_promised(request.promised, request.job.target)
    if host.unfit:
        raise Failed(host.describe_unfit(), UNFIT_FIX)
    if unread := [*describe_unread(host.devices), *filter(None, [host.pairing.unread])]:
        raise Failed(" ".join(unread))
    backend = labelled(host.backend.stack.name, request.emulated)
    return f"{backend} lists {len(host.devices)} device(s), now leased: {device_ids(host.devices)}"
