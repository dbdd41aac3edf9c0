"""The environments that tests run in. Pure, except that `under_lease` takes slots of the compile caches."""

import functools
import itertools
import os
import re
from collections.abc import Container, Mapping, Sequence

from accelci.backends.masks import device_ids
from accelci.backends.model import Backend, Device, EnvChanges, Environment
from accelci.config.model import Suite
from accelci.host.compile_caches import cache_variables, take_slot
from accelci.host.leases import PARENT_VARIABLE, Lease
from accelci.host.survivors import IDS_VARIABLE
from accelci.worker import site
from accelci.worker.site import accelci_rendezvous as rendezvous
from accelci.worker.site.accelci_interpreter import START_PREFIXES
from accelci.worker.variables import NATIVE_VARIABLES

_CREDENTIALS = re.compile(r"(GITHUB|GH|GH_ENTERPRISE|GITHUB_ENTERPRISE|RUNNER)_TOKEN|ACTIONS_.*|INPUT_.*")
# Whoever can write these files can run code in the job's later steps.
_RUNNER_FILES = re.compile(r"GITHUB_(ENV|OUTPUT|PATH|STATE|STEP_SUMMARY)")
_OF_AN_OUTER_TEST = (
    "ACCELCI_SCRATCH",
    "ACCELCI_CALLS",
    "ACCELCI_WARM",
    "ACCELCI_PYTEST_TROUBLE",
    "ACCELCI_COMMAND_PARENT",
    "PYTEST_CURRENT_TEST",
)
# What tells a process its place in a launch: from torchrun and Kubernetes' training operators, DeepSpeed,
# Horovod, Slurm, the MPI launchers and LSF. Their settings, such as OMPI_MCA_btl, are the user's.
_OF_A_LAUNCHER = re.compile(
    r"MASTER_(ADDR|PORT)|((LOCAL|GROUP|ROLE|NODE|CROSS)_)?RANK|ROLE_NAME|TORCHELASTIC_.*"
    r"|PET_(MASTER_.*|RDZV_.*|NNODES|NODE_RANK|NPROC_PER_NODE|LOCAL_ADDR)"
    r"|HOROVOD_((LOCAL|CROSS)_)?(RANK|SIZE)"
    r"|SLURM_(?!CONF|TMPDIR).*|SLURMD_.*|SRUN_.*"
    r"|OMPI_(COMM_WORLD_.*|UNIVERSE_SIZE|MCA_(ess.*|orte_(ess_.*|launch|.*_uri)))|PMI_.*|PMIX_(?!MCA_).*"
    r"|MV2_COMM_WORLD_.*|MPI_LOCAL(RANKID|NRANKS)|PALS_.*|JSM_NAMESPACE_.*"
)
# Without a rank beside them these are the user's settings, as for PyTorch's and DeepSpeed's tests.
_SIZES = re.compile(r"((LOCAL|GROUP|ROLE)_)?WORLD_SIZE|(LOCAL|CROSS)_SIZE")
_RANKS = ("RANK", "LOCAL_RANK", "NODE_RANK", "TORCHELASTIC_RUN_ID")


def without_credentials(env: Environment) -> dict[str, str]:
    """Drop GitHub's tokens and the runner's command files, which no test or command may get."""
    return {
        name: value
        for name, value in env.items()
        if not _CREDENTIALS.fullmatch(name) and not _RUNNER_FILES.fullmatch(name)
    }


def without_launcher(env: Environment) -> dict[str, str]:
    """Drop the variables of a launcher that started accelci, or the job around it."""
    is_rank = any(name in env for name in _RANKS)
    return {
        name: value
        for name, value in env.items()
        if not _OF_A_LAUNCHER.fullmatch(name) and not (is_rank and _SIZES.fullmatch(name))
    }


def without_outer_gang(env: Environment) -> dict[str, str]:
    """Drop credentials, and the variables that describe the test or gang that `env` comes from."""
    return {name: value for name, value in without_credentials(env).items() if name not in _OF_AN_OUTER_TEST}


def for_tests(env: Environment) -> dict[str, str]:
    """Return what tests may have of the environment that accelci was started in."""
    return without_launcher(without_outer_gang(env))


def axis_variables(axes: Mapping[str, str]) -> dict[str, str]:
    return {"ACCELCI_AXIS_" + re.sub(r"\W", "_", name.upper()): value for name, value in axes.items()}


def run_defaults(cores_per_device: int, hash_seed: int) -> dict[str, str]:
    return {
        "OMP_NUM_THREADS": str(cores_per_device),
        "PYTHONHASHSEED": str(hash_seed),
        "PYTHONUNBUFFERED": "1",
        "GLOO_SOCKET_IFNAME": "lo",  # all ranks are on this host
    }


