"""Access to a Docker engine, and to devices from inside its containers.

The docker SDK is slow to import, so only the functions that talk to an engine load it.
"""

from accelci.containers.devices import device_options, seen_inside
from accelci.containers.engine import connect, engine_errors, remove
from accelci.containers.images import IMAGE_VARIABLE, ensure_image, runs_in_place
from accelci.containers.mounts import keep_out, make_mount_points, parse_mounts, prepare_volumes
from accelci.containers.options import check_device_files, check_paths, with_options

__all__ = [
    "IMAGE_VARIABLE",
    "check_device_files",
    "check_paths",
    "connect",
    "device_options",
    "engine_errors",
    "ensure_image",
    "keep_out",
    "make_mount_points",
    "parse_mounts",
    "prepare_volumes",
    "remove",
    "runs_in_place",
    "seen_inside",
    "with_options",
]
