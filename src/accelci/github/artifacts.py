"""Reading artifacts through the API. A fork writes them, so they are data of bounded size."""

import io
import zipfile
import zlib
from datetime import datetime
from typing import TYPE_CHECKING

from msgspec import Struct

from accelci.github.errors import ApiError

if TYPE_CHECKING:
    from accelci.github.client import Client

MAX_ARCHIVE_BYTES = 64 * 2**20
MAX_FILE_BYTES = 96 * 2**20


class Origin(Struct):
    """The run that uploaded an artifact."""

    repository_id: int | None = None
    head_repository_id: int | None = None
    head_branch: str | None = None


class Artifact(Struct):
    """An entry of GitHub's list of artifacts."""

    id: int
    name: str
    size_in_bytes: int = 0
    expired: bool = False
    created_at: datetime | None = None
    workflow_run: Origin | None = None

    @property
    def time(self) -> float:
        """When it was uploaded, as Unix time; 0 if GitHub does not say."""
        return self.created_at.timestamp() if self.created_at else 0.0

    def made_on(self, branch: str) -> bool:
        """Whether a run of this repository's own branch uploaded it.

        A fork can give its artifact, and its branch, any name.
        """
        run = self.workflow_run
        return bool(run and run.head_branch == branch and run.head_repository_id == run.repository_id)


def read_file(client: "Client", artifact: Artifact, name: str) -> bytes:
    """Read one file of an artifact, without unpacking anything to disk."""
    if artifact.size_in_bytes > MAX_ARCHIVE_BYTES:
        raise ApiError(f"{artifact.name} is over the limit of {MAX_ARCHIVE_BYTES >> 20} MiB.")
    data = client.download(f"actions/artifacts/{artifact.id}/zip", MAX_ARCHIVE_BYTES)
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            member = archive.getinfo(name)
            # zipfile bounds its output only for these two methods.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise zipfile.BadZipFile("unknown compression")
            if member.file_size > MAX_FILE_BYTES:
                raise ApiError(f"{name} in {artifact.name} is over the limit of {MAX_FILE_BYTES >> 20} MiB.")
            with archive.open(member) as file:
                return file.read(member.file_size)
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, RuntimeError, ValueError) as error:
        raise ApiError(f"{artifact.name} holds no readable {name}.") from error
