"""Writes the config's own steps in workflow syntax, so that GitHub reads each value as it was given."""

import re
import sys
from typing import Any

import msgspec
import yaml

from accelci.config.steps import STAGES, Stage, Step, Steps

# What every YAML reader takes for text. GitHub's differs from PyYAML on such values as 1e3 and 0o7.
_PLAIN = re.compile(r"[A-Za-z$]|\./")


class _Dumper(yaml.SafeDumper):
    """Quotes text that could be read as something else, and keeps a script's lines as lines."""

    def represent_text(self, text: str) -> yaml.Node:
        style = None if _PLAIN.match(text) else '"'
        if re.search("[\x85\u2028\u2029]", text):  # line breaks only in YAML 1.1, so they need escapes
            style = '"'
        elif "\n" in text.strip("\n") or (text.endswith("\n") and text.strip()):
            style = '"' if text.endswith("\n\n") else "|"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def written(steps: Steps, stage: Stage) -> str:
    """Return a stage's steps as items of a job's `steps`."""
    entries = [_entry(step_id, step) for step_id, step in _with_ids(steps, stage)]
    text = yaml.dump(entries, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize)
    return re.sub(r"^(?=.)", " " * 6, text, flags=re.MULTILINE)


def conclusions(steps: Steps) -> list[str]:
    """Return the lines of the action's `steps` input: how each step ended, its stage and its title."""
    return [
        f"${{{{ steps.{step_id}.conclusion }}}} {stage} {_title(step)}"
        for stage in STAGES
        for step_id, step in _with_ids(steps, stage)
    ]


def _with_ids(steps: Steps, stage: Stage) -> list[tuple[str, Step]]:
    numbered = enumerate(getattr(steps, stage), 1)
    return [(step.id or f"accelci-{stage}-{number}", step) for number, step in numbered]


def _entry(step_id: str, step: Step) -> dict[str, Any]:
    entry: dict[str, Any] = {"id": step_id} | msgspec.to_builtins(step)
    for key in entry.keys() & {"if", "continue-on-error", "timeout-minutes"}:
        word = entry[key].strip().lower()
        if word in ("true", "false"):
            entry[key] = word == "true"
        elif word.isdecimal():
            entry[key] = int(word)
    for key in entry.keys() & {"with", "env"}:
        entry[key] = {name: value or "" for name, value in entry[key].items()}
    return entry


def _title(step: Step) -> str:
    """Return a step's title.

    Expressions are left out, since the title goes into the comment and one may give a secret.
    """
    for text in (step.name, step.id, (step.uses or "").partition("@")[0], step.run):
        visible = "".join(char for char in text or "" if char.isprintable() or char.isspace())
        if lines := re.sub(r"\$\{\{.*?(\}\}|\Z)", "...", visible, flags=re.DOTALL).strip().splitlines():
            return " ".join(lines[0].split())[:80].strip()
    return "a step"
