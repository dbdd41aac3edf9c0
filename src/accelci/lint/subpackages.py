"""Recognises subpackages that need CUDA, by their kernels or by their own availability check."""

import ast
import functools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from accelci.lint.conditions import returned
from accelci.lint.source import MAX_BYTES, decode, parse, read
from accelci.lint.vendors import CUDA, Backends, named_by, words_of

# A directory of such a name holds the kernels of the package above it.
_HOLDERS = ("csrc", "kernels", "src")
_OTHER_LANGUAGES = {".sycl", ".mlu", ".mu", ".metal", ".mm", ".cl"}
_NATIVE = {".cu", ".c", ".cc", ".cpp", *_OTHER_LANGUAGES}


def need_cuda(file: Path, imports: Iterable[str]) -> bool:
    """Return whether a file is in a subpackage that needs CUDA, or imports from one with CUDA kernels."""
    directory = file.absolute().parent
    around = {directory, *directory.parents}
    imported = around.union(*(_packages(directory, name) for name in imports))
    # Portable code imports an availability check in order to call it, so such an import does not count.
    return any(map(_has_only_cuda_kernels, imported)) or any(map(_has_cuda_probe, around))


def _packages(directory: Path, name: str) -> Iterator[Path]:
    """Yield the project's packages that are loaded when a file in `directory` imports `name`."""
    parts = name.lstrip(".").split(".")
    level = len(name) - len(name.lstrip("."))
    found = [directory, *directory.parents][:level][-1] if level else _root_of(directory, parts[0])
    for part in parts:
        if not found or not _is_package(found := found / part):
            return
        yield found


@functools.cache
def _root_of(directory: Path, package: str) -> Path | None:
    for root in (directory, directory / "src"):
        if _is_package(root / package) and not _is_package(root):
            return root
    return None if directory == directory.parent else _root_of(directory.parent, package)


@functools.cache
def _is_package(directory: Path) -> bool:
    return os.path.isfile(directory / "__init__.py")  # noqa: PTH113 - it never raises


def _is_subpackage(directory: Path) -> bool:
    """Return whether a directory is a package inside another.

    The top package does not count, because one CUDA extension does not make a whole library need CUDA.
    """
    return _is_package(directory) and _is_package(directory.parent)


@functools.cache
def _has_only_cuda_kernels(package: Path) -> bool:
    if not _is_subpackage(package):
        return False
    beside = [*package.glob("*.*"), *(path for name in _HOLDERS for path in (package / name).rglob("*.*"))]
    native = [path.relative_to(package) for path in beside if path.suffix in _NATIVE]
    return any(path.suffix == ".cu" for path in native) and not any(map(_is_for_another, native))


def _is_for_another(path: Path) -> bool:
    words = words_of(path.as_posix())
    return path.suffix in _OTHER_LANGUAGES or "cpu" in words or not named_by(words) <= CUDA


@functools.cache
def _has_cuda_probe(package: Path) -> bool:
    """Return whether a package like `graphs/` has an `is_graphs_supported()` that is true only on CUDA.

    If it has several such checks, all of them must be true only on CUDA.
    """
    if not _is_subpackage(package):
        return False
    # The feature's name may have a prefix, as in `is_fastgraphs_available`.
    probe = re.compile(rf"is_[a-z0-9]*{re.escape(package.name.lstrip('_'))}_(available|supported)")
    answers = [answer for file in package.glob("*.py") for answer in _answers(file, probe)]
    return bool(answers) and all(answer and answer <= CUDA for answer in answers)


def _answers(file: Path, probe: re.Pattern[str]) -> list[Backends]:
    """Return, for each matching function in a file, the backends on which it can return true."""
    try:
        data = read(file) if file.is_file() else b""
        if len(data) > MAX_BYTES or not probe.search(decode(data)):
            return []
        source = parse(data, file)
        source.index(source.tree)
        answers = []
        for statement in source.tree.body:
            if isinstance(statement, ast.FunctionDef) and probe.fullmatch(statement.name):
                source.open(statement)
                answers.append(returned(source, statement.body).true)
    except (OSError, SyntaxError, ValueError, LookupError, RecursionError, MemoryError):
        return []  # it is reported when it is checked itself
    return answers
