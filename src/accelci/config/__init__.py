"""accelci.yml: its model, and loading it."""

from pathlib import Path

from accelci.config.checks import complete
from accelci.config.document import MAX_BYTES, Document
from accelci.config.model import Config, Suite, Target
from accelci.config.step_checks import check_workflow_settings
from accelci.errors import UsageError

__all__ = ["Config", "Suite", "Target", "load_config", "parse_config"]


def parse_config(data: bytes, path: Path) -> Config:
    document = Document(path, data)
    config = document.read(Config)
    complete(config, document)
    check_workflow_settings(config, document)
    return config


def load_config(path: Path) -> Config:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(
            f"Cannot read {path}: {error.strerror}.", "Run `accelci init`, or name a config with -c."
        ) from error
    return parse_config(data, path)
