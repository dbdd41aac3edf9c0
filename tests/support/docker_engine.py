"""A real Docker engine of the tests' own, and an image for it.

The engine lives in a private mount namespace whose /dev also holds every vendor's device files, so the
machine's own /dev is never touched. They are all copies of /dev/null that only DEVICE_GROUP may open.
A command that hands devices to a container must see the same files: start it with
`preexec_fn=docker_engine.enter`. Everything outside /dev and /run is shared with the machine.

There is no bridge. A container that asks for no particular network gets loopback alone.
"""

import ctypes
import io
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

import docker
import pytest
from support.hosts.simulated_host import CONTAINER_MARK
from support.project import wait_until
from support.tools import require

SOCKET_GROUP = 61000
DEVICE_GROUP = 61001

_START = f"""
set -e
mkdir dev && mount -t tmpfs -o mode=755 tmpfs dev && cd dev
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/fd /dev/std* .
mkdir -p pts shm accel uburma ummu dri/by-path && ln -s pts/ptmx ptmx
mount --rbind /dev/pts pts && mount --rbind /dev/shm shm
nodes="kfd davinci_manager devmm_svm hisi_hdc uburma/udma0 ummu/tid cambricon_ctl nvidiactl nvidia-uvm"
for n in 0 1 2 3 4 5 6 7; do
    nodes="$nodes davinci$n cambricon_dev$n cambricon_ipcm$n dri/card$n dri/renderD$((128 + n))"
    nodes="$nodes accel/accel$n accel/accel_controlD$n mtgpu.$n nvidia$n"
    nodes="$nodes cambr-msgq:$n cambr-rpc:$n cmsg_ctrl$n commu$n"
    ln -s "../renderD$((128 + n))" "$(printf 'dri/by-path/pci-0000:%02x:00.0-render' $((24 + 4 * n)))"
done
for node in $nodes; do mknod -m 660 "$node" c 1 3; done
chgrp {DEVICE_GROUP} $nodes
cd .. && mount --move dev /dev
mount -t tmpfs tmpfs /run
mkdir data exec
[ -n "$ON_DISK" ] || {{ mount -t tmpfs tmpfs data && mount -t tmpfs tmpfs exec; }}
[ ! -d /etc/docker ] || mount -t tmpfs tmpfs /etc/docker
exec "$@" --data-root "$PWD/data" --exec-root "$PWD/exec" --pidfile "$PWD/pid" -H "unix://$PWD/docker.sock" \
    --group {SOCKET_GROUP} --bridge=none --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false
"""
# With this on its PATH, the engine accepts a request for NVIDIA devices and passes it on.
_NVIDIA_HOOK = f"""#!{os.path.realpath(sys.executable)} -IS
import json, sys
spec = json.load(open(json.load(sys.stdin)["bundle"] + "/config.json"))
asked = dict(entry.split("=", 1) for entry in spec["process"]["env"])["NVIDIA_VISIBLE_DEVICES"]
open(spec["root"]["path"] + "{CONTAINER_MARK}", "w").write(asked)
"""
_VENV, _PACKAGES = "opt/venv", "/opt/packages"
_SYSTEM = ("bin", "lib", "lib64")


def _skeleton():
    """A root with nothing but links into the mounts, among them a venv that leaves accelci out."""
    python = Path(os.path.realpath(sys.executable))
    site = f"{_VENV}/lib/python{sysconfig.get_python_version()}/site-packages"
    links = {name: f"usr/{name}" for name in _SYSTEM}
    links |= {f"{_VENV}/bin/{name}": str(python) for name in ("python", "python3")}
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if "accelci" not in package.name and package.suffix != ".pth":
            links[f"{site}/{package.name}"] = f"{_PACKAGES}/{package.name}"
    files = {
        "entrypoint.sh": '#!/bin/sh\nexport FROM_ENTRYPOINT=yes\nexec "$@"\n',
        "etc/passwd": "root:x:0:0::/root:/bin/sh\n",
        "etc/group": "root:x:0:\n",
        CONTAINER_MARK[1:]: "",
        f"{_VENV}/pyvenv.cfg": f"home = {python.parent}\n",
        f"{_VENV}/bin/torchrun": '#!/bin/sh\nexec python -m torch.distributed.run "$@"\n',
    }
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:

        def add(name, content=b"", **facts):
            entry = tarfile.TarInfo(name)
            for fact, value in {"mode": 0o755, "size": len(content), **facts}.items():
                setattr(entry, fact, value)
            tar.addfile(entry, io.BytesIO(content))

        add("tmp", type=tarfile.DIRTYPE, mode=0o1777)
        for name, target in links.items():
            add(name, type=tarfile.SYMTYPE, linkname=target)
        for name, text in files.items():
            add(name, text.encode())
    return archive.getvalue()


