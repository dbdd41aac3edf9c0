"""Expands the targets, their axes and their shards into jobs."""

import itertools
import math
import re
import zlib
from collections.abc import Iterator, Mapping
from typing import NoReturn

from accelci.config.model import MAX_JOBS, Config
from accelci.errors import UsageError
from accelci.job import Shard
from accelci.plan.model import Job

_MAX_COMBINATIONS = 20_000  # before `exclude`


def slug(text: str, spelling: str = "") -> str:
    """Make a text safe for a file, artifact or job name. Different texts give different results."""
    safe = re.sub(r"[^A-Za-z0-9_-]+", "-", spelling or text).strip("-")[:64]
    return text if safe == text else f"{safe}-{zlib.crc32(text.encode()):08x}".lstrip("-")


def expand(config: Config) -> list[Job]:
    series = {name: combinations(config, name) for name in config.targets}
    total = sum(len(series[name]) * target.shards for name, target in config.targets.items())
    if total > MAX_JOBS:
        _refuse(f"{total:,} jobs")
    return [
        Job(
            id=job_id(name, axes, shard),
            target=name,
            backend=target.backend,
            emulated=target.emulate,
            devices=target.devices,
            axes=axes,
            shard=shard,
            required=target.required,
        )
        for name, target in config.targets.items()
        for axes in series[name]
        for shard in _shards(target.shards)
    ]


def combinations(config: Config, target: str) -> list[dict[str, str]]:
    axes = config.axes | config.targets[target].axes
    kept = [
        values
        for values in _product(axes)
        if not any(entry.items() <= {"target": target, **values}.items() for entry in config.exclude)
    ]
    for entry in config.include:
        if entry.get("target", target) == target and len(kept) <= MAX_JOBS:
            kept += _product(axes | {axis: [value] for axis, value in entry.items() if axis != "target"})
    return list({frozenset(values.items()): values for values in kept}.values())


def _product(axes: Mapping[str, list[str]]) -> Iterator[dict[str, str]]:
    if math.prod(map(len, axes.values())) > _MAX_COMBINATIONS:
        _refuse(f"over {_MAX_COMBINATIONS:,} combinations")
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def _shards(count: int) -> list[Shard | None]:
    return [Shard(index + 1, count) for index in range(count)] if count > 1 else [None]


def job_id(target: str, axes: Mapping[str, str], shard: Shard | None) -> str:
    readable = "-".join([target, *axes.values()])
    series = slug(repr((target, sorted(axes.items()))), readable) if axes else target
    return f"{series}@{shard.index}of{shard.count}" if shard else series


def _refuse(size: str) -> NoReturn:
    raise UsageError(
        f"The config makes {size}; GitHub runs at most {MAX_JOBS} jobs in a matrix.",
        "Use fewer shards or axis values, or add `exclude` entries.",
    )
