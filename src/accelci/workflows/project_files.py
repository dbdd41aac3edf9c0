"""Reads a repository's packaging files for its Python version, and for how to install what tests need."""

import operator
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from accelci.errors import UsageError
from accelci.files import text_of

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # type: ignore[import-not-found, unused-ignore]

# In order of preference. The first is the current version for which the most releases of torch have wheels.
_PYTHONS = ("3.12", "3.13", "3.11", "3.14", "3.10", "3.9")
_FOR_TESTS = ("test", "tests", "testing", "dev")
_BOUNDS = {">": operator.ge, "^": operator.ge, "~": operator.ge, "<": operator.lt, "<=": operator.le}


def python_version() -> str:
    if pinned := re.match(r"\s*(3\.[0-9]+)", text_of(".python-version")):
        return pinned[1]
    declared = re.search(
        r"python_requires\s*=\s*[\"']?([^\"'\n]*)", text_of("setup.py") + text_of("setup.cfg")
    )
    wanted = (
        _lookup("project", "requires-python")
        or _lookup("tool", "poetry", "dependencies", "python")
        or (declared[1] if declared else "")
    )
    return next((version for version in _PYTHONS if _allows(str(wanted), version)), _PYTHONS[0])


def install_command() -> str:
    """Return the command that installs the project, and torch and pytest whether or not it declares them."""
    tested = (f"{stem}.txt" for name in _FOR_TESTS for stem in _requirement_stems(name))
    files = ["requirements.txt", next((name for name in tested if Path(name).is_file()), "")]
    words = [word for name in files if Path(name).is_file() for word in ("-r", name)]
    if group := _for_tests(_lookup("dependency-groups") or {}):
        words += ["--group", group]
    if not is_package():
        words += _lookup("project", "dependencies") or []
    else:
        words = ["-e", f".[{','.join(extras)}]" if (extras := _extras()) else ".", *words]
    # torch warns on import without numpy, which many projects' pytest settings make an error.
    always = "torch numpy pytest"
    builds_with_torch = re.search(r"^\s*(import|from) torch\b", text_of("setup.py"), re.MULTILINE)
    if builds_with_torch and not any(map(_is_torch, _lookup("build-system", "requires") or [])):
        return (
            f"pip install {always} setuptools wheel && pip install --no-build-isolation {shlex.join(words)}"
        )
    return " ".join(["pip install", *map(shlex.quote, words), always])


def is_package() -> bool:
    """Whether pip can install the repository.

    A pyproject.toml may hold nothing but the settings of tools, or an application's dependencies.
    """
    declared = _lookup("build-system") or _lookup("project") or _lookup("tool", "poetry")
    is_application = False in (_lookup("tool", "uv", "package"), _lookup("tool", "poetry", "package-mode"))
    return Path("setup.py").is_file() or (bool(declared) and not is_application)


def _extras() -> list[str]:
    """Return the extra for tests, and the smallest one with torch, which may limit its version."""
    extras = _lookup("project", "optional-dependencies") or {}
    named = re.findall(r"[\"'](\w+)[\"']\]?\s*[:=]|^(\w+) *=", _setuptools_extras(), re.MULTILINE)
    for_tests = _for_tests({*extras, *("".join(pair) for pair in named)})
    installed = [*(_lookup("project", "dependencies") or []), *extras.get(for_tests, [])]
    with_torch = [name for name, needs in extras.items() if any(map(_is_torch, needs))]
    smallest = min(with_torch, key=lambda name: (name not in ("cpu", "torch"), len(extras[name])), default="")
    return list(filter(None, [for_tests, "" if any(map(_is_torch, installed)) else smallest]))


def _setuptools_extras() -> str:
    section = text_of("setup.cfg").partition("[options.extras_require]")[2].partition("\n[")[0]
    return section + text_of("setup.py").partition("extras")[2]


def _for_tests(names: Any) -> str:
    return next((name for name in _FOR_TESTS if name in names), "")


def _requirement_stems(name: str) -> list[str]:
    return [f"requirements{mark}{name}" for mark in "-_/"] + [f"{name}-requirements", f"{name}/requirements"]


def _is_torch(requirement: str) -> bool:
    return bool(re.match(r"torch(?![\w.-])", requirement, re.IGNORECASE))


def _allows(specifiers: str, version: str) -> bool:
    """Compare by minor version, taking the latest release of each."""
    minor = int(version.partition(".")[2])
    for sign, bound, patch in re.findall(r"([<>=!~^]+)\s*3\.([0-9]+)(\.[0-9]+|\.\*)?", specifiers):
        if sign == "==" or (sign == "~=" and patch):
            holds = minor == int(bound)
        elif sign == "!=":
            holds = minor != int(bound) or patch != ".*"
        else:
            holds = _BOUNDS.get(sign, _BOUNDS.get(sign[0], operator.ge))(minor, int(bound))
        if not holds:
            return False
    return True


def _lookup(*keys: str) -> Any:
    try:
        value: Any = tomllib.loads(text_of("pyproject.toml"))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"pyproject.toml cannot be read: {error}.", "Correct it first.") from error
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
