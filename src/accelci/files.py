"""Reading files that people edit, and writing those that other processes read or remove at the same time."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
_TRIES = 20


def write_atomically(path: Path, data: bytes) -> None:
    """Replace a file. A reader finds the old content or the new, even if the disk fills or we are killed."""
    with draft_of(path, data) as draft:
        draft.replace(path)


@contextlib.contextmanager
def draft_of(path: Path, data: bytes) -> Iterator[Path]:
    """Write `data` to a new hidden file beside `path`. It is removed afterwards, unless it was renamed."""
    draft = path.with_name(f".{path.name}.{os.urandom(8).hex()}")
    try:
        draft.write_bytes(data)
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def retry_if_removed(action: Callable[[], T]) -> T:
    """Call `action`, which makes a folder and works in it. Start over if the folder is removed meanwhile."""
    for _ in range(_TRIES - 1):
        with contextlib.suppress(FileNotFoundError):
            return action()
    return action()


def text_of(file: Path | str) -> str:
    """Return the text of a file that people edit, or nothing if there is no such file."""
    path = Path(file)
    return path.read_text("utf-8-sig", "replace") if path.is_file() else ""
