"""The preflight on its own, with each step said aloud."""

from collections.abc import Callable

from accelci.errors import InfrastructureError
from accelci.execution.dispatcher import Dispatcher
from accelci.execution.gangs.preflight import DeviceUnfit
from accelci.execution.suites.session import Services
from accelci.execution.supervisor import Supervisor


class Doctor(Supervisor):
    say_ok: Callable[[str], None]

    async def work(self, engine: Dispatcher, services: Services) -> None:
        host, launcher = services.host, services.launcher
        backend = host.backend.stack.name
        self.say_ok(f"{backend} lists {len(host.devices)} device(s): {','.join(d.id for d in host.devices)}")
        while True:
            host.require(1)
            lease = await host.lease(services.desk, host.widest(self.request.limit), "doctor")
            try:
                await services.preflight.prove(lease, {}, thorough=True, collective=True)
                break
            except DeviceUnfit:
                continue
            finally:
                lease.release()
        ids = ",".join(device.id for device in lease.devices)
        versions = ", ".join(f"{name} {version}" for name, version in launcher.software.items())
        self.say_ok(f"leased {ids}; the disks have room")
        self.say_ok(f"{launcher.python} loads torch for {backend}" + (f" ({versions})" if versions else ""))
        if not host.is_cpu:
            self.say_ok(f"torch sees exactly {len(lease.devices)} under the mask, and allocates on each")
        self.say_ok(f"an all-reduce over {len(lease.devices)} rank(s) gives the right sum")
        self.say_ok(f"ranks start in the {launcher.mode.name.lower()} mode")
        if host.bad:
            raise InfrastructureError(
                f"{len(host.bad)} of {len(host.devices)} devices are unfit.",
                "Tests that fit on the others will run, but repair these.",
            )
