"""Runs the preflight on its own, and reports each step."""

from collections.abc import Callable

from accelci.backends import advice
from accelci.backends.masks import device_ids
from accelci.config.model import Suite
from accelci.doctor.session import try_each
from accelci.errors import InfrastructureError
from accelci.execution.executor import Executor
from accelci.execution.gangs.preflight import DeviceUnfit
from accelci.execution.supervisor import Supervisor
from accelci.job import labelled
from accelci.results import Fault


class Doctor(Supervisor):
    """A supervisor that checks the host in place of running suites."""

    say_ok: Callable[[str], None]

    async def work(self, executor: Executor) -> None:
        self.result.suites = []  # none is owed a result
        host, launcher = executor.host, executor.launcher
        backend = labelled(host.backend.stack.name, self.request.emulated)
        self.say_ok(f"{backend} lists {len(host.devices)} device(s): {device_ids(host.devices)}")
        for cause, fix in (*advice.hints(host.devices), *advice.without_health(host.devices)):
            host.on_fault(Fault(cause=cause, fix=fix))
        while True:
            host.require(1)
            lease = await host.lease(executor.lease_queue, self.request.limit, "doctor", or_fewer=True)
            try:
                await executor.preflight.prove(lease, Suite(), allocate=True, collective=True)
                break
            except DeviceUnfit as unfit:
                executor.dispatcher.devices_failed(unfit.devices)
            finally:
                lease.release()
        # MIG slices, and whatever else could not join that lease.
        others = [d for d in host.devices if d not in lease.devices and d.key not in host.unfit]
        await try_each(executor, others[: self.request.limit - len(lease.devices)], Suite())
        versions = ", ".join(f"{name} {version}" for name, version in launcher.software.items())
        self.say_ok(f"leased {device_ids(lease.devices)}; the disks have room")
        self.say_ok(f"{launcher.python} loads torch for {backend}" + (f" ({versions})" if versions else ""))
        if self.request.emulated or not host.is_virtual:
            self.say_ok(f"torch sees exactly {len(lease.devices)} under the mask, and allocates on each")
        self.say_ok(f"an all-reduce over {len(lease.devices)} rank(s) gives the right sum")
        self.say_ok(f"ranks start in the {launcher.mode.name.lower()} mode")
        if host.unfit:
            raise InfrastructureError(
                f"{len(host.unfit)} of {len(host.devices)} devices are unfit.",
                "Tests that fit on the others will run, but repair these.",
            )