def with_worker_path(env: Environment) -> dict[str, str]:
    """Put the worker's `sitecustomize` first on PYTHONPATH."""
    others = [entry for entry in python_path(env) if entry != site.DIRECTORY]
    return {**env, "PYTHONPATH": os.pathsep.join([site.DIRECTORY, *others])}


def python_path(env: Environment) -> list[str]:
    """Return the entries of PYTHONPATH. An empty one among them means the working directory."""
    return env["PYTHONPATH"].split(os.pathsep) if env.get("PYTHONPATH") else []


def read_on_import(env: EnvChanges, seen: Container[str] = ()) -> EnvChanges:
    """Return the variables that must be set before torch is imported.

    The rest can be set after a fork, so suites that differ only in those share one warm interpreter.
    """
    return {
        name: value
        for name, value in env.items()
        if name in seen
        or name.lstrip("_").startswith(START_PREFIXES)
        or name.endswith("PATH")
        or NATIVE_VARIABLES.fullmatch(name)
    }


def choice_of_torch(suite: Suite) -> object:
    """Return a key for the torch that a suite imports.

    Its variables and its folder can select another torch.
    """
    return frozenset(read_on_import(suite.env).items()), suite.working_directory


def under_lease(env: Environment, backend: Backend, lease: Lease) -> dict[str, str]:
    """Add the lease's mask, ports, device count and compile caches to `env`."""
    port = str(lease.ports.master)
    address = rendezvous.rendezvous_variables(port)
    ports = backend.port_env(lease.ports.collective)
    # An outer accelci's ports are for one gang. Any other value is the user's choice.
    outer = env.get("ACCELCI_PORT_VARIABLES", "").split(",")
    ours = {name: value for name, value in ports.items() if name not in env or name in outer}
    return changed(
        env,
        {
            **backend.mask(lease.devices, env),
            **ours,
            "ACCELCI_PORT_VARIABLES": ",".join(ours) or None,
            "ACCELCI_BACKEND": backend.stack.name,
            "ACCELCI_DEVICES": device_ids(lease.devices),
            PARENT_VARIABLE: lease.for_children,
            IDS_VARIABLE: f"{env.get(IDS_VARIABLE, '')} {lease.id}".lstrip(),
            **cache_variables(env, functools.partial(take_slot, lease.ports.guard)),
            **address,
            rendezvous.PORT_VARIABLE: port,
            rendezvous.OFFERED_VARIABLE: " ".join(name for name in address if name not in env) or None,
            rendezvous.HIDDEN_VARIABLE: None,
            # torchrun reads its defaults from these.
            "PET_MASTER_PORT": port,
            "PET_NPROC_PER_NODE": str(len(lease.devices)),
        },
    )


def node_ranks(size: int, nodes: int) -> list[range]:
    """Split the ranks over nodes, in order and as evenly as they go. `nodes` is at most `size`."""
    return [range(*ends) for ends in itertools.pairwise(size * node // nodes for node in range(nodes + 1))]


def on_node(env: Environment, backend: Backend, devices: Sequence[Device]) -> dict[str, str]:
    """Narrow a lease's environment to the devices of one pretend host."""
    counts = {"ACCELCI_DEVICES": device_ids(devices), "PET_NPROC_PER_NODE": str(len(devices))}
    return changed(env, {**backend.mask(devices, env), **counts})


def rank_variables(rank: int, size: int, nodes: int = 1) -> dict[str, str]:
    """What torchrun gives a rank."""
    node, local = next((n, ranks) for n, ranks in enumerate(node_ranks(size, nodes)) if rank in ranks)
    return {
        **dict.fromkeys(("RANK", "ROLE_RANK"), str(rank)),
        **dict.fromkeys(("WORLD_SIZE", "ROLE_WORLD_SIZE"), str(size)),
        "LOCAL_RANK": str(local.index(rank)),
        "LOCAL_WORLD_SIZE": str(len(local)),
        "GROUP_RANK": str(node),
        "GROUP_WORLD_SIZE": str(nodes),
        "ROLE_NAME": "default",
        "TORCHELASTIC_RESTART_COUNT": "0",
        "TORCHELASTIC_MAX_RESTARTS": "0",
        "TORCHELASTIC_RUN_ID": "none",
    }


def worker_variables(rank: int, size: int, run: str) -> dict[str, str]:
    """What pytest-xdist gives a worker."""
    return {
        "PYTEST_XDIST_WORKER": f"gw{rank}",
        "PYTEST_XDIST_WORKER_COUNT": str(size),
        "PYTEST_XDIST_TESTRUNUID": run,
    }


def changed(env: Environment, changes: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in {**env, **changes}.items() if value is not None}


def changes_between(old: Environment, new: Environment) -> EnvChanges:
    return {name: new.get(name) for name in old.keys() | new.keys() if old.get(name) != new.get(name)}
