"""Hides accelci's MASTER_ADDR and MASTER_PORT from pytest, and gives them to the ranks that need them.

Code that reads a cluster's settings takes those variables for the user's choice. So a test finds them only if
it is a rank. The ranks that it starts get them from torch's `env://` rendezvous.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import MutableMapping
    from typing import Any

# The lease's port, for every process of a gang.
PORT_VARIABLE = "ACCELCI_PORT"
# Lists those of MASTER_ADDR and MASTER_PORT that only accelci has set, until a pytest starts.
OFFERED_VARIABLE = "ACCELCI_RENDEZVOUS_OFFERED"
# Lists those that were then taken away.
HIDDEN_VARIABLE = "ACCELCI_RENDEZVOUS_HIDDEN"


def rendezvous_variables(port: str) -> dict[str, str]:
    return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}


def hide(env: MutableMapping[str, str]) -> None:
    """Remove the offered variables, unless this is a rank or the user has named a port since."""
    offered, port = env.pop(OFFERED_VARIABLE, "").split(), env.get(PORT_VARIABLE, "")
    if "RANK" in env or env.get("MASTER_PORT", port) != port:
        return
    hidden = [name for name in offered if env.get(name) == rendezvous_variables(port)[name]]
    for name in hidden:
        del env[name]
    if hidden:
        env[HIDDEN_VARIABLE] = " ".join(hidden)


def restore(env: MutableMapping[str, str]) -> None:
    """Put back the hidden variables that are still unset."""
    if PORT_VARIABLE not in env or env.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        return
    ours = rendezvous_variables(env[PORT_VARIABLE])
    for name in env.get(HIDDEN_VARIABLE, "").split():
        env.setdefault(name, ours[name])


def hide_from_pytest(config: Any) -> None:
    """Hide the variables as each pytest session starts.

    `config` is `_pytest.config`, whose `get_config` every session calls before it loads a plugin.
    """
    get_config = config.get_config

    def hiding(*values: Any, **keywords: Any) -> Any:
        hide(os.environ)
        return get_config(*values, **keywords)

    config.get_config = hiding


def restore_for_ranks(rendezvous: Any) -> None:
    """Put the variables back when a rank uses the `env://` rendezvous.

    `rendezvous` is `torch.distributed.rendezvous`.
    """
    handlers = getattr(rendezvous, "_rendezvous_handlers", {})
    handler: Any = handlers.get("env")

    def restoring(*values: Any, **keywords: Any) -> Any:
        restore(os.environ)
        return handler(*values, **keywords)

    if handler:
        handlers["env"] = restoring


def _without(name: object) -> str | None:
    """Return the list of hidden variables less this one, or None if it is not among them."""
    hidden = os.environ.get(HIDDEN_VARIABLE, "").split() if name in ("MASTER_ADDR", "MASTER_PORT") else []
    return " ".join(each for each in hidden if each != name) if name in hidden else None


def respect_pop() -> None:
    """Leave a variable unset once a test has called `os.environ.pop` for it."""
    environ_class: Any = type(os.environ)
    pop = environ_class.pop

    def popping(environ: Any, key: Any, *values: Any, **keywords: Any) -> Any:
        rest = _without(key) if environ is os.environ else None
        if rest is not None:
            environ[HIDDEN_VARIABLE] = rest
        return pop(environ, key, *values, **keywords)

    environ_class.pop = popping


def respect_delenv(monkeypatch: Any) -> None:
    """Leave a variable unset until its `delenv` is undone. `monkeypatch` is `_pytest.monkeypatch`."""
    delitem = monkeypatch.MonkeyPatch.delitem

    def deleting(self: Any, dic: Any, name: Any, raising: bool = True) -> None:
        delitem(self, dic, name, raising)
        rest = _without(name) if dic is os.environ else None
        if rest is not None:
            self.setenv(HIDDEN_VARIABLE, rest)

    monkeypatch.MonkeyPatch.delitem = deleting
