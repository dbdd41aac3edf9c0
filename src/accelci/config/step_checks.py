"""Refuses steps and runners that GitHub or the action would refuse later, and names the config's line."""

import re

from accelci.config.document import Document, Location
from accelci.config.model import Config
from accelci.config.steps import STAGES, Step, Steps
from accelci.errors import suggest

# GitHub's permission scopes, each with the access level that it does not offer.
_SCOPES = {"id-token": "read", "models": "write", "vulnerability-alerts": "write"} | dict.fromkeys(
    (
        *("actions", "artifact-metadata", "attestations", "checks", "contents", "deployments", "discussions"),
        *("issues", "packages", "pages", "pull-requests", "repository-projects", "security-events"),
        "statuses",
    ),
    "",
)
# GitHub's runner refuses `$/` with no path.
_ACTION = re.compile(r"[\w.-]+/[^@\s]+@[^@\s]+|\./.*|\$/[^/@][^@]*|docker://\S+")
_TEXT_IN_EXPRESSION = re.compile(r"'[^']*'")
_SECRETS = re.compile(r"(?<![\w.-])secrets\s*[.\[]", re.IGNORECASE)
_EXPRESSION = r"\$\{\{.*\}\}"
_OTHER_SYSTEM = re.compile(r"(macos|windows)(-.*)?", re.IGNORECASE)
_CONTEXT = re.compile(r"\$\{\{[^}]*?\b(matrix|secrets|env|github|runner|vars|inputs|steps)\.")
_FOR_CONTEXT = {
    "matrix": "Read an axis as $ACCELCI_AXIS_<NAME>.",
    "secrets": "Name the secret in `secrets`, and it arrives as a variable.",
    "env": "Read it as $NAME in `setup`, and export from there what depends on it.",
}


def check_workflow_settings(config: Config, document: Document) -> None:
    _check_runners(config.control_runs_on, ("control-runs-on",), document)
    _check_no_expressions(config.setup, config.env, (), document)
    shared_ids = _check_steps(config.steps, set(), ("steps",), document)
    for name, target in config.targets.items():
        at = ("targets", name)
        _check_runners(target.runs_on, (*at, "runs-on"), document)
        _check_no_expressions(target.setup or "", target.env, at, document)
        _check_no_expression(target.image or "", (*at, "image"), document)
        _check_steps(target.steps or Steps(), shared_ids, (*at, "steps"), document)
    for name, suite in config.suites.items():
        _check_no_expressions(suite.setup, suite.env, ("suites", name), document)
        _check_no_expression(suite.working_directory, ("suites", name, "working-directory"), document)
        _check_no_expression(suite.command, ("suites", name, suite.kind), document)


def _check_runners(labels: list[str], at: Location, document: Document) -> None:
    for index, label in enumerate(labels):
        if "${{" in label:
            document.fail(
                (*at, index), "an expression is not evaluated here.", "Give each kind of runner a target."
            )
        if _OTHER_SYSTEM.fullmatch(label) and "linux" not in map(str.lower, labels):
            document.fail(
                (*at, index),
                f"'{label}' is a macOS or Windows runner, and accelci runs only on Linux.",
                "Test it in a workflow of its own. If it is a Linux host, add the label `linux`.",
            )


def _check_no_expressions(setup: str, env: dict[str, str | None], at: Location, document: Document) -> None:
    _check_no_expression(setup, (*at, "setup"), document)
    for name, value in env.items():
        _check_no_expression(value or "", (*at, "env", name), document)


def _check_no_expression(text: str, at: Location, document: Document) -> None:
    if found := _CONTEXT.search(text):
        document.fail(
            at,
            "GitHub evaluates ${{ }} only in `steps`.",
            _FOR_CONTEXT.get(found[1], "Export the value from a step in `steps.before`."),
        )


def _check_steps(steps: Steps, taken: set[str], at: Location, document: Document) -> set[str]:
    """Return the ids that are taken after these steps, in lower case."""
    ids = set(taken)
    for stage in STAGES:
        for index, step in enumerate(getattr(steps, stage)):
            _check_step(step, (*at, stage, index), document)
            if step.id and (step.id.lower() in ids or re.match(r"accelci(-|$)|__", step.id.lower())):
                document.fail(
                    (*at, stage, index, "id"),
                    f"the id '{step.id}' is taken in this job.",
                    "Choose another, which does not start with `accelci` or `__`.",
                )
            ids.add((step.id or "").lower())
    for scope, access in steps.permissions.items():
        here = (*at, "permissions", scope)
        if scope not in _SCOPES:
            document.fail(here, f"unknown permission '{scope}'.", suggest(scope, sorted(_SCOPES)))
        if access == _SCOPES[scope]:
            other = "write" if access == "read" else "read"
            document.fail(here, f"GitHub has no `{access}` level for this permission.", f"Write `{other}`.")
        if (scope, access) == ("contents", "none"):
            document.fail(here, "the checkout needs `read`.", "Remove it.")
    return ids


def _check_step(step: Step, at: Location, document: Document) -> None:
    if bool(step.uses) == bool(step.run):
        document.fail(at, "a step does exactly one thing.", "Give one of `uses` and `run`.")
    if step.uses and not _ACTION.fullmatch(step.uses):
        fix = "Write OWNER/REPO@REF, ./PATH, or $/PATH with `.` for the top folder."
        document.fail((*at, "uses"), f"'{step.uses}' is not an action.", fix)
    if _SECRETS.search(_TEXT_IN_EXPRESSION.sub("", step.condition)):
        fix = "Give the step the secret in `env`, and test `env.NAME`."
        document.fail((*at, "if"), "GitHub refuses a workflow with `secrets` in an `if`.", fix)
    if step.run and step.inputs:
        document.fail((*at, "with"), "only an action takes inputs.", "Give a command its values in `env`.")
    for key, value in {"shell": step.shell, "working-directory": step.working_directory}.items():
        if step.uses and value:
            document.fail((*at, key), "only a `run` step has this.", "Remove it, or move it under `with`.")
    for key, value, pattern, wanted in (
        ("continue-on-error", step.continue_on_error, "true|false", "true, false"),
        ("timeout-minutes", step.timeout_minutes, r"[1-9][0-9]*", "whole minutes"),
    ):
        if value and not re.fullmatch(f"{pattern}|{_EXPRESSION}", value.strip(), re.IGNORECASE | re.DOTALL):
            document.fail((*at, key), f"'{value}' is not allowed here.", f"Write {wanted} or an expression.")