class DockerEngine:
    """env: what points a command at it. client: the SDK's.

    image, with mounts: `python` has torch and pytest but no accelci. The entrypoint exports
    FROM_ENTRYPOINT=yes, and the image's ENV has FROM_IMAGE=yes. Any user can run it.
    For a simulated host, add its `mounts` and its PYTHONPATH: inside, it shows only the devices handed over.
    A user other than root needs SOCKET_GROUP among its groups.
    """

    image = "skeleton:test"

    def __init__(self, dockerd, on_disk=False):
        """In memory, the engine need not wait for the disk at every step."""
        # Not under pytest's folder: a socket's path has to be short.
        self.directory = Path(tempfile.mkdtemp(prefix="engine-", dir="/tmp"))
        self.directory.chmod(0o755)
        self.socket = self.directory / "docker.sock"
        self.env = {"DOCKER_HOST": f"unix://{self.socket}"}
        # /usr/local and /sbin stay the image's: drivers and the engine's init are mounted there.
        shared = [*(f"/usr/{name}" for name in (*_SYSTEM, "share")), "/etc/alternatives", sys.base_prefix]
        self.mounts = [f"{path}:{path}:ro" for path in shared if Path(path).exists() and path != "/usr"]
        self.mounts.append(f"{sysconfig.get_path('purelib')}:{_PACKAGES}:ro")
        hook = self.directory / "nvidia-container-runtime-hook"
        hook.write_text(_NVIDIA_HOOK)
        hook.chmod(0o755)
        self._log = self.directory / "log"
        with self._log.open("w") as log:
            self._daemon = subprocess.Popen(
                ["setpriv", "--pdeathsig", "TERM", "unshare", "--mount", "sh", "-c", _START, "sh", dockerd],
                cwd=self.directory,
                env={"PATH": f"{self.directory}:{os.environ['PATH']}:/usr/sbin", "ON_DISK": "yes" * on_disk},
                stdout=log,
                stderr=log,
            )

    def wait_and_import(self):
        wait_until(lambda: self._daemon.poll() is not None or "API listen on" in self._log.read_text())
        assert self._daemon.poll() is None, self._log.read_text()
        self.client = docker.DockerClient(self.env["DOCKER_HOST"])
        path = f"/{_VENV}/bin:/usr/local/bin:/usr/sbin:/usr/bin"
        changes = ['ENTRYPOINT ["/entrypoint.sh"]', f"ENV PATH={path} FROM_IMAGE=yes"]
        self.client.api.import_image_from_data(_skeleton(), *self.image.split(":"), changes=changes)

    def enter(self):
        """A `preexec_fn` that moves the child to where the device files are."""
        here = Path.cwd()
        with Path(f"/proc/{self._daemon.pid}/ns/mnt").open() as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
                raise OSError(ctypes.get_errno(), "setns")
        os.chdir(here)

    def containers(self):
        return self.client.containers.list(all=True, ignore_removed=True)

    def stop(self):
        self._daemon.terminate()
        self._daemon.wait(60)
        shutil.rmtree(self.directory)


@pytest.fixture(scope="session")
def docker_engine():
    """Each xdist worker starts its own."""
    dockerd = require("dockerd")
    if os.geteuid():
        pytest.skip("a private Docker engine needs root")
    engine = DockerEngine(dockerd)
    try:
        engine.wait_and_import()
        yield engine
    finally:
        engine.stop()
