"""What `accelci plan` tells `accelci run` about one matrix entry."""

from msgspec import Struct


class Shard(Struct, frozen=True):
    index: int  # from 1
    count: int


class JobSpec(Struct, frozen=True, kw_only=True):
    """`accelci run --job JSON` reads these fields of a matrix entry and ignores the others."""

    id: str  # unique in the plan, and safe in an artifact's name
    target: str
    axes: dict[str, str] = {}  # tests and `setup` get each as ACCELCI_AXIS_<NAME>
    suites: list[str] = []  # empty: all
    shard: Shard | None = None
    commit: str = ""  # the commit that results are reported against


def labelled(name: str, emulated: bool) -> str:
    """Return a target's or job's name as reports, timings and baselines have it."""
    return f"{name} (emulated)" if emulated and "emulated" not in name else name
