"""On PYTHONPATH of every process under accelci."""

import os

DIRECTORY = os.path.dirname(__file__)
# Run as a script, it starts one of the worker's processes in any interpreter.
BOOT = os.path.join(DIRECTORY, "accelci_boot.py")
