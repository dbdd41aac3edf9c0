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
# In the gang's scratch folder: an empty file for each port that was named only as a default.
_DEFAULT_PORT = "default-port-"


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


def restore(env: MutableMapping[str, str], scratch: str) -> None:
    """Put back the hidden variables that are still unset, and replace a port that is only a default."""
    if PORT_VARIABLE not in env or env.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        return
    ours = rendezvous_variables(env[PORT_VARIABLE])
    for name in env.get(HIDDEN_VARIABLE, "").split():
        if name not in env or (name == "MASTER_PORT" and os.path.exists(_note_of(env[name], scratch))):
            env[name] = ours[name]


def _note_of(port: str, scratch: str) -> str:
    return f"{scratch}/{_DEFAULT_PORT}{port}"


def hide_from_pytest(config: Any) -> None:
    """`config` is `_pytest.config`. Every session calls `get_config` before it loads a plugin."""
    get_config = config.get_config

    def hiding(*values: Any, **keywords: Any) -> Any:
        hide(os.environ)
        return get_config(*values, **keywords)

    config.get_config = hiding


def restore_for_ranks(rendezvous: Any, scratch: str) -> None:
    """`rendezvous` is `torch.distributed.rendezvous`."""
    handlers = getattr(rendezvous, "_rendezvous_handlers", {})
    handler: Any = handlers.get("env")

    def restoring(*values: Any, **keywords: Any) -> Any:
        restore(os.environ, scratch)
        return handler(*values, **keywords)

    if handler:
        handlers["env"] = restoring


def note_default_ports(scratch: str) -> None:
    """Note each port from `os.environ.setdefault`: its caller would have taken ours as well."""
    environ_class: Any = type(os.environ)
    setdefault = environ_class.setdefault

    def noting(environ: Any, key: Any, value: Any) -> Any:
        if key == "MASTER_PORT" and key not in environ:
            from contextlib import suppress

            with suppress(OSError):  # it then counts as a fixed port, whose tests run one at a time
                os.close(os.open(_note_of(value, scratch), os.O_CREAT | os.O_WRONLY, 0o600))
        return setdefault(environ, key, value)

    environ_class.setdefault = noting
