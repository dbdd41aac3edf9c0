"""GitHub's runner endpoints, as a token or as an App."""

import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from importlib.util import find_spec
from pathlib import Path

from msgspec import Struct

from accelci.errors import UsageError
from accelci.github.client import Client, RateLimit
from accelci.github.errors import ApiError
from accelci.runner.scope import Scope

_MAX_CREDENTIAL_BYTES = 2**16
_APP_TOKEN_SECONDS = 45 * 60  # of the hour that GitHub gives


class Registration(Struct):
    """A runner as GitHub lists it."""

    id: int
    name: str


class Download(Struct):
    """One build of GitHub's runner program, and where to get it."""

    os: str
    architecture: str
    download_url: str
    filename: str
    sha256_checksum: str = ""
    temp_download_token: str = ""


class Removal(Enum):
    """How a request to remove a runner's registration ended."""

    REMOVED = "removed"
    GONE = "gone"  # GitHub removes an ephemeral runner after its job
    BUSY = "busy"


class _Registered(Struct):
    """GitHub's reply to registering a runner for one job."""

    runner: Registration
    encoded_jit_config: str


class _Installation(Struct):
    """GitHub's reply about where an App is installed."""

    id: int


class _Token(Struct):
    """GitHub's reply with an App's short-lived token."""

    token: str


def read_credential(path: str) -> str:
    try:
        with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(_MAX_CREDENTIAL_BYTES).strip()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Name the credential's file.") from error


class Api:
    """Calls GitHub's runner endpoints for one scope, and owns the credential and its rate limit.

    `secret` is a token, or with `app_id` the App's private key. Several threads may call at once.
    """

    def __init__(self, scope: Scope, secret: str, app_id: str = "") -> None:
        if not app_id and not re.fullmatch(r"[!-~]+", secret):
            raise UsageError(
                "The token's file does not hold one token.",
                "Put the token alone in it, or give an App's key with --app-id and --app-key.",
            )
        self.scope = scope
        self.secret = secret
        self.rate_limit = RateLimit()
        self._app_id = app_id
        self._signing_in = threading.Lock()
        self._app_token = ("", 0.0)
        self._runners = f"{scope.path}/actions/runners"

    @contextmanager
    def client(self) -> Iterator[Client]:
        """Yield a new client. Each task gets its own, since a client's retry budget is for its whole life."""
        try:
            yield self._client(self._installation_token() if self._app_id else self.secret)
        except ApiError as error:
            if error.status != 401:
                raise
            self._app_token = ("", 0.0)
            if self._app_id:
                raise UsageError(
                    f"GitHub does not accept this key for App {self._app_id}.",
                    "Check the App's id and this host's clock, or generate a new private key.",
                ) from error
            raise UsageError(
                "GitHub does not accept the token: it is mistyped, expired or revoked.",
                f"Make a new one with {self._permission}.",
            ) from error

    def check_permission(self) -> None:
        """Raise unless the credential may see the runners."""
        with self._managing() as client:
            client.get(self._runners, dict[str, object], per_page=1)

    def registrations(self) -> list[Registration]:
        with self._managing() as client:
            return list(client.items(self._runners, Registration, "runners"))

    def register(self, name: str, labels: Sequence[str], group_id: int) -> tuple[Registration, str]:
        """Register a runner. Returns it, and the configuration with which it takes one job."""
        body = {"name": name, "labels": list(labels), "runner_group_id": group_id}
        with self._managing() as client:
            made = client.post(f"{self._runners}/generate-jitconfig", body, _Registered, repeatable=False)
        return made.runner, made.encoded_jit_config

    def remove(self, registration: Registration) -> Removal:
        """Remove a runner's registration.

        GitHub refuses while a job runs, so no job is lost between this call and stopping the runner.
        """
        with self.client() as client:
            try:
                client.send("DELETE", f"{self._runners}/{registration.id}")
            except ApiError as error:
                if error.status not in (404, 422):
                    raise
                return Removal.GONE if error.status == 404 else Removal.BUSY
        return Removal.REMOVED

    def remove_all(self, registrations: Sequence[Registration]) -> list[Registration]:
        """Remove these runners. Return those that GitHub still takes for busy."""
        return [each for each in registrations if self.remove(each) is Removal.BUSY]

    def downloads(self) -> list[Download]:
        with self._managing() as client:
            return client.get(f"{self._runners}/downloads", list[Download])

    @property
    def _permission(self) -> str:
        needed = "Administration" if self.scope.repository else "Self-hosted runners"
        return f"the '{needed}' write permission on {self.scope.name}"

    @contextmanager
    def _managing(self) -> Iterator[Client]:
        with self.client() as client:
            try:
                yield client
            except ApiError as error:
                if not is_refusal(error):
                    raise
                raise UsageError(
                    f"This credential may not manage the runners of {self.scope.name}.",
                    f"Check the name, and give it {self._permission}.",
                ) from error

    def _client(self, token: str) -> Client:
        return Client(self.scope.api_url, self.scope.name, token, self.rate_limit)

    def _installation_token(self) -> str:
        with self._signing_in:
            token, good_until = self._app_token
            if time.time() >= good_until:
                token = self._sign_in()
                self._app_token = (token, time.time() + _APP_TOKEN_SECONDS)
            return token

    def _sign_in(self) -> str:
        app = self._client(self._signed_claim())
        try:
            installation = app.get(f"{self.scope.path}/installation", _Installation)
        except ApiError as error:
            if error.status != 404:
                raise
            raise UsageError(
                f"App {self._app_id} is not installed on {self.scope.name}.",
                f"Install it there, with {self._permission}.",
            ) from error
        path = f"/app/installations/{installation.id}/access_tokens"
        return app.post(path, None, _Token, repeatable=True).token

    def _signed_claim(self) -> str:
        if not (find_spec("jwt") and find_spec("cryptography")):
            raise UsageError("Signing in as an App needs PyJWT.", "Run `pip install 'PyJWT[crypto]'`.")
        import jwt

        now = int(time.time())
        claim = {"iss": self._app_id, "iat": now - 60, "exp": now + 480}  # leeway for a wrong clock
        try:
            return jwt.encode(claim, self.secret, algorithm="RS256")
        except (jwt.PyJWTError, ValueError, TypeError, AttributeError) as error:
            raise UsageError(
                "The App's key is not an RSA private key.", "Give the .pem file from the App's settings page."
            ) from error


def is_refusal(error: ApiError) -> bool:
    """Whether an error means that the credential lacks permission.

    GitHub answers 404 for what a credential may not see, and 403 also for a rate limit.
    """
    return error.status in (403, 404) and "rate limit" not in error.cause.lower()
