"""The repository or organisation that runners serve."""

import re
from typing import NamedTuple

from accelci.errors import UsageError

_ADDRESS = re.compile(
    r"(?:(?P<server>https://[\w.:-]+|http://(?:localhost|127\.0\.0\.1)(?::\d+)?)/|github\.com/)?"
    r"(?:orgs/)?(?P<owner>\w[\w-]*)(?:/(?P<repository>(?!\.\.?/?$)[\w.-]+?)(?:\.git)?)?/?",
    re.ASCII,
)
_PUBLIC = "https://github.com"


class Scope(NamedTuple):
    """The repository or organisation that runners register with, and its server."""

    server: str
    owner: str
    repository: str = ""  # empty for a whole organisation

    @classmethod
    def parse(cls, written: str) -> "Scope":
        found = _ADDRESS.fullmatch(written.strip().lower())
        if not found:
            raise UsageError(
                f"'{written}' is not a repository or an organisation.",
                "Write OWNER/REPO, ORG, or the https address of either.",
            )
        server = (found["server"] or _PUBLIC).replace("//www.github.com", "//github.com")
        return cls(server, found["owner"], found["repository"] or "")

    @property
    def name(self) -> str:
        return f"{self.owner}/{self.repository}".rstrip("/")

    @property
    def url(self) -> str:
        return f"{self.server}/{self.name}"

    @property
    def api_url(self) -> str:
        if self.server == _PUBLIC or self.server.endswith(".ghe.com"):
            return self.server.replace("//", "//api.")
        return f"{self.server}/api/v3"

    @property
    def path(self) -> str:
        return f"/{'repos' if self.repository else 'orgs'}/{self.name}"
