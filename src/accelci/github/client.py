"""GitHub's REST API, with bounded retries."""

import itertools
import threading
import time
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec
import requests

from accelci import __version__
from accelci.github.errors import ApiError

T = TypeVar("T")

ATTEMPTS = 4
MAX_WAIT = 200.0  # seconds that one client sleeps in all
PAGE = 100
_TIMEOUT = (10, 60)
_HEADERS = {
    "Accept": "application/vnd.github+json",
    "X-GitHub-Api-Version": "2022-11-28",
    "User-Agent": f"accelci/{__version__}",
}


class RateLimit:
    """When GitHub takes a credential's requests again. Clients that share one all wait for that."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._until = 0.0

    def impose(self, seconds: float) -> None:
        with self._lock:
            self._until = max(self._until, time.monotonic() + seconds)

    def seconds_left(self) -> float:
        return max(self._until - time.monotonic(), 0)


class Client:
    """Sends one token's requests, and owns their budget for waiting between tries.

    Paths are below the repository, unless they start with a slash.
    """

    def __init__(self, api_url: str, repository: str, token: str, shared: RateLimit | None = None) -> None:
        self.repository = repository
        self._api_url = api_url
        self._token = token
        self._shared = shared
        self._waited = 0.0
        self._session = requests.Session()
        self._session.headers.update(_HEADERS)
        self._session.auth = self._authorize  # requests drops it on a redirect to another host

    def get(self, path: str, model: type[T], **query: str | int) -> T:
        return _decode(self._request("GET", path, params=query), model)

    def items(self, path: str, model: type[T], key: str = "", **query: str | int) -> Iterator[T]:
        """The entries of a list, fetched page by page. `key` names it where the reply is an object."""
        for page in itertools.count(1):
            response = self._request("GET", path, params={**query, "per_page": PAGE, "page": page})
            yield from _decode(response, list[model], key)  # type: ignore[valid-type]
            if "next" not in response.links:
                return

    def send(self, method: str, path: str, body: object = None, *, repeatable: bool = True) -> None:
        """Send a request. One that is not `repeatable` is never sent again once it may have taken effect."""
        self._request(method, path, repeatable, json=body)

    def post(self, path: str, body: object, model: type[T], *, repeatable: bool) -> T:
        """Send a POST request as `send` does, and return the decoded reply."""
        return _decode(self._request("POST", path, repeatable, json=body), model)

    def download(self, path: str, limit: int) -> bytes:
        data = bytearray()
        try:
            with self._request("GET", path, stream=True) as response:
                for chunk in response.iter_content(2**20):
                    data += chunk
                    if len(data) > limit:
                        raise ApiError(f"The download is over the limit of {limit >> 20} MiB.")
        except requests.RequestException as error:
            raise ApiError(f"The download broke off: {type(error).__name__}.") from error
        return bytes(data)

    def pause(self, seconds: float) -> bool:
        """Wait before another try, unless that would go past the bound."""
        if self._waited + seconds > MAX_WAIT:
            return False
        self._waited += seconds
        time.sleep(seconds)
        return True

    def _respect_shared_limit(self) -> None:
        while self._shared and (seconds := self._shared.seconds_left()):
            if not self.pause(seconds):
                error = ApiError(f"GitHub's rate limit lasts for another {seconds:.0f} s.", 429)
                error.rate_limited = True
                raise error

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _request(self, method: str, path: str, repeatable: bool = True, **options: Any) -> requests.Response:
        url = self._api_url + (path if path.startswith("/") else f"/repos/{self.repository}/{path}")
        for attempt in range(ATTEMPTS):
            wait = None
            self._respect_shared_limit()
            try:
                response = self._session.request(method, url, timeout=_TIMEOUT, **options)
                if response.ok:
                    return response
                answer = f"{response.status_code}, {_message(response)}"
                error = ApiError(f"GitHub answered {method} {path} with {answer}.", response.status_code)
                wait = _rate_limit_wait(response, attempt)
                error.rate_limited = wait is not None
                if wait and self._shared:
                    self._shared.impose(wait)
            except requests.RequestException as cause:
                error = ApiError(f"GitHub did not answer {method} {path}: {type(cause).__name__}.")
            if error.unsure and repeatable:
                wait = backoff(attempt)
            if wait is None or attempt == ATTEMPTS - 1 or not self.pause(wait):
                break
        raise error


def backoff(attempt: int) -> float:
    return 0.5 * 3.0**attempt


def _rate_limit_wait(response: requests.Response, attempt: int) -> float | None:
    if response.status_code not in (403, 429):
        return None
    headers = response.headers
    if (seconds := headers.get("retry-after", "")).isdecimal():
        return float(seconds)
    if (
        headers.get("x-ratelimit-remaining") == "0"
        and (reset := headers.get("x-ratelimit-reset", "")).isdecimal()
    ):
        return max(int(reset) - time.time(), 0) + 1
    limited = response.status_code == 429 or "rate limit" in _message(response).lower()
    return 60.0 * 2**attempt if limited else None


class _Refusal(msgspec.Struct):
    """The body of an error reply."""

    message: str


def _message(response: requests.Response) -> str:
    try:
        return _decode(response, _Refusal).message.rstrip(".")[:200]
    except ApiError:
        return response.reason


def _decode(response: requests.Response, model: type[T], key: str = "") -> T:
    try:
        data = msgspec.json.decode(response.content, type=dict[str, msgspec.Raw])[key] if key else None
        return msgspec.json.decode(data or response.content, type=model)
    except (KeyError, ValueError, RecursionError, msgspec.DecodeError) as error:
        raise ApiError(
            f"GitHub's reply to {response.request.path_url} is not as documented: {error}."
        ) from error
