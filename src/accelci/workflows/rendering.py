"""Fills in a workflow's template."""

import json
import re
from functools import cache, partial

import jinja2

from accelci.errors import UsageError
from accelci.plan.expand import slug
from accelci.plan.names import Names
from accelci.workflows import user_steps
from accelci.workflows.reference import NO_ACTION


def fill(kind: str, shape: object, names: Names, action: str, folder: str = "templates") -> str:
    name = kind if kind in ("comment", "command") else "tests"
    template = _environment(folder).get_template(f"{name}.yml.j2")
    return template.render(kind=kind, shape=shape, names=names, action=action, no_action=NO_ACTION)


@cache
def _environment(folder: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("accelci.workflows", folder),
        # GitHub's own expressions use braces.
        variable_start_string="<<",
        variable_end_string=">>",
        block_start_string="<%",
        block_end_string="%>",
        trim_blocks=True,
        finalize=lambda value: str(value).rstrip("\n"),
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "yaml": _yaml,
        "slug": slug,
        "plain": partial(re.sub, r"[^\w./-]", "-"),
        "written": user_steps.written,
        "conclusions": user_steps.conclusions,
    }
    return environment


def _yaml(value: str | list[str]) -> str:
    """Write a value as YAML. It is quoted as JSON, unless it is a plain word that YAML reads as text."""
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    if "${{" in value:
        raise UsageError(
            f"'{value}' would be read as an expression in a workflow.", "Write the value itself."
        )
    word = re.fullmatch(r"[A-Za-z][\w./-]*", value, re.ASCII)
    special = value.lower() in ("y", "n", "yes", "no", "on", "off", "true", "false", "null")
    return value if word and not special else json.dumps(value, ensure_ascii=False)
