"""Removes secrets from a job's results.

GitHub hides them in a job's log, but not in its artifacts, nor in a comment that is made from those.
"""

import html
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus

import msgspec

from accelci.files import write_atomically
from accelci.results import ARTIFACTS_FOLDER, RESULTS_FILE

_SHORTEST = 6  # hiding a secret such as "1" would garble everything, and protect nothing
_FREE_TEXT = {"message", "detail", "text", "reason", "cause", "fix", "name"}


def redact(directory: Path, secrets: Iterable[str]) -> None:
    lines = {line.strip() for secret in secrets for line in secret.splitlines()}
    forms = {form for line in lines if len(line) >= _SHORTEST for form in _spellings(line)}
    if not forms:
        return
    pattern = re.compile("|".join(map(re.escape, sorted(forms, key=len, reverse=True))))
    for path in [path for path in directory.rglob("*") if path.is_file()]:
        if path == directory / RESULTS_FILE:
            data, found = msgspec.json.encode(_hide(msgspec.json.decode(path.read_bytes()), pattern, "")), 1
        else:
            data, found = re.subn(pattern.pattern.encode(), b"***", path.read_bytes())
        if found:
            write_atomically(path, data)
    _hide_in_names(directory / ARTIFACTS_FOLDER, pattern)


def _spellings(secret: str) -> list[str]:
    """Return it as it is, and as Python, JSON, XML and addresses escape it."""
    quoted = [repr(secret), json.dumps(secret), json.dumps(secret, ensure_ascii=False)]
    xml = html.escape(secret, False)
    in_addresses = [quote(secret), quote(secret, safe=""), quote_plus(secret)]
    return [secret, *(text[1:-1] for text in quoted), xml, xml.replace('"', "&quot;"), *in_addresses]


def _hide_in_names(folder: Path, pattern: re.Pattern[str]) -> None:
    """Hide secrets in the names of files and folders, the deepest first.

    GitHub refuses `*` in a file's name.
    """
    for path in sorted(folder.rglob("*"), reverse=True):
        if (name := pattern.sub("___", path.name)) != path.name:
            while path.with_name(name).exists():
                name = f"_{name}"
            path.rename(path.with_name(name))


def _hide(value: Any, pattern: re.Pattern[str], key: str) -> Any:
    if isinstance(value, dict):
        return {name: _hide(item, pattern, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_hide(item, pattern, key) for item in value]
    return pattern.sub("***", value) if isinstance(value, str) and key in _FREE_TEXT else value
