"""What a config's workflows, artifacts, statuses and comment are called. Two configs share none."""

import os
import re
from pathlib import Path

from accelci.plan.expand import slug
from accelci.plan.model import Scope

DEFAULT_CONFIG = "accelci.yml"


class Names:
    """Derives every name on GitHub from the config's path."""

    def __init__(self, config: Path) -> None:
        self.config = os.path.relpath(config)
        words = re.findall(r"[^\W_]+", self.config.removesuffix(config.suffix).lower())
        own = slug("-".join(word for word in words if word != "accelci"))
        self.name = f"accelci-{own}" if own else "accelci"
        self.marker = f"<!-- {self.name} report -->"

    def workflow(self, kind: str = "required") -> str:
        return f".github/workflows/{self.name}{'' if kind == 'required' else f'-{kind}'}.yml"

    # One pattern downloads the artifacts that a report reads, and no others.
    @property
    def evidence_pattern(self) -> str:
        return f"{self.name}.*"

    def plan_artifact(self, scope: Scope, attempt: int) -> str:
        return f"{self.name}.plan.{scope}.{attempt}"

    def result_artifact(self, job: str, attempt: int) -> str:
        return f"{self.name}.result.{job}.{attempt}"

    def lint_artifact(self, attempt: int) -> str:
        return f"{self.name}.lint.all.{attempt}"

    def merged_artifact(self, attempt: int) -> str:
        return f"{self.name}.merged.all.{attempt}"

    def files_artifact(self, job: str, attempt: int) -> str:
        """Name the artifact for a job's `artifacts`, which may be large, and which no report reads."""
        return f"{self.name}-files-{job}-{attempt}"

    def html_artifact(self, attempt: int) -> str:
        return f"{self.name}-html-report-{attempt}"

    @property
    def issue_artifact(self) -> str:
        return f"{self.name}-issue"

    def baseline_artifact(self, branch: str) -> str:
        return f"{self.name}-baseline-{slug(branch)}"


def parse_artifact(artifact: str) -> tuple[str, str, int]:
    """Return an artifact's kind, its subject and the attempt that made it; empty if it is not one of ours."""
    found = re.fullmatch(r"accelci[\w-]*\.(plan|result|lint|merged)\.(.+)\.([0-9]{1,6})", artifact)
    return (found[1], found[2], int(found[3])) if found else ("", "", 0)
