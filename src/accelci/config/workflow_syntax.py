"""Says what accelci.yml has in place of each key of GitHub's workflow syntax."""

_STEPS = "Put your own steps in `steps.before` or `steps.after`."
_AXES = "Give `axes`, `include` and `exclude`. A target's `shards` splits its tests."
_TRIGGERS = "Give `branches`, `tags`, `schedule` and `when`. Pull requests and manual runs need no setting."
_WHEN = "Select with `when`: its `events`, `paths`, `paths-ignore`, `labels` and `drafts`."
_IMAGE = "Give a target its `image`, its `mounts`, and options under `container`, such as `ipc: host`."

COUNTERPARTS = {
    "cache": "`pip-cache` is on for hosted jobs. For other files, use actions/cache in `steps.before`.",
    "concurrency": "A new push cancels its pull request's run, and jobs on one host wait for free devices.",
    "container": _IMAGE,
    "continue-on-error": "Give a target `required: false`, or list tests in `known-failures`.",
    "cron": "Give cron lines in `schedule`, such as `schedule: ['0 3 * * *']`.",
    "defaults": "Give a suite its `working-directory`. Commands run in bash.",
    "fail-fast": "Every job runs to its end. To stop a suite early, give pytest `-x`.",
    "if": _WHEN,
    "jobs": "Describe the hosts in `targets`, and what runs on them in `suites`.",
    "matrix": _AXES,
    "name": "Jobs are named after their target, and the workflows after the config's file.",
    "needs": "Give a suite `needs`, to make it wait for another.",
    "on": _TRIGGERS,
    "options": _IMAGE,
    "paths": _WHEN,
    "paths-ignore": _WHEN,
    "permissions": "Give what your steps need in `steps.permissions`.",
    "pull-request": _TRIGGERS,
    "push": _TRIGGERS,
    "python-version": "Give `axes: {python: '3.12'}`.",
    "run": "Put commands in `setup`, in a suite's `run`, or in a step of `steps.before` or `steps.after`.",
    "runs-on": "Give each target its `runs-on`, and the other jobs `control-runs-on`.",
    "services": "Start a service in a step of `steps.before`, and stop it in `steps.after`.",
    "shell": "`setup` and `run` suites use bash. A step of `steps.before` or `steps.after` may name a shell.",
    "steps": "Give `steps.before` and `steps.after` at the top level or in a target. A suite has `setup`.",
    "strategy": _AXES,
    "timeout-minutes": "Give a target `job-timeout`, or a suite `timeout`, both in seconds.",
    "uses": _STEPS,
    "volumes": _IMAGE,
    "with": _STEPS,
    "workflow-dispatch": _TRIGGERS,
}

# Advice for keys that both a workflow and accelci.yml have, but with values of different shapes.
_SHAPES = {
    "container": _IMAGE,
    "runs-on": "Give the labels here, and their group in `runner-group`.",
    "schedule": COUNTERPARTS["cron"],
    "setup": f"Give shell commands, as lines under `setup: |`. {_STEPS}",
    "steps": "Put the list under `before:` or `after:`, and leave out the checkout and the tests.",
}


def counterpart(key: str, at: tuple[str | int, ...]) -> str | None:
    """Return the advice for an unknown key in the mapping at this place. A step has workflow syntax."""
    is_step = at[-2:-1] in (("before",), ("after",)) and isinstance(at[-1], int)
    return None if is_step or at[:1] == ("lint",) else COUNTERPARTS.get(key)


def for_another_shape(at: tuple[str | int, ...]) -> str | None:
    return _SHAPES.get(next((part for part in reversed(at) if isinstance(part, str)), ""))
