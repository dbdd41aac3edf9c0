"""One kind of check per module. Each has `check(exam)`, which returns what it has shown."""

# These come first in every run, since the others need what they find.
BASICS = {"devices": "devices", "torch": "interpreter", "preflight": "preflight"}
# A check's name and its module, in the order in which they run.
CHECKS = {
    **BASICS,
    "order": "order",
    "masks": "masks",
    "start-modes": "start_modes",
    "collectives": "collectives",
    "device-error": "device_error",
    "stacks": "stacks",
    "deadlock": "deadlock",
    "kill": "kill",
    "container": "container",
}
