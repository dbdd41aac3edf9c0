"""Notices when an import would find another copy of a module than the preloaded one."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Set

from accelci.worker.process.preloading.inputs import file_stamp
from accelci.worker.process.preloading.store import PRELOADED
from accelci.worker.unpatched import Real


def find_shadow(names: Iterable[str], has_other_finders: bool) -> str:
    """Return the first file that would be imported in place of one of these, or else a name that is gone."""
    suspects = PRELOADED.origins.keys() & names
    if suspects and not has_other_finders:
        suspects &= _names_on_changed_path()
    for name in sorted(suspects):
        origin, preloaded = _origin(name), PRELOADED.origins[name]
        if origin != preloaded and (file_stamp(origin) or origin) != file_stamp(preloaded):
            return origin or name
    return ""


def _names_on_changed_path() -> Set[str]:
    """List the folders of sys.path that may hold something new, which is faster than a search per name."""
    names = set()
    entries = [entry for entry in sys.path if isinstance(entry, str)]
    stable = [entry for entry in entries if _is_pythons_own(entry)]
    for earlier in PRELOADED.search_paths:
        if [entry for entry in earlier if _is_pythons_own(entry)] != [e for e in stable if e in earlier]:
            return PRELOADED.origins.keys()
    everywhere = set(stable).intersection(*PRELOADED.search_paths)
    for entry in set(entries).union(*PRELOADED.search_paths) - everywhere:
        try:
            names |= {name.partition(".")[0] for name in Real.listdir(entry or ".")}
        except NotADirectoryError:  # a zip file
            return PRELOADED.origins.keys()
        except OSError:  # Python ignores such an entry too
            continue
    return names


def _is_pythons_own(entry: str) -> bool:
    return entry.startswith((f"{sys.base_prefix}/lib", f"{sys.prefix}/lib")) or entry.endswith("-packages")


def _origin(name: str) -> str:
    for finder in sys.meta_path:
        try:
            spec = finder.find_spec(name, None) if hasattr(finder, "find_spec") else None
        except ImportError:  # a finder that blocks the module
            return ""
        if spec:
            return spec.origin or "namespace"
    return ""
