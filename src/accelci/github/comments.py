"""One comment per marker on a pull request or an issue, edited in place."""

from accelci.github.client import ATTEMPTS, Client, backoff
from accelci.github.errors import ApiError
from accelci.github.payloads import Comment


def write_comment(
    client: Client, pull: int, marker: str, body: str, *, author: str, create: bool = True
) -> None:
    """Edit our comment that starts with `marker`, or create it.

    `body` must start with `marker`. Anyone can paste a marker, so the author must match too.
    """
    listing = f"issues/{pull}/comments"
    for attempt in range(ATTEMPTS):
        ours = (
            comment
            for comment in client.items(listing, Comment)
            if comment.user and comment.user.login == author and comment.body.startswith(marker)
        )
        existing = next(ours, None)
        try:
            if existing and existing.body != body:
                client.send("PATCH", f"issues/comments/{existing.id}", {"body": body})
            elif not existing and create:
                client.send("POST", listing, {"body": body}, repeatable=False)
            return
        except ApiError as error:
            # Someone deleted it meanwhile, or GitHub may have stored it before failing: look again.
            again = error.status == 404 if existing else error.unsure
            if not again or attempt == ATTEMPTS - 1 or not client.pause(backoff(attempt)):
                raise
