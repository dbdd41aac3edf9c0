"""pytest's node ids, and the folders, files, classes and functions that hold them."""

# What follows a folder, a file or class, and a parametrised function, in the id of a test inside it.
SEPARATORS = ("/", "::", "[")


def plain_scope(scope: str) -> str:
    """Return a scope as it stands in node ids, however the user has typed it."""
    return scope.removeprefix("./").rstrip("/")


def is_within(name: str, scope: str) -> bool:
    """Whether a node id is `scope`, or lies in it."""
    scope = plain_scope(scope)
    return scope in ("", ".", name) or (name.startswith(scope) and name.startswith(SEPARATORS, len(scope)))
