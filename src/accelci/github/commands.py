"""Workflow commands, which the Actions runner reads from a step's output, and the runner's files."""

import os
import re
import uuid
from pathlib import Path
from typing import Literal

END_GROUP = "::endgroup::"
MAX_MESSAGE = 4096

# The runner obeys `::name::` after leading white space, and `##[name]` anywhere in a line.
_LINE_START = re.compile(r"(?<![^\r\n])([^\S\r\n]*:)(?=:)")


def in_actions() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def disarm(text: str) -> str:
    """Insert a space wherever the runner would read a workflow command. `text` must be whole lines."""
    return _LINE_START.sub(r"\1 ", text).replace("##[", "## [")


def group(title: str) -> str:
    return f"::group::{_data(title)}"


def annotation(
    level: Literal["error", "warning", "notice"],
    message: str,
    *,
    title: str = "",
    file: str = "",
    line: int = 0,
) -> str:
    properties = {"title": title[:255], "file": file, "line": str(line) if file and line > 0 else ""}
    listed = ",".join(f"{name}={_property(value)}" for name, value in properties.items() if value)
    return f"::{level}{' ' if listed else ''}{listed}::{_data(message[:MAX_MESSAGE])}"


def set_outputs(outputs: dict[str, str]) -> None:
    delimiter = uuid.uuid4().hex
    _append(
        "GITHUB_OUTPUT",
        "".join(f"{name}<<{delimiter}\n{value}\n{delimiter}\n" for name, value in outputs.items()),
    )


def add_summary(markdown: str) -> None:
    _append("GITHUB_STEP_SUMMARY", markdown)


def _append(variable: str, text: str) -> None:
    if path := os.environ.get(variable):
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(text)


def _data(text: str) -> str:
    return text.replace("##[", "## [").replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
